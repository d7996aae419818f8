"""The engine's use of its GPU, memory and threads."""
