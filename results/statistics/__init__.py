"""Intervals, paired tests and suites' headlines."""
