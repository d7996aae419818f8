"""The prefix-sharing path: many requests in one row, with no padding and each common token once."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch

from evalq.workers.engine.attention import interface
from evalq.workers.engine.attention.tiled import Tiled
from evalq.workers.engine.paths import trie
from evalq.workers.engine.paths.base import Budget, LogitsChunk
from evalq.workers.engine.paths.kv_cache import KVCache
from evalq.workers.engine.paths.trie import Branch, Slots, Tile
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokens

_NOWHERE: Slots = np.empty(0, dtype=np.int64)


class Packed:
    name = "packed"

    def __init__(self, model: Any, budget: Budget, length: int, *, fused: bool = False) -> None:
        """With `fused`, a layer attends to all the tiles of a prefill in one call."""
        self.computed = 0
        self._model, self._length, self._fused = model, length, fused
        self._windows = interface.attention_windows(model.config.get_text_config(), length)
        self._budget, self._cache = budget, KVCache(budget.cached)
        self.reset(budget)

    def __str__(self) -> str:
        return f"packed path{', with fused attention' * self._fused}"

    def reset(self, budget: Budget) -> None:
        if budget != self._budget or self._cache.capacity > budget.cached:  # otherwise the cache's memory is used again
            self._budget, self._cache = budget, KVCache(budget.cached)
        self._cache.used = 0
        self._live: list[Slots] = []
        self._last: tuple[Tokens, Slots] = ((), _NOWHERE)
        """The last row that ran, with which the next ones share the most."""

    @property
    def has_room(self) -> bool:
        return len(self._live) <= self._budget.logits // 4

    @property
    def overflows(self) -> bool:
        return False

    def order(self, rows: Sequence[TokenRow], budget: Budget) -> list[TokenRow]:
        return sorted(rows, key=lambda row: row.tokens)

    def _in_use(self, also: Slots) -> Slots:
        used = np.zeros(self._cache.used, dtype=bool)
        for slots in (also, *self._live):
            used[slots] = True
        return np.flatnonzero(used)

    def _compact(self, kept: Slots) -> None:
        self._cache.compact(kept)
        self._live = [np.searchsorted(kept, slots) for slots in self._live]
        self._last = self._last[0], np.searchsorted(kept, self._last[1])

    def _free_sequences(self) -> int:
        """How many more sequences to start now."""
        return 0 if len(self._live) > self._budget.logits // 4 else self._budget.logits - len(self._live)

    def _room_for_output(self, row: TokenRow) -> int:
        """Most outputs end well before their limit. If none does, the cache grows past its budget a few times over."""
        return row.beams * min(row.new_tokens, 16 + row.new_tokens // 4)

    def _runs_past_budget(self, row: TokenRow, room: int) -> bool:
        """Whether a row that does not fit in `room` starts all the same."""
        return not self._live

    def take(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        if not (sequences := self._free_sequences()):
            return []
        shared = trie.reusable(self._last[0], rows[:1])
        room = self._budget.cached - len(self._in_use(self._last[1][:shared]))
        if self._live and room < self._budget.cached // 4:
            return []
        # If no output grows here, a fuller cache would only take memory.
        wanted = room if any(map(self._room_for_output, rows)) else min(room, self._budget.step)
        count = trie.rows_that_fit(self._last[0][:shared], rows, wanted, sequences, self._room_for_output)
        return rows[: count or int(self._runs_past_budget(rows[0], room))]

    def prefill(self, rows: Sequence[TokenRow]) -> Iterator[LogitsChunk]:
        shared = trie.reusable(self._last[0], rows)
        self._last = self._last[0][:shared], self._last[1][:shared]
        self._compact(self._in_use(self._last[1]))
        first = self._cache.used
        branches, places = trie.lay_out(*self._last, rows, first)
        uses: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for at, (row, slots) in enumerate(zip(rows, places, strict=True)):
            for offset, slot in enumerate(slots[row.first_wanted :].tolist()):
                uses[slot].append((at, offset))
        wanted = np.array(sorted(uses))

        total, step = sum(len(branch.tokens) for branch in branches), self._budget.step_after(max(map(len, places)))
        self._cache.capacity = max(self._cache.capacity, first + total)  # a long row's memory is taken once
        sizes = _pass_sizes(total, wanted - first, replace(self._budget, step=step))
        for group, size in zip(trie.regroup(branches, sizes), sizes, strict=True):
            start = self._cache.used
            in_pass = wanted[(wanted >= start) & (wanted < start + size)]
            logits = self._forward(group, in_pass - start, self._prefill_calls(group))
            yield LogitsChunk(logits, [(*use, at) for at, slot in enumerate(in_pass.tolist()) for use in uses[slot]])
        self._live += [slots for row, slots in zip(rows, places, strict=True) if row.new_tokens]
        self._last = rows[-1].tokens, places[-1]

    def _prefill_calls(self, branches: list[Branch]) -> list[list[Tile]]:
        if self._fused:
            tiles = trie.tiles(branches, self._budget.tile // 32 or 2)
            if len(tiles) * max(len(tile.keys) for tile in tiles) <= 2 * self._budget.cached:  # keys that are copied
                return [list(alike) for _, alike in groupby(tiles, lambda tile: len(tile.positions))]
        return [[tile] for tile in trie.tiles(branches, trie.prefill_tile(branches, self._budget.tile))]

    def keep(self, live: Sequence[int]) -> None:
        self._live = [self._live[at] for at in live]

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        kept = self._in_use(self._last[1])
        if self._cache.used - len(kept) > len(kept) // 4:  # finished rows would still be read, and masked
            self._compact(kept)
        self._live = [np.append(slots, self._cache.used + at) for at, slots in enumerate(self._live)]
        branches = [Branch((token,), slots) for token, slots in zip(tokens, self._live, strict=True)]
        tiles = trie.tiles(branches, trie.decoding_tile(self._live, len(kept), self._budget.tile))
        return self._forward(branches, None, [[tile] for tile in tiles])

    def _forward(self, branches: list[Branch], wanted: Slots | None, calls: list[list[Tile]]) -> torch.Tensor:
        tokens = [token for branch in branches for token in branch.tokens]
        positions = np.concatenate([tile.positions for tiles in calls for tile in tiles])
        inputs = interface.on_device(np.stack([tokens, positions]), self._model.device)
        logits = Tiled(self._cache, calls, inputs[1], self._windows, self._length).run(self._model, inputs[0], wanted)
        self._cache.used += len(tokens)
        self.computed += len(tokens)
        return logits


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of `total` that are no larger than `most`."""
    return math.ceil(total / max(1, math.ceil(total / most)))


def _pass_sizes(tokens: int, wanted: Slots, budget: Budget) -> list[int]:
    """Cut `tokens` into forward passes of about one size that stay within the budget's tokens and logits."""
    sizes, start = [], 0
    while start < tokens:
        end, done = start + _even_share(tokens - start, budget.step), int(np.searchsorted(wanted, start))
        too_many = done + _even_share(len(wanted) - done, budget.logits)
        if too_many < len(wanted):
            end = min(end, int(wanted[too_many]))
        sizes.append(end - start)
        start = end
    return sizes
