"""Regression evals: `gate`, `watch`, its baselines, and alerts."""
