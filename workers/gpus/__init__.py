"""Which GPUs a machine has, and which of them get a worker. Nothing here imports torch."""
