"""Verdicts: whether one model is worse than another."""
