"""From logits to scores and outputs: sampling, beam search and the inference loop."""
