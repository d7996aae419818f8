"""Exporting results, and importing them from another home or from lm-eval."""
