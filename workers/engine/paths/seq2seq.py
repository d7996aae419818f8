"""The plain path for encoder-decoders: the context goes to the encoder, and the decoder scores or writes the rest."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers.modeling_outputs import BaseModelOutput

from evalq.workers.engine.paths.base import Budget, LogitsChunk
from evalq.workers.engine.paths.padded import cache_argument, keep_rows
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokens


class EncoderDecoder:
    name = "padded"
    has_room = overflows = False

    def __init__(self, model: Any, budget: Budget) -> None:
        self.computed = 0
        self._model, self._cache_name = model, cache_argument(model)
        self.reset(budget)

    def reset(self, budget: Budget) -> None:
        self._budget = budget
        self._cache: Any = None
        self._encoded = self._mask = torch.empty(0)

    def order(self, rows: Sequence[TokenRow], budget: Budget) -> list[TokenRow]:
        return sorted(rows, key=lambda row: (bool(row.new_tokens), -len(row.source), row.source))

    def take(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        if len(self._mask):
            return []
        first, wanted, written = rows[0], 0, 0
        limit = self._budget.cached if first.new_tokens else self._budget.step
        for count, row in enumerate(rows, 1):
            wanted, written = max(wanted, len(row.tokens) * row.beams), max(written, len(row.tokens) + row.new_tokens)
            fits = count * row.beams * (len(first.source) + written) <= limit and count * wanted <= self._budget.logits
            fits &= count * len(first.source) <= self._budget.step
            fits &= not row.new_tokens or len(row.tokens) == len(first.tokens)  # they differ where some resume
            if count > 1 and not (fits and bool(row.new_tokens) == bool(first.new_tokens)):
                return rows[: count - 1]
        return rows

    def _padded(self, sequences: Sequence[Tokens]) -> torch.Tensor:
        length = max(map(len, sequences))
        return torch.tensor([tokens + (0,) * (length - len(tokens)) for tokens in sequences], device=self._model.device)

    def prefill(self, rows: Sequence[TokenRow]) -> Iterator[LogitsChunk]:
        sources = list(dict.fromkeys(row.source for row in rows))  # the options of one question are encoded once
        inputs, mask = self._padded(sources), self._padded([(1,) * len(source) for source in sources])
        encoded = self._model.get_encoder()(input_ids=inputs, attention_mask=mask).last_hidden_state
        self.computed += inputs.numel()
        index = [sources.index(row.source) for row in rows]
        self._cache, self._encoded, self._mask = None, encoded[index], mask[index]
        # The decoder is causal, so padding on the right needs no mask.
        logits = self._forward([row.tokens for row in rows], use_cache=bool(rows[0].new_tokens))
        if not rows[0].new_tokens:
            self.keep([])
        width = logits.shape[1]
        uses = [(at, i, at * width + row.first_wanted + i) for at, row in enumerate(rows) for i in range(row.wanted)]
        yield LogitsChunk(logits.flatten(0, 1), uses)

    def keep(self, live: Sequence[int]) -> None:
        if live:
            self._mask, self._encoded = keep_rows(self._cache, live, self._mask, self._encoded)
        else:
            self.reset(self._budget)

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        return self._forward([(token,) for token in tokens], use_cache=True)[:, 0]

    def _forward(self, tokens: Sequence[Tokens], *, use_cache: bool) -> torch.Tensor:
        inputs = self._padded(tokens)
        output = self._model(
            encoder_outputs=BaseModelOutput(last_hidden_state=self._encoded),
            attention_mask=self._mask,
            decoder_input_ids=inputs,
            use_cache=use_cache,
            **{self._cache_name: self._cache},
        )
        self._cache = getattr(output, self._cache_name) if use_cache else None
        self.computed += inputs.numel()
        logits: torch.Tensor = output.logits
        return logits
