"""How far a training run's neighbouring checkpoints differ beyond sampling error, from its recent history."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median

import numpy as np
import scipy

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.statistics.jackknife import Difference
from evalq.results.verdicts.compare import Cell, Comparison, difference_in
from evalq.tasks.metrics import METRICS

HISTORY = 20
"""Checkpoints from which the noise is estimated."""
_FEWEST_TURNS, _OUTLIER, _NOISE_LEVEL = 3, 6, 0.001
_TURN_VARIANCE = 1 - 3 * math.sqrt(3) / (4 * math.pi)  # a turn's mean square, where a step's is 1 and all is noise


def noise_in(
    history: Sequence[Comparison], cells: Sequence[Cell], load: Callable[[str], InstanceStats]
) -> list[dict[str, float]]:
    """For each cell, the noise under the name of its metric. `history` has the verdicts so far, in step order."""
    found: dict[int, dict[str, float]] = {}
    for metric in {cell.metric for cell in cells}:
        alike = [at for at, cell in enumerate(cells) if cell.metric == metric]
        noises = noise_of([list(_steps(history, cells[at], load)) for at in alike])
        found |= {at: {metric: noise} for at, noise in zip(alike, noises, strict=True)}
    return [found[at] for at in range(len(cells))]


def _steps(history: Sequence[Comparison], cell: Cell, load: Callable[[str], InstanceStats]) -> Iterator[Difference]:
    """From each checkpoint to the next, on the instances that both were judged on."""
    earlier = (
        each for verdict in history for each in verdict.cells if (each.benchmark, each.k) == (cell.benchmark, cell.k)
    )
    samples = (load(each.new_key) for each in earlier if each.new_key)
    for sides in pairwise(sample for sample in samples if sample.columns.keys() >= set(METRICS[cell.metric].needs)):
        if shared := list(set(sides[0].ids) & set(sides[1].ids)):
            yield difference_in(cell.metric, *(side.where(np.isin(side.ids, shared)) for side in sides))


def noise_of(histories: Sequence[Sequence[Difference]]) -> list[float]:
    """For cells of one metric, the SD between neighbouring checkpoints beyond what sampling error explains.

    A history holds the differences between a cell's neighbours. Cells in which too little shows are taken together.
    """
    turns = [_turns(steps) for steps in histories]
    alone = [_excess(of_cell) for of_cell in turns]
    together = _excess([turn for of_cell, noise in zip(turns, alone, strict=True) if not noise for turn in of_cell])
    return [noise or together for noise in alone]


def _turns(steps: Sequence[Difference]) -> list[tuple[float, float]]:
    """How much each step takes back of the one before, with the sampling error.

    Neither learning nor a lasting drop makes a large turn. One bad checkpoint does, and is left out as an outlier.
    """
    turns = [
        (min(abs(first.change), abs(second.change)), (first.spread.stderr + second.spread.stderr) / 2)
        for first, second in pairwise(steps)
        if first.change * second.change < 0
    ]
    usual = median(size for size, _ in turns) if len(turns) >= _FEWEST_TURNS else 0
    return [(size, error) for size, error in turns if size <= _OUTLIER * usual]


def _excess(turns: Sequence[tuple[float, float]]) -> float:
    """A method-of-moments estimate, or 0 unless a chi-squared test finds more than sampling error."""
    squares = sum((size / error) ** 2 for size, error in turns) / _TURN_VARIANCE
    if len(turns) < _FEWEST_TURNS or scipy.special.chdtrc(len(turns), squares) > _NOISE_LEVEL:
        return 0.0
    return math.sqrt((squares - len(turns)) / sum(error**-2 for _, error in turns))
