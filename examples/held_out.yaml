# Bits per byte on text that the model has not seen. Unlike a loss per token, it compares across tokenizers.
# Point `data` at your own .txt or JSON Lines files. The rows of held_out.jsonl are model-written.
about: bits per byte of held-out text
shape: perplexity
data: held_out.jsonl
text: "{{ text }}"
metrics: [bits_per_byte, perplexity]
