"""Holds a path against the untouched model."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from evalq.errors import ModelError
from evalq.workers.engine.paths.base import Budget, ForwardPath
from evalq.workers.engine.paths.graphs import PLAIN_RUNS
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokens

_STEPS = PLAIN_RUNS + 2  # so that a graph is captured, and replayed on other inputs
_SMALL = Budget(cached=64, step=64, logits=32, tile=4, paged=256, block=4)
"""With it, a few tokens are worth sharing and make several tiles and blocks."""


def _run(
    path: ForwardPath, rows: Sequence[TokenRow], texts: Sequence[Tokens], at_once: int | None
) -> Iterator[tuple[int, int, torch.Tensor]]:
    """Gives (request, position, logits). A row that generates is fed its text, one token a step."""
    pending = path.order(rows, _SMALL)
    while pending:
        live: list[TokenRow] = []
        while pending and (batch := path.take(pending[:at_once])):
            pending, live = pending[len(batch) :], live + [row for row in batch if row.new_tokens]
            for chunk in path.prefill(batch):
                for at, offset, index in chunk.uses:
                    yield batch[at].request, batch[at].first_wanted + offset, chunk.logits[index]
        for step in range(live[0].new_tokens if live else 0):
            logits = path.step([texts[row.request][len(row.tokens) + step] for row in live]).clone()
            yield from ((row.request, len(row.tokens) + step, logits[at]) for at, row in enumerate(live))
        path.keep([])


class SelfCheck:
    """Two texts with a common start, scored and decoded, against the untouched model with no padding and no cache."""

    @torch.inference_mode()
    def __init__(self, model: Any) -> None:
        self._random, self._vocabulary = random.Random(0), model.get_input_embeddings().weight.shape[0]
        start = self._tokens(4)
        self._texts = first, _ = [start + self._tokens(4 + _STEPS) for _ in range(2)]
        changed = (*first[:-1], (first[-1] + 1) % self._vocabulary)
        inputs = torch.tensor([*self._texts, changed], device=model.device)
        self._expected = model(input_ids=inputs, use_cache=False).logits
        self._tolerance = 2e-3 if model.dtype == torch.float32 else 0.1
        self._steps = _STEPS if model.device.type == "cuda" else 2
        if self._differ(self._expected[2, -2], self._expected[0, -2]):
            raise ModelError(
                f"This {model.config.model_type} model attends to later tokens, so it would see the answers that it "
                "is scored on. Name a causal or an encoder-decoder model."
            )

    def _tokens(self, count: int) -> Tokens:
        return tuple(self._random.randrange(self._vocabulary) for _ in range(count))

    def _differ(self, found: torch.Tensor, wanted: torch.Tensor) -> bool:
        """NaN logits of the model's own do not differ: they are for the engine to report."""
        found, wanted = found.float().log_softmax(-1), wanted.float().log_softmax(-1)
        close = (found - wanted).abs().mean() <= self._tolerance * wanted.std()
        return bool(wanted.isfinite().all() and not close)

    @torch.inference_mode()
    def passes(self, path: ForwardPath, at_once: int | None = None) -> bool:
        """With `at_once`, no prefill has more rows, so that sequences have to join others."""
        prompts = [text[: -_STEPS - at] for at, text in enumerate(self._texts)]
        rows = [TokenRow(at, prompt, (), self._steps) for at, prompt in enumerate(prompts)]
        rows += [TokenRow(at, prompt, prompt[4:]) for at, prompt in enumerate(prompts)]
        path.reset(_SMALL)
        requests, positions, found = zip(*_run(path, rows, self._texts, at_once), strict=True)
        wanted = [self._expected[request][at] for request, at in zip(requests, positions, strict=True)]
        return not self._differ(torch.stack(found), torch.stack(wanted))
