"""evalq's attention, plugged into stock transformers models."""
