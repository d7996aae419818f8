"""The packed path as it writes: prompts run in the trie, and their outputs grow in blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from evalq.workers.engine.attention.interface import on_device
from evalq.workers.engine.attention.paged import PagedStep, SharedKeys, step_arrays
from evalq.workers.engine.paths import trie
from evalq.workers.engine.paths.base import Budget, LogitsChunk
from evalq.workers.engine.paths.blocks import BlockCache
from evalq.workers.engine.paths.graphs import Graphs, rounded_up
from evalq.workers.engine.paths.packed import Packed
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import common_length


class Paged(Packed):
    """The trie's live list has only the shared part of each sequence. Beams stay there whole, so a fork is free."""

    def __init__(
        self, model: Any, budget: Budget, length: int, *, fused: bool = False, graphs: Graphs | None = None
    ) -> None:
        self._graphs, self.blocks = graphs, BlockCache(budget)
        super().__init__(model, budget, length, fused=fused)

    def __str__(self) -> str:
        return f"{super().__str__()}, decoding in blocks{' as CUDA graphs' * bool(self._graphs)}"

    @torch.inference_mode()
    def reset(self, budget: Budget) -> None:
        if budget != self._budget or self.blocks.is_enlarged:  # otherwise their memory is used again
            self.blocks = BlockCache(budget)
            if self._graphs:  # they are bound to that memory
                self._graphs.clear()
        self.blocks.clear()
        super().reset(budget)
        self._beams = False
        """Whether the live sequences are beams."""
        self._tiles: list[NDArray[Any]] | None = None

    def order(self, rows: Sequence[TokenRow], budget: Budget) -> list[TokenRow]:
        """A common start is shared if it is long enough to be worth a call of attention. A shorter one is copied."""
        rows = super().order(rows, budget)
        writers = [at for at, row in enumerate(rows) if row.new_tokens]
        common = [0, *(common_length(rows[a].tokens, rows[b].tokens) for a, b in pairwise(writers)), 0]
        for at, length in zip(writers, map(max, pairwise(common)), strict=False):
            rows[at] = replace(rows[at], shared=length if length >= budget.tile // 16 else 0)
        return rows

    @property
    def has_room(self) -> bool:
        return super().has_room if self._beams else self.blocks.has_room

    @property
    def overflows(self) -> bool:
        return self.blocks.overflows

    def _free_sequences(self) -> int:
        return super()._free_sequences() if self._beams else self._budget.logits

    def _room_for_output(self, row: TokenRow) -> int:
        return super()._room_for_output(row) if self._beams else 0

    def _runs_past_budget(self, row: TokenRow, room: int) -> bool:
        """Only its shared part will stay in the trie."""
        return not self._live or (not self._beams and row.shared <= room)

    def take(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        if not self._live:
            self._beams = next((row.beams > 1 for row in rows if row.new_tokens), False)
        rows = list(takewhile(lambda row: not row.new_tokens or (row.beams > 1) == self._beams, rows))
        rows = rows if self._beams else rows[: self.blocks.admits(rows, copies_shared=False)]
        return super().take(rows) if rows else []

    def prefill(self, rows: Sequence[TokenRow]) -> Iterator[LogitsChunk]:
        first, self._tiles = len(self._live), None
        yield from super().prefill(rows)
        if self._beams or len(self._live) == first:
            return
        own = []
        for at, row in enumerate((row for row in rows if row.new_tokens), first):
            self._live[at], rest = np.split(self._live[at], [row.shared])
            own.append(rest)
        index = on_device(np.concatenate(own), self._model.device)
        layers = ([store[index.to(store.device)] for store in stores] for stores in self._cache.layers)
        self.blocks.add([len(slots) for slots in own], layers)

    def keep(self, live: Sequence[int]) -> None:
        if not self._beams and list(live) != list(range(len(self._live))):
            self.blocks.keep(live)
            self._tiles = None
        super().keep(live)

    def _shared_tiles(self, rows: int) -> list[NDArray[Any]]:
        """The slots, positions and readers of the shared keys. There are none if nothing is shared."""
        if not any(map(len, self._live)):
            return []
        least = self._budget.tile // 16
        rounding = (lambda keys: rounded_up(keys, least, steps=2)) if self._graphs else int
        return list(trie.shared_tiles(self._live, rows, 2 * self._budget.cached, rounding))

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        if self._beams:
            return super().step(tokens)
        cache = self.blocks
        cache.extend()
        rows, blocks, width = len(tokens), len(cache.owners), cache.width
        if self._graphs:  # few shapes, so few graphs
            rows, width = rounded_up(rows, 8, steps=2), min(rounded_up(width, 32), cache.size)
            blocks = min(rounded_up(blocks, 8, steps=8), len(cache.layers[0][0]) - 1)
        if self._tiles is None:
            self._tiles = self._shared_tiles(rows)
        arrays = [*step_arrays(cache, tokens, np.array([len(slots) for slots in self._live]), rows, blocks)]
        unbroken = trie.as_range(self._tiles[0]) if self._tiles and not self._graphs else None

        def forward(by_row: torch.Tensor, by_block: torch.Tensor, *tiles: torch.Tensor) -> torch.Tensor:
            shared = SharedKeys(self._cache.layers, unbroken or tiles[0], *tiles[1:]) if tiles else None
            step = PagedStep(cache, width, (by_row, by_block), shared, self._windows, self._length)
            return step.run(self._model, step.tokens)

        if self._graphs:
            stores = [*cache.stores, *(store for stores in self._cache.layers for store in stores)]
            key = width, *((store.data_ptr(), len(store)) for store in stores)
            logits = self._graphs.run(key, forward, arrays + self._tiles)
        else:
            logits = forward(*(on_device(array, self._model.device) for array in arrays + self._tiles))
        self.computed += len(tokens)
        return logits[: len(tokens)]
