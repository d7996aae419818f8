"""The branched path as it writes, for models with recurrent or convolutional layers, alone or beside attention.

A batch of prompts runs with the model's own cache. Then its states join those of the live sequences, and its keys and
values move into blocks. So sequences of any lengths decode together, and one that ends is replaced.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from evalq.workers.engine.attention import interface
from evalq.workers.engine.attention.paged import PagedStep, step_arrays
from evalq.workers.engine.paths.base import Budget, LogitsChunk, token_bytes
from evalq.workers.engine.paths.blocks import BlockCache
from evalq.workers.engine.paths.branched import Branched
from evalq.workers.engine.tokenizing.rows import TokenRow


def _states(cache: Any) -> list[tuple[dict[int, torch.Tensor], int]]:
    """Each recurrent or convolutional state of a cache, as the dict that holds it and its key there."""
    holders = [getattr(layer, kind, {}) for layer in cache.layers for kind in ("conv_states", "recurrent_states")]
    return [(holder, key) for holder in holders for key, state in holder.items() if state is not None]


def _attention_layers(cache: Any) -> list[Any]:
    return [layer for layer in cache.layers if getattr(layer, "keys", None) is not None]


class Hybrid(Branched):
    def __init__(self, model: Any, budget: Budget, length: int, *, pad: bool) -> None:
        self._state_bytes = self._key_bytes = 0
        super().__init__(model, budget, length, pad=pad)
        with torch.inference_mode():
            self._see(1, 1)
            self._forward([(0,)], 1, use_cache=True)
        layers = _attention_layers(self._cache)
        self._state_bytes = sum(holder[key].nbytes for holder, key in _states(self._cache))
        self._key_bytes = sum(layer.keys.nbytes + layer.values.nbytes for layer in layers)
        if not self._state_bytes or any(layer.is_sliding for layer in layers):
            raise interface.UnsupportedError("it has no recurrent state, or has sliding windows")
        self._windows = [interface.AttentionWindow()] * len(layers)
        self.reset(budget)

    def __str__(self) -> str:
        return f"{super().__str__()}, decoding in blocks"

    def reset(self, budget: Budget) -> None:
        """The memory of the blocks is divided: a third for the states, and the rest for the layers that attend."""
        super().reset(budget)
        third = budget.paged * token_bytes(self._model.config, self._model.dtype) // 3
        most = min(budget.logits, max(1, third // max(1, self._state_bytes)))
        self.blocks = BlockCache(replace(budget, logits=most, paged=2 * third // max(1, self._key_bytes)))
        self._live: Any = None
        """The model's own cache, with the states of the live sequences and no keys."""

    @property
    def has_room(self) -> bool:
        return self.blocks.has_room

    @property
    def overflows(self) -> bool:
        return self.blocks.overflows

    def _room_for_output(self, row: TokenRow) -> int:
        return 0

    def take(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        count = self.blocks.admits(rows, copies_shared=True)
        return super().take(rows[:count]) if count else []

    def prefill(self, rows: Sequence[TokenRow]) -> Iterator[LogitsChunk]:
        yield from super().prefill(rows)
        if not rows[0].new_tokens:
            return
        layers, real = _attention_layers(self._cache), self._mask.bool()
        pairs = ((layer.keys, layer.values) for layer in layers)
        unpadded = ([part.transpose(1, 2)[real.to(part.device)] for part in pair] for pair in pairs)
        self.blocks.add([len(row.tokens) for row in rows], unpadded)
        if self._live is None:
            self._live = self._cache
            for layer in layers:
                layer.keys, layer.values = layer.keys[:, :, :0].clone(), layer.values[:, :, :0].clone()
                layer.update = lambda keys, values, *_, **__: (keys, values)
        else:
            for (ours, key), (new, _) in zip(_states(self._live), _states(self._cache), strict=True):
                ours[key] = torch.cat([ours[key], new[key]])
        self._end_batch()

    def keep(self, live: Sequence[int]) -> None:
        if list(live) == list(range(len(self.blocks.lengths))):
            return
        self.blocks.keep(live)
        index = torch.tensor(live, dtype=torch.long)
        for holder, key in _states(self._live):
            holder[key] = holder[key].index_select(0, index := index.to(holder[key].device))
        self._live = self._live if live else None

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        self.blocks.extend()
        arrays = step_arrays(self.blocks, tokens, np.zeros(len(tokens), dtype=np.int64))
        inputs = [interface.on_device(array, self._model.device) for array in arrays]
        step = PagedStep(self.blocks, self.blocks.width, inputs, None, self._windows, self._length)
        given = {"position_ids": step.positions[:, None], self._cache_name: self._live}
        given = {name: value for name, value in given.items() if name in self._accepts}
        config = self._model.config.get_text_config()
        plain, config._attn_implementation = config._attn_implementation, interface.NAME
        try:
            with step.attending():
                logits: torch.Tensor = self._model(input_ids=step.tokens[:, None], use_cache=True, **given).logits
        finally:
            config._attn_implementation = plain
        self.computed += len(tokens)
        return logits[:, 0]
