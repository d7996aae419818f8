"""The KV cache of the sequences that decode, in blocks that each takes as it grows."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from evalq.workers.engine.attention.interface import on_device
from evalq.workers.engine.hardware import memory
from evalq.workers.engine.paths.base import Budget
from evalq.workers.engine.paths.trie import Slots
from evalq.workers.engine.tokenizing.rows import TokenRow

SPARE_BLOCK = -1
"""It belongs to no sequence. The rows that pad a step write there."""
_BUSY_BATCH = 256  # sequences; with more, a step takes longer in proportion


class BlockCache:
    """Per layer, keys and values as [blocks, heads, tokens, size].

    The blocks in use are always the first ones, so that attention reads them where they lie. Sequences are numbered as
    in the path's live list.
    """

    def __init__(self, budget: Budget) -> None:
        self.size, self.capacity, self._most = budget.block, budget.paged // budget.block, budget.logits
        self.layers: list[list[torch.Tensor]] = []
        self._touched = 0
        self.clear()

    def clear(self) -> None:
        """Frees every block. A masked NaN would still spread, so those that were used are zeroed."""
        for store in self.stores:
            store[: self._touched] = store[SPARE_BLOCK] = 0
        self._touched = 0
        self.lengths: Slots = np.empty(0, dtype=np.int64)
        """Each sequence's tokens."""
        self.owners: Slots = np.empty(0, dtype=np.int64)
        self.starts: Slots = np.empty(0, dtype=np.int64)
        """Each block's sequence, and how many of that sequence's tokens come before the block."""

    @property
    def stores(self) -> list[torch.Tensor]:
        return [store for stores in self.layers for store in stores]

    @property
    def is_enlarged(self) -> bool:
        """Whether a sequence has made the stores larger than the budget."""
        return any(len(store) > self.capacity + 1 for store in self.stores)

    @property
    def width(self) -> int:
        """The most tokens in any block."""
        return min(self.size, int(self.lengths.max(initial=0)))

    @property
    def overflows(self) -> bool:
        """Whether another token for each sequence would pass the capacity."""
        return len(self.owners) + int((self.lengths % self.size == 0).sum()) > self.capacity

    @property
    def has_room(self) -> bool:
        """Whether more sequences would make a step more efficient, and have memory to grow in."""
        return 2 * len(self.lengths) <= min(self._most, _BUSY_BATCH) and 2 * len(self.owners) <= self.capacity

    def admits(self, rows: Sequence[TokenRow], *, copies_shared: bool) -> int:
        """How many of the rows can start, with a block each to grow in. Their output limits set nothing aside."""
        free, room = self._most - len(self.lengths), self.capacity - len(self.owners) - len(self.lengths)
        if len(self.lengths) and (free <= self._most // 8 or room <= self.capacity // 8):
            return 0  # a prefill for each sequence that ends would cost more than it gains
        for at, row in enumerate(rows):
            if row.new_tokens:
                tokens = len(row.tokens) - (0 if copies_shared else row.shared) + min(row.new_tokens, self.size)
                free, room = free - row.beams, room - row.beams * -(-tokens // self.size)
                if free < 0 or room < 0:
                    return at or int(not len(self.lengths))
        return len(rows)

    def add(self, lengths: Sequence[int], layers: Iterable[Sequence[torch.Tensor]]) -> None:
        """Starts sequences. Each of `layers` has their keys and values, one after another, as [tokens, heads, size]."""
        blocks, offsets = [], []
        for length in lengths:
            block, offset = np.divmod(np.arange(length), self.size)
            blocks.append(len(self.owners) + block)
            offsets.append(offset)
            starts = np.arange(0, length, self.size)
            self.owners = np.append(self.owners, np.full_like(starts, len(self.lengths)))
            self.starts, self.lengths = np.append(self.starts, starts), np.append(self.lengths, length)
        self._make_room()
        places = torch.from_numpy(np.stack([np.concatenate(blocks), np.concatenate(offsets)]))
        for layer, states in enumerate(layers):
            if layer == len(self.layers):
                count = max(self.capacity, len(self.owners)) + 1
                self.layers.append([memory.reserve(s, count, s.shape[1], self.size, s.shape[2]) for s in states])
            places = places.to(states[0].device)
            for store, new in zip(self.layers[layer], states, strict=True):
                store[places[0], :, places[1]] = new

    def _make_room(self) -> None:
        """Enlarges the stores if the blocks in use have passed the capacity, as a single sequence may."""
        used = len(self.owners)
        for stores in self.layers:
            for at, store in enumerate(stores):
                if used >= len(store):
                    stores[at] = memory.reserve(store, used + used // 4 + 1, *store.shape[1:])
                    stores[at][: len(store) - 1] = store[:-1]
        self._touched = max(self._touched, used)

    def extend(self) -> None:
        """Takes a place for one more token of each sequence."""
        if len(full := np.flatnonzero(self.lengths % self.size == 0)):
            self.owners, self.starts = np.append(self.owners, full), np.append(self.starts, self.lengths[full])
            self._make_room()
        self.lengths = self.lengths + 1

    def last_places(self) -> tuple[Slots, Slots]:
        """The block of each sequence's last token, and its offset there."""
        offsets = (self.lengths - 1) % self.size
        last = np.flatnonzero(self.starts == (self.lengths - 1 - offsets)[self.owners])
        return last[np.argsort(self.owners[last])], offsets

    def keep(self, live: Sequence[int]) -> None:
        """Makes these the sequences. One that repeats is copied, and the last blocks move into the gaps."""
        parents, firsts = np.unique(np.array(live, dtype=np.int64), return_index=True)
        heirs = np.full(len(self.lengths), -1)
        heirs[parents] = firsts
        inherited = np.flatnonzero(heirs[self.owners] >= 0)
        copies = {at: np.flatnonzero(self.owners == live[at]) for at in range(len(live)) if heirs[live[at]] != at}
        sources = np.concatenate([inherited, *copies.values()])
        owners = np.concatenate([heirs[self.owners[inherited]], *(np.full_like(b, at) for at, b in copies.items())])
        places = np.arange(len(sources))
        moves = (places >= len(inherited)) | (sources >= len(sources))
        targets = sources.copy()
        targets[moves] = np.setdiff1d(places, sources[~moves])
        order = np.argsort(targets)
        self.owners, self.starts, self.lengths = owners[order], self.starts[sources[order]], self.lengths[list(live)]
        self._make_room()
        if moves.any():
            self._copy(np.stack([sources[moves], targets[moves]]))

    def _copy(self, moves: Slots) -> None:
        index, width = torch.from_numpy(moves), self.width
        for store in self.stores:
            index = index if index.device == store.device else on_device(moves, store.device)
            store[index[1], :, :width] = store[index[0], :, :width]
