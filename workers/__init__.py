"""Doing the work: devices, processes and the engine."""
