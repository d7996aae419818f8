"""From logits to scores and outputs: sampling, beam search, streams and the inference loop."""
