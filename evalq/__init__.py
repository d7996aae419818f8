"""An experiment-tracked job scheduler for evaluating language models."""
