"""The ways to run a forward pass, each with its KV cache."""
