"""Lays sorted rows out as a trie, so that a token common to several is computed once. No tensors here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokens, common_length

_COPY = 8  # copying a key costs about as much as attending to it from this many tokens

Slots = NDArray[np.int64]
"""For each token of a sequence, its place in the cache. A token's place is always past its ancestors'."""


@dataclass(frozen=True)
class Branch:
    """Tokens to compute. They end the sequence `slots`, and their own places are consecutive."""

    tokens: Tokens
    slots: Slots

    @property
    def positions(self) -> Slots:
        return np.arange(len(self.slots) - len(self.tokens), len(self.slots))

    def split(self, count: int) -> tuple["Branch", "Branch"]:
        rest = len(self.tokens) - count
        return Branch(self.tokens[:count], self.slots[:-rest]), Branch(self.tokens[count:], self.slots)


def size(sequences: Sequence[Tokens]) -> int:
    """The number of tokens in their trie."""
    return sum(len(tokens) - common_length(before, tokens) for before, tokens in pairwise([(), *sorted(sequences)]))


def reusable(cached: Tokens, rows: Sequence[TokenRow]) -> int:
    """How much of a cached sequence sorted rows can start from. A position whose logits they want is run again."""
    length = common_length(cached, rows[0].tokens)
    for row in rows:
        if row.first_wanted < length and row.first_wanted < common_length(cached, row.tokens):
            length = row.first_wanted
    return length


def rows_that_fit(
    cached: Tokens, rows: Sequence[TokenRow], room: int, sequences: int, output: Callable[[TokenRow], int]
) -> int:
    """How many of the sorted rows fit in `room` places of the cache and `sequences` that generate.

    `output` gives the places to set aside for a row's output.
    """
    previous, count = cached, 0
    for at, row in enumerate(rows):
        shared = common_length(previous, row.tokens)
        if shared <= row.first_wanted:  # a good place to stop: nothing would have to be run again
            count = at
        room -= len(row.tokens) - shared + output(row)
        sequences -= row.beams if row.new_tokens else 0
        if room < 0 or sequences < 0:
            return count or at
        previous = row.tokens
    return len(rows)


def lay_out(
    cached: Tokens, cached_slots: Slots, rows: Sequence[TokenRow], free: int
) -> tuple[list[Branch], list[Slots]]:
    """The branches to compute, given places from `free` on, and the places of each row."""
    branches, places = [], []
    previous, slots = cached, cached_slots
    for row in rows:
        shared = common_length(previous, row.tokens)
        new = row.tokens[shared:]
        previous, slots = row.tokens, np.concatenate([slots[:shared], np.arange(free, free + len(new))])
        free += len(new)
        places.append(slots)
        if new:
            branches.append(Branch(new, slots))
    return branches, places


def regroup(branches: Sequence[Branch], sizes: Sequence[int]) -> list[list[Branch]]:
    """The same tokens in groups of the given sizes, with branches cut where a group ends."""
    pending = list(reversed(branches))
    groups = []
    for size in sizes:
        group = []
        while size and pending:
            branch = pending.pop()
            if len(branch.tokens) > size:
                branch, rest = branch.split(size)
                pending.append(rest)
            group.append(branch)
            size -= len(branch.tokens)
        groups.append(group)
    return groups


@dataclass(frozen=True)
class Tile:
    """Consecutive tokens of a forward pass, with just the cached tokens that any of them may see."""

    keys: Slots
    key_positions: Slots
    sees: NDArray[np.bool_]
    """[branches, keys]: whether a key is in a branch's sequence. Each token sees those up to its own position."""
    branch: Slots
    """Each token's branch."""
    positions: Slots

    def since(self, position: int) -> "Tile":
        """Without the first keys, as far as they are unseen or lie before `position`."""
        first = int((self.sees.any(axis=0) & (self.key_positions >= position)).argmax())
        return replace(
            self, keys=self.keys[first:], key_positions=self.key_positions[first:], sees=self.sees[:, first:]
        )


def stack(tiles: Sequence[Tile]) -> Tile:
    """Tiles with equal numbers of tokens as one, with a first dimension more. Only `sees` lists all their branches."""
    branches = np.cumsum([0, *(len(tile.sees) for tile in tiles)])
    width = max(len(tile.keys) for tile in tiles)
    keys, key_positions = np.zeros((2, len(tiles), width), dtype=np.int64)
    sees = np.zeros((branches[-1], width), dtype=bool)
    for at, tile in enumerate(tiles):
        count = len(tile.keys)
        keys[at, :count], key_positions[at, :count] = tile.keys, tile.key_positions
        sees[branches[at] : branches[at + 1], :count] = tile.sees
    owners = np.stack([tile.branch for tile in tiles]) + branches[:-1, None]
    return Tile(keys, key_positions, sees, owners, np.stack([tile.positions for tile in tiles]))


def prefill_tile(branches: Sequence[Branch], largest: int) -> int:
    """Tokens to a tile. Each also reads the tile's other keys, a waste that matters less the longer its context."""
    context = np.concatenate([branch.positions for branch in branches]).mean()
    return next((size for size in (largest, largest // 2) if 0 < 2 * size <= context), largest // 4 or 1)


def decoding_tile(live: Sequence[Slots], cached: int, largest: int) -> int:
    """Sequences to a tile. A small tile reads fewer keys of other sequences, but more tiles copy the common ones."""
    private = max(0.0, (cached - sum(map(len, live)) / len(live)) / max(1, len(live) - 1))
    common, call = max(0.0, cached - private * len(live)), (largest / 8) ** 2

    def cost(size: int) -> float:
        keys = min((common + private * size) * (size + _COPY), cached * size)
        return (keys + call) / size

    return min((min(largest >> shift, len(live)) for shift in range(largest.bit_length())), key=cost)


def tiles(branches: Sequence[Branch], size: int) -> list[Tile]:
    """Tiles of `size` tokens; the last may have fewer."""
    count = -(-sum(len(branch.tokens) for branch in branches) // size)
    return [tile_of(group) for group in regroup(branches, [size] * count)]


def tile_of(branches: Sequence[Branch]) -> Tile:
    """Keys are widened to one unbroken range, which needs no copy, where that is cheaper."""
    low, high = min(branch.slots[0] for branch in branches), branches[-1].slots[-1] + 1
    seen = np.zeros(high - low, dtype=bool)
    for branch in branches:
        seen[branch.slots - low] = True
    if len(seen) <= (1 + _COPY / sum(len(branch.tokens) for branch in branches)) * seen.sum():
        seen[:] = True
    column = np.cumsum(seen) - 1
    sees = np.zeros((len(branches), column[-1] + 1), dtype=bool)
    key_positions = np.zeros(sees.shape[1], dtype=np.int64)
    for at, branch in enumerate(branches):
        columns = column[branch.slots - low]
        sees[at, columns], key_positions[columns] = True, np.arange(len(columns))
    owners = np.repeat(np.arange(len(branches)), [len(branch.tokens) for branch in branches])
    positions = np.concatenate([branch.positions for branch in branches])
    return Tile(np.flatnonzero(seen) + low, key_positions, sees, owners, positions)


def shared_tiles(
    live: Sequence[Slots], rows: int, most: int, rounded: Callable[[int], int]
) -> tuple[Slots, Slots, NDArray[Any]]:
    """The slots that each tile of consecutive sequences reads, their positions, and which of `rows` sees which.

    Small tiles read fewer keys of other sequences, but each copies the common ones. They copy `most` keys at most.
    """
    used = max(int(slots[-1]) + 1 for slots in live if len(slots))
    sees, positions = np.zeros((rows, used), dtype=bool), np.zeros(used, dtype=np.int64)
    for at, slots in enumerate(live):
        sees[at, slots], positions[slots] = True, np.arange(len(slots))
    choices = []
    for size in sorted({min(size, rows) for size in (8, 32, 128, rows)}):
        read = np.stack([sees[first : first + size].any(axis=0) for first in range(0, rows, size)])
        keys = len(read) * rounded(int(read.sum(axis=1).max()))
        if keys <= most or len(read) == 1:
            choices.append((keys * (size + 2 * _COPY), size, read, keys // len(read)))
    _, size, read, width = min(choices, key=lambda choice: choice[:2])
    tile_slots, tile_sees = np.zeros((len(read), width), dtype=np.int64), np.zeros((len(read), size, width), dtype=bool)
    for at, slots in enumerate(map(np.flatnonzero, read)):
        members = sees[at * size : (at + 1) * size]
        tile_slots[at, : len(slots)], tile_sees[at, : len(members), : len(slots)] = slots, members[:, slots]
    return tile_slots, positions[tile_slots], tile_sees


def as_range(tiles: Slots) -> slice | None:
    """The sorted slots of a single tile as a range, if they have no gap."""
    first, last = int(tiles[0, 0]), int(tiles[0, -1])
    return slice(first, last + 1) if len(tiles) == 1 and last - first + 1 == tiles.size else None
