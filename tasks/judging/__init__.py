"""Grading open answers with a model: what a judge is asked, and how its replies become scores."""
