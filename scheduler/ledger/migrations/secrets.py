"""Clears the secrets that earlier releases stored: those in a data file's URL, and those in `EVALQ_VLLM`."""

from typing import Any

from evalq.errors import redact


def cleared(value: Any) -> Any:
    """A JSON value without its secrets. A run's conditions stay as they are, since its ids are hashes of them."""
    if isinstance(value, dict):
        return {name: each if name == "conditions" else cleared(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(cleared, value))
    return redact(value) if isinstance(value, str) and ("://" in value or "--" in value) else value
