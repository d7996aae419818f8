"""Lays sorted rows out as a trie, so that a token common to several is computed once. No tensors here."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from evalq.workers.engine.rows import Row
from evalq.workers.engine.tokens import Tokens, common_length

Slots = NDArray[np.int64]
"""For each token of a sequence, its place in the cache. A token's place is always past its ancestors'."""


@dataclass(frozen=True)
class Branch:
    """Tokens to compute. They end the sequence `slots`, and their own places are consecutive."""

    tokens: Tokens
    slots: Slots

    def split(self, count: int) -> tuple["Branch", "Branch"]:
        rest = len(self.tokens) - count
        return Branch(self.tokens[:count], self.slots[:-rest]), Branch(self.tokens[count:], self.slots)


def size(sequences: Sequence[Tokens]) -> int:
    """The number of tokens in their trie."""
    return sum(len(tokens) - common_length(before, tokens) for before, tokens in pairwise([(), *sorted(sequences)]))


def reusable(cached: Tokens, rows: Sequence[Row]) -> int:
    """How much of a cached sequence sorted rows can start from. A position whose logits they want is run again."""
    length = common_length(cached, rows[0].tokens)
    for row in rows:
        if row.first_wanted < length and row.first_wanted < common_length(cached, row.tokens):
            length = row.first_wanted
    return length


def rows_that_fit(cached: Tokens, rows: Sequence[Row], room: int, seats: int) -> int:
    """How many of the sorted rows fit in `room` places of the cache and `seats` generating sequences."""
    previous, count = cached, 0
    for at, row in enumerate(rows):
        shared = common_length(previous, row.tokens)
        if shared <= row.first_wanted:  # a good place to stop: nothing would have to be run again
            count = at
        room -= len(row.tokens) - shared + row.beams * min(row.new_tokens, 16)
        seats -= row.beams if row.new_tokens else 0
        if room < 0 or seats < 0:
            return count or at
        previous = row.tokens
    return len(rows)


def lay_out(cached: Tokens, cached_slots: Slots, rows: Sequence[Row], free: int) -> tuple[list[Branch], list[Slots]]:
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
    distance: NDArray[np.int32]
    """[tokens, keys]: how many positions back a key lies, or a negative number where it is no ancestor."""


def tile_of(branches: Sequence[Branch], *, may_pad: float) -> Tile:
    """Keys are widened to one unbroken range, which needs no copy, if that makes at most `may_pad` times as many."""
    low, high = min(branch.slots[0] for branch in branches), branches[-1].slots[-1] + 1
    seen = np.zeros(high - low, dtype=bool)
    for branch in branches:
        seen[branch.slots - low] = True
    if len(seen) <= may_pad * seen.sum():
        seen[:] = True
    column = np.cumsum(seen) - 1
    distance = np.full((sum(len(branch.tokens) for branch in branches), column[-1] + 1), -1, dtype=np.int32)
    at = 0
    for branch in branches:
        positions = np.arange(len(branch.slots), dtype=np.int32)
        count = len(branch.tokens)
        distance[at : at + count, column[branch.slots - low]] = positions[-count:, None] - positions
        at += count
    return Tile(np.flatnonzero(seen) + low, distance)
