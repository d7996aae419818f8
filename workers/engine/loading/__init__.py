"""Loads a checkpoint, and chooses the path on which it runs."""
