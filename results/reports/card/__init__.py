"""A model card's table, its gaps to published numbers, and the metadata that goes with it."""
