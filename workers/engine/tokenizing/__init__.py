"""From text and conversations to rows of tokens."""
