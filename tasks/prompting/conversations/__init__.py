"""Conversations in OpenAI's form: their messages and tools, and the calls in a model's reply."""
