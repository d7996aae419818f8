"""The plain path, for models that can share no prefix: batches of whole rows, padded on the left."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from evalq.workers.engine.paths.base import Budget, LogitsChunk
from evalq.workers.engine.tokenizing.rows import TokenRow


def cache_argument(model: Any) -> str:
    """The name under which the model takes and returns its cache. It differs by version of transformers."""
    accepts = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "cache_params") if name in accepts), "past_key_values")


def keep_rows(cache: Any, live: Sequence[int], *batches: torch.Tensor) -> Sequence[torch.Tensor]:
    """Reorder `cache` in place, and give the same rows of each of `batches`."""
    if list(live) == list(range(len(batches[0]))):
        return batches
    index = torch.tensor(live, device=batches[0].device)
    cache.reorder_cache(index)
    return [batch[index] for batch in batches]


class Padded:
    name = "padded"

    def __init__(self, model: Any, budget: Budget, length: int, *, pad: bool) -> None:
        """Without `pad`, only rows of one length share a batch."""
        self.computed = 0
        self._model, self._length, self._pad = model, length, pad
        self._accepts = set(inspect.signature(model.forward).parameters)
        self._cache_name = cache_argument(model)
        self.reset(budget)

    def __str__(self) -> str:
        return f"{self.name} path"

    def reset(self, budget: Budget) -> None:
        self._budget, self._has_padding = budget, False
        self._end_batch()

    def _end_batch(self) -> None:
        self._cache: Any = None
        self._mask = torch.empty(0, 0, dtype=torch.long)

    @property
    def has_room(self) -> bool:
        return False

    @property
    def overflows(self) -> bool:
        return False

    def _room_for_output(self, row: TokenRow) -> int:
        return row.new_tokens

    def order(self, rows: Sequence[TokenRow], budget: Budget) -> list[TokenRow]:
        return sorted(rows, key=lambda row: (bool(row.new_tokens), -len(row.tokens)))

    def take(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        if len(self._mask):
            return []
        first, wanted, longest = rows[0], 0, 0
        budget = self._budget
        for count, row in enumerate(rows, 1):
            wanted, longest = (
                max(wanted, row.wanted * row.beams),
                max(longest, len(first.tokens) + self._room_for_output(row)),
            )
            # Padding must not carry a short row with a long output past the context length.
            alike = len(row.tokens) == len(first.tokens) or (self._pad and longest <= self._length)
            cached = count * row.beams * longest if row.new_tokens else 0
            fits = (
                cached <= budget.cached and count * len(first.tokens) <= budget.step and count * wanted <= budget.logits
            )
            if count > 1 and not (alike and fits and bool(row.new_tokens) == bool(first.new_tokens)):
                return rows[: count - 1]
        return rows

    def prefill(self, rows: Sequence[TokenRow]) -> Iterator[LogitsChunk]:
        length, wanted = len(rows[0].tokens), max(row.wanted for row in rows)
        tokens = [(0,) * (length - len(row.tokens)) + row.tokens for row in rows]
        mask = [[0] * (length - len(row.tokens)) + [1] * len(row.tokens) for row in rows]
        self._cache, self._mask = None, torch.tensor(mask, device=self._model.device)
        self._has_padding = len(rows[-1].tokens) < length
        logits = self._forward(tokens, wanted, use_cache=bool(rows[0].new_tokens))
        if not rows[0].new_tokens:
            self._end_batch()
        uses = [(at, i, (at + 1) * wanted - row.wanted + i) for at, row in enumerate(rows) for i in range(row.wanted)]
        yield LogitsChunk(logits.flatten(0, 1), uses)

    def keep(self, live: Sequence[int]) -> None:
        if live:
            (self._mask,) = keep_rows(self._cache, live, self._mask)
        else:
            self._end_batch()

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        return self._forward([(token,) for token in tokens], 1, use_cache=True)[:, 0]

    def _forward(self, tokens: list[tuple[int, ...]], wanted: int, *, use_cache: bool) -> torch.Tensor:
        """The logits at the last `wanted` positions, or with 0 at all."""
        inputs = torch.tensor(tokens, device=self._model.device)
        optional = {
            "attention_mask": self._mask if self._has_padding else None,
            "position_ids": (self._mask.cumsum(1) - 1).clamp(min=0)[:, -inputs.shape[1] :],
            "logits_to_keep": wanted,
            self._cache_name: self._cache,
        }
        given = {name: value for name, value in optional.items() if name in self._accepts and value is not None}
        output = self._model(input_ids=inputs, use_cache=use_cache, **given)
        self._cache = getattr(output, self._cache_name) if use_cache else None
        self.computed += inputs.numel()
        logits: torch.Tensor = output.logits[:, -wanted:]
        return logits
