"""Counts the tokens that requests would cost, with a model's config and tokenizer but not its weights."""

from collections.abc import Sequence
from typing import Any

from evalq.tasks.requests import Generate, Generated, Request, Response, Scored
from evalq.workers.engine.loading import files
from evalq.workers.engine.loading.reader import RequestEncoder
from evalq.workers.engine.paths import trie


class Estimator(RequestEncoder):
    """A `Model` that gives empty answers and counts tokens."""

    def __init__(self, config: Any, tokenizer: Any) -> None:
        super().__init__(config, tokenizer)
        self.computed = 0
        """Prompt tokens that are left to run once each common start counts once."""

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        rows = self.rows(requests, window, keep_start)
        if not self._opening:
            self.computed += trie.size([row.tokens for row in rows])
        else:  # an encoder reads both ways, so only equal inputs have anything in common
            self.computed += sum(map(len, {row.source for row in rows})) + sum(len(row.tokens) for row in rows)
        tokens = [0] * len(requests)
        for row in rows:
            tokens[row.request] += len(row.targets)
        return [
            Generated("", None) if isinstance(request, Generate) else Scored(0.0, count, False, False, "")
            for request, count in zip(requests, tokens, strict=True)
        ]


def estimator(model: str, tokenizer: str, *, trust_remote_code: bool = False) -> Estimator:
    """Returns an estimator for the folders `model` and `tokenizer`, which need hold no weights."""
    return Estimator(files.config(model, trust_remote_code), files.tokenizer(tokenizer, trust_remote_code))
