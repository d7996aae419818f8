"""The path for models that a trie would break: a common prefix runs once, and each row starts from a copy of its cache.

It knows nothing of the layers, so it serves recurrent and hybrid models alike. A recurrent state would take in padding
between the prefix and a row's own tokens, so there is none: rows to score are padded on the right, and rows that
generate are cut to one length, with the rest of their prompts fed as they decode.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils._pytree import tree_leaves

from evalq.workers.engine.paths.base import Budget, LogitsChunk
from evalq.workers.engine.paths.padded import Padded
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokens, common_length

_FEWEST_WRITERS = 8  # with fewer to a prefix, a larger batch of whole prompts decodes sooner


def prefixes(contexts: Sequence[Tokens], least_saving: int) -> list[int]:
    """For each of the sorted contexts, the length of the prefix that it shares with a run of others, or 0.

    A run is split until its prefix saves most of what a trie would save on it.
    """
    common = [common_length(*pair) for pair in pairwise(contexts)]
    lengths, runs = [0] * len(contexts), [(0, len(contexts))]
    while runs:
        start, end = runs.pop()
        joins = common[start : end - 1]
        if sum(joins) < max(1, least_saving):
            continue
        shortest = min(joins)
        if 3 * shortest * len(joins) >= 2 * sum(joins):
            lengths[start:end] = [shortest] * (end - start)
        else:
            runs += pairwise([start, *(start + at for at, join in enumerate(joins, 1) if join == shortest), end])
    return lengths


class Branched(Padded):
    name = "branched"

    def __init__(self, model: Any, budget: Budget, length: int, *, pad: bool) -> None:
        super().__init__(model, budget, length, pad=pad)
        self._stride = length
        """The most tokens that may follow a cache at once."""
        if not self._reads_its_states():
            self._stride = 1
        self.reset(budget)

    @torch.inference_mode()
    def _reads_its_states(self) -> bool:
        """Mamba's layers start from zeros when several tokens follow a cache. In bfloat16 the self-check could take
        that for rounding, so each kind of state is set to NaN, which must reach the logits."""
        self._prefix: Tokens = (0, 1)
        for kind in ("conv_states", "recurrent_states"):
            self._start_from_prefix(1)
            states = [state for layer in self._cache.layers for state in tree_leaves(getattr(layer, kind, None))]
            if [state.fill_(torch.nan) for state in states if state is not None]:
                self._see(1, 4)
                if self._forward([(0, 1)], 1, use_cache=True).isfinite().all():
                    return False
        return True

    def _see(self, count: int, length: int) -> None:
        """The next pass has `count` sequences, which end after `length` tokens and have no padding to hide."""
        self._mask, self._has_padding = torch.ones(count, length, dtype=torch.long, device=self._model.device), False

    def reset(self, budget: Budget) -> None:
        super().reset(budget)
        self._prefix = ()
        self._saved: Any = None
        """The prefix of the rows that were taken last, and the cache after it."""

    def order(self, rows: Sequence[TokenRow], budget: Budget) -> list[TokenRow]:
        contexts: dict[Tokens, Tokens] = {}  # of each distinct input, the part where no logits are wanted
        for row in sorted(rows, key=lambda row: -row.first_wanted):
            contexts[row.tokens] = row.tokens[: row.first_wanted]
        inputs = sorted(contexts, key=contexts.__getitem__)
        lengths = dict(zip(inputs, prefixes([contexts[one] for one in inputs], budget.tile), strict=True))
        families: dict[Tokens, list[TokenRow]] = defaultdict(list)
        for row in rows:
            families[row.tokens[: lengths[row.tokens]]].append(row)
        enough = min(_FEWEST_WRITERS, sum(bool(row.new_tokens) for row in rows))
        marked = []
        for prefix, family in families.items():
            few = sum(bool(row.new_tokens) for row in family) < enough
            marked += [replace(row, shared=0 if row.new_tokens and few else len(prefix)) for row in family]
        by_length = super().order(sorted(marked, key=lambda row: (row.tokens, row.request)), budget)
        return sorted(by_length, key=lambda row: row.tokens[: row.shared])

    def take(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        if len(self._mask):
            return []
        (prefix, writes), alike = next(groupby(rows, lambda row: (row.tokens[: row.shared], bool(row.new_tokens))))
        if prefix != self._prefix:
            self._prefix, self._saved = prefix, None
        rows = list(alike)
        # A row that resumes stands ahead of the sorted ones, and may be shorter.
        rows = rows[: next((at for at, (a, b) in enumerate(pairwise(rows), 1) if len(a.tokens) < len(b.tokens)), None)]
        if writes and not prefix:
            return super().take(rows)
        rows = rows[: max(1, self._fitting(rows))]
        return [replace(row, tokens=row.tokens[: len(rows[-1].tokens)]) for row in rows] if writes else rows

    def _fitting(self, rows: Sequence[TokenRow]) -> int:
        """How many of the rows, longest first, fit in one batch."""
        budget, longest, start = self._budget, len(rows[0].tokens), len(self._prefix)
        inputs = wanted = 0
        for at, row in enumerate(rows):
            if row.new_tokens or not at or (row.tokens, row.wanted) != (rows[at - 1].tokens, rows[at - 1].wanted):
                inputs, wanted = inputs + row.beams, wanted + row.beams * row.wanted
            cached = inputs * (longest + self._room_for_output(row)) if start else 0
            if cached > budget.cached or inputs * (longest - start) > budget.step or wanted > budget.logits:
                return at
            if row.new_tokens and longest - len(row.tokens) > max(self._room_for_output(row), 16):  # a step for each
                return at
        return len(rows)

    def _start_from_prefix(self, count: int) -> None:
        prefix = self._prefix
        if prefix and self._saved is None:
            self._cache, size = None, self._budget.step_after(len(prefix)) if self._stride > 1 else len(prefix)
            for start in range(0, len(prefix), size):
                self._see(1, min(start + size, len(prefix)))
                self._forward([prefix[start : start + size]], 1, use_cache=True)
            self._saved = self._cache
        self._cache = deepcopy(self._saved)
        if prefix and count > 1:
            self._cache.reorder_cache(torch.zeros(count, dtype=torch.long, device=self._model.device))

    def prefill(self, rows: Sequence[TokenRow]) -> Iterator[LogitsChunk]:
        writes, start = bool(rows[0].new_tokens), len(self._prefix)
        if writes and not start and len(rows[0].tokens) <= self._budget.step:  # a longer row is alone in its batch
            yield from super().prefill(rows)
            return
        # The options of a lettered choice have one input.
        new = [
            writes or before != row.tokens for before, row in zip([(), *(r.tokens for r in rows)], rows, strict=False)
        ]
        width = len(rows[0].tokens)
        batch = [row.tokens[start:] + (0,) * (width - len(row.tokens)) for row, n in zip(rows, new, strict=True) if n]
        wanted = {
            (at, offset): (row.first_wanted - start + offset, count - 1)
            for at, (row, count) in enumerate(zip(rows, accumulate(new), strict=True))
            for offset in range(row.wanted)
        }
        places = {place: index for index, place in enumerate(sorted(set(wanted.values())))}
        self._start_from_prefix(len(batch))
        logits = torch.cat(list(self._logits(batch, list(places), use_cache=writes or bool(start))))
        if not writes:
            self._end_batch()
        yield LogitsChunk(logits, [(*use, places[place]) for use, place in wanted.items()])

    def _logits(self, batch: list[Tokens], places: list[tuple[int, int]], *, use_cache: bool) -> Iterator[torch.Tensor]:
        """Run the batch after the prefix. The head sees only `places`, which are sorted pairs of column and line."""
        start, width = len(self._prefix), len(batch[0])
        stride = min(width, self._budget.step_after(start + width)) if self._stride > 1 else 1 if start else width
        use_cache = use_cache or stride < width
        for first in range(0, width, stride):
            here = np.array([(line, column - first) for column, line in places if 0 <= column - first < stride], int)
            self._see(len(batch), start + min(first + stride, width))
            with self._model.get_output_embeddings().register_forward_pre_hook(partial(_select, here.reshape(-1, 2))):
                logits = self._forward([line[first : first + stride] for line in batch], 0, use_cache=use_cache)
            yield logits.view(len(here), logits.shape[-1])


def _select(places: NDArray[np.int64], head: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    return inputs[0][places[:, 0], places[:, 1]][None]
