"""A worker's child processes, which hold a model or a scorer, and the messages to them."""
