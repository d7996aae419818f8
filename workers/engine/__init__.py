"""Answers requests with a transformers model. It needs torch and transformers, and no server."""
