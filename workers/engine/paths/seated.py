"""The packed path with long outputs: prompts run in the trie, and then decode in seats that are refilled."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from evalq.workers.engine.attention.interface import on_device
from evalq.workers.engine.attention.seats import SeatedStep, Seats
from evalq.workers.engine.paths.base import Budget, LogitsChunk
from evalq.workers.engine.paths.graphs import Graphs
from evalq.workers.engine.paths.packed import Packed
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokens, common_length

_FEWEST_SEATS = 4  # with fewer, the trie holds more sequences, since it sets nothing aside for them


def _power_of_two(size: int, least: int = 1) -> int:
    return max(least, 1 << (size - 1).bit_length())


def shared_lengths(prompts: Sequence[Tokens], shortest: int) -> dict[Tokens, int]:
    """How much of each of the sorted prompts stays in the trie: what it shares, if that is `shortest` or more.

    All seats have one length, so the few prompts with the most tokens of their own leave some of those too.
    """
    common = [0, *(common_length(*pair) for pair in pairwise(prompts)), 0]
    shared = [length if length >= shortest else 0 for length in map(max, pairwise(common))]
    own = sorted(len(prompt) - length for prompt, length in zip(prompts, shared, strict=True))
    most = own[len(own) * 9 // 10]
    return {prompt: max(length, len(prompt) - most) for prompt, length in zip(prompts, shared, strict=True)}


class Seated(Packed):
    """While seats are in use, the trie's live list has only the shared part of each sequence."""

    def __init__(
        self, model: Any, budget: Budget, length: int, *, fused: bool = False, graphs: Graphs | None = None
    ) -> None:
        self._graphs, self._seats = graphs, Seats(budget.seated)
        super().__init__(model, budget, length, fused=fused)

    def __str__(self) -> str:
        return f"{super().__str__()}, decoding in seats{' as CUDA graphs' * bool(self._graphs)}"

    @torch.inference_mode()
    def reset(self, budget: Budget) -> None:
        if budget != self._budget or not self._graphs:  # graphs are bound to the seats' memory
            self._seats = Seats(budget.seated)
            if self._graphs:
                self._graphs.clear()
        self._seats.arrange(0, 0)
        super().reset(budget)
        self._shared: dict[Tokens, int] = {}
        self._seat_of: list[int] = []
        self._filled: list[int] = []
        """Each live sequence's seat, and the tokens in it. The seats in use are the first ones."""
        self._sight: tuple[NDArray[np.bool_], NDArray[np.int64]] | None = None

    def order(self, rows: Sequence[TokenRow]) -> list[TokenRow]:
        """This also arranges the seats. Beams stay in the trie, where a fork copies nothing."""
        rows, budget = super().order(rows), self._budget
        writing = [row for row in rows if row.new_tokens]
        if not writing or any(row.beams > 1 for row in writing):
            return rows
        shared = shared_lengths([row.tokens for row in writing], budget.tile // 16)
        length = max(len(row.tokens) - shared[row.tokens] + row.new_tokens for row in writing)
        length = _power_of_two(length, 16) if self._graphs else length
        count = min(budget.seated // length, budget.logits)
        long = max(row.new_tokens for row in writing) >= budget.tile // 2
        if count >= min(_FEWEST_SEATS, len(writing)) and (long or self._graphs):
            self._shared = shared
            self._seats.arrange(count, length)
        return rows

    def _free_seats(self) -> int:
        if not self._shared:
            return super()._free_seats()
        free = self._seats.count - len(self._live)
        return free if free > self._seats.count // 8 else 0  # a pass for each freed seat would cost more than it gains

    def prefill(self, rows: Sequence[TokenRow]) -> Iterator[LogitsChunk]:
        first = len(self._live)
        yield from super().prefill(rows)
        for at, row in enumerate((row for row in rows if row.new_tokens and self._shared), first):
            self._live[at], own = np.split(self._live[at], [self._shared[row.tokens]])
            self._seats.fill(at, self._cache, own)
            self._seat_of.append(at)
            self._filled.append(len(own))
        self._sight = None

    def _room_for_output(self, row: TokenRow) -> int:
        return 0 if self._shared else super()._room_for_output(row)

    def keep(self, live: Sequence[int]) -> None:
        if self._shared and list(live) != list(range(len(self._live))):
            seats, self._filled = [self._seat_of[at] for at in live], [self._filled[at] for at in live]
            free, taken = sorted(set(range(len(live))) - set(seats)), set()
            for at, seat in enumerate(list(seats)):
                if seat in taken or seat >= len(live):
                    seats[at] = free.pop()
                    self._seats.copy(seat, seats[at], self._filled[at])
                taken.add(seat)
            self._seat_of, self._sight = seats, None
        super().keep(live)

    def _shared_keys(self, count: int) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """For the first places of the trie's cache: which of `count` seats see each, and its position."""
        self._compact(self._in_use(self._last[1]))
        places = max((int(slots[-1]) + 1 for slots in self._live if len(slots)), default=0)
        if self._graphs and places:
            places = min(_power_of_two(places, self._budget.tile // 4), len(self._cache.layers[0][0]))
            for stores in self._cache.layers:
                for store in stores:
                    store[self._cache.used : places] = 0
        sees, positions = np.zeros((count, places), dtype=bool), np.zeros(places, dtype=np.int64)
        for seat, slots in zip(self._seat_of, self._live, strict=True):
            sees[seat, slots], positions[slots] = True, np.arange(len(slots))
        return sees, positions

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        if not self._shared:
            return super().step(tokens)
        seats, count, width = self._seats, len(tokens), max(self._filled) + 1
        if self._graphs:  # few shapes, so few graphs
            count = min(_power_of_two(count, self._budget.tile // 512), seats.count)
            width = min(_power_of_two(width, self._budget.tile // 32), seats.length)
        self._sight = self._sight or self._shared_keys(count)
        inputs = np.zeros((3, count), dtype=np.int64)
        inputs[:, self._seat_of] = tokens, np.add(self._filled, [len(slots) for slots in self._live]), self._filled

        def forward(by_seat: torch.Tensor, *sight: torch.Tensor) -> torch.Tensor:
            ids, *rest = by_seat
            return SeatedStep((seats, self._cache), width, [*rest, *sight], self._windows, self._length).run(
                self._model, ids
            )

        if self._graphs:
            addresses = tuple(store.data_ptr() for stores in self._cache.layers for store in stores)
            logits = self._graphs.run((width, seats.length, addresses), forward, [inputs, *self._sight])
        else:
            logits = forward(*(on_device(array, self._model.device) for array in (inputs, *self._sight)))
        self._filled = [filled + 1 for filled in self._filled]
        self.computed += len(tokens)
        return logits.index_select(0, on_device(np.array(self._seat_of), logits.device))
