"""Clears the secrets that earlier releases stored: those in a data file's URL, and those in `EVALQ_VLLM`."""

import re
from typing import Any

from evalq.errors import redact

_OPTION = re.compile(r"(--(?:hf[-_]token|api[-_]key)[ =]+)(?!-)\S+")


def cleared(value: Any) -> Any:
    """A JSON value without its secrets. A run's conditions stay as they are, since its ids are hashes of them."""
    if isinstance(value, dict):
        return {name: each if name == "conditions" else cleared(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(cleared, value))
    if isinstance(value, str) and ("://" in value or _OPTION.search(value)):
        return _OPTION.sub(r"\1***", redact(value))
    return value
