"""Allows for how far a training run's checkpoints scatter beyond sampling error.

The scatter is estimated from the run's recent history. Where there is any, a checkpoint is held against the mean of
the baseline and those that followed it at its level, so that no lucky checkpoint sets the bar.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median

import numpy as np
import scipy

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.statistics.jackknife import Difference, Spread
from evalq.results.verdicts.pairing import difference_in
from evalq.results.verdicts.verdict import Test, drop_of, worse_and_better
from evalq.tasks.metrics import Metric

HISTORY = 30
"""Checkpoints from which the noise is estimated."""
LEVEL = 10
"""The most checkpoints in a level. It then stays as it is, so that it does not follow a slow slide."""
_FEWEST_TURNS, _OUTLIER, _NOISE_LEVEL = 3, 6, 0.05
_TURN_VARIANCE = 1 - 3 * math.sqrt(3) / (4 * math.pi)  # a turn's mean square, where a step's is 1 and all is noise
_FREEDOM_PER_TURN = 0.7  # neighbouring turns share a step
_BORROWED_TURNS = 60
_LARGEST_TURN = defaultdict(lambda: 15, perplexity=50)  # in the unit of `max_drop`; a larger one is no noise
_AT_LEVEL = 3.5  # SDs

_Turn = tuple[float, float]
"""How much a step takes back of the one before, and its sampling error."""


@dataclass(frozen=True)
class Noise:
    """The SD of the difference between neighbouring checkpoints, on the scale of `jackknife.score`."""

    sd: float = 0.0
    freedom: float = math.inf


@dataclass(frozen=True)
class Past:
    """What a cell's history says about tonight's checkpoint."""

    noise: Noise = Noise()
    level: Sequence[InstanceStats] = ()
    """The checkpoints after the baseline that were not found to have regressed."""
    last: InstanceStats | None = None
    """Last night's, if it came after the baseline. It is not in `level`."""


def _on_shared(metric: Metric, first: InstanceStats, second: InstanceStats) -> Difference | None:
    if not set(metric.needs) <= first.columns.keys() & second.columns.keys():
        return None
    first, second = first.among(second.ids), second.among(first.ids)
    return difference_in(metric, first, second) if len(first) and first.ids == second.ids else None


def steps_of(metric: Metric, history: Sequence[InstanceStats]) -> list[Difference]:
    """The differences from each checkpoint to the next, on the instances that both have."""
    return [found for sides in pairwise(history) if (found := _on_shared(metric, *sides))]


def noise_of(metric: Metric, histories: Sequence[Sequence[Difference]]) -> list[Noise]:
    """The noise in each of some cells of one metric, from their steps. Cells that look alike lend each other turns."""
    turns = [_turns(metric, steps) for steps in histories]
    every = [turn for of_cell in turns for turn in of_cell]
    found = []
    for own in turns:
        others = [turn for of_cell in turns if of_cell is not own for turn in of_cell]
        weight = min(_BORROWED_TURNS / len(others), 1) if others and not _differ(own, others) else 0
        found.append(_excess([*((turn, 1.0) for turn in own), *((turn, weight) for turn in others if weight)]))
    return found if len(every) >= _FEWEST_TURNS else [Noise()] * len(turns)


def _turns(metric: Metric, steps: Sequence[Difference]) -> list[_Turn]:
    """Neither learning nor a lasting drop makes a large turn. One bad checkpoint does, and is left out."""
    turns = [
        (size, (first.spread.stderr + second.spread.stderr) / 2)
        for first, second in pairwise(steps)
        if first.change * second.change < 0
        and _size(metric, first.base, size := min(abs(first.change), abs(second.change))) <= _LARGEST_TURN[metric.kind]
    ]
    usual = median(max(turn) for turn in turns) if turns else 0
    return [(size, error) for size, error in turns if size <= _OUTLIER * usual]


def _size(metric: Metric, base: float, change: float) -> float:
    return max(drop_of(metric, base, change), drop_of(metric, base, -change))


def _differ(own: Sequence[_Turn], others: Sequence[_Turn]) -> bool:
    """Whether an F test finds a cell to scatter more than the others, or less."""
    if len(own) < _FEWEST_TURNS:
        return False
    ours, theirs = (fmean(size**2 for size, _ in turns) for turns in (own, others))
    below = scipy.special.fdtr(len(own) * _FREEDOM_PER_TURN, len(others) * _FREEDOM_PER_TURN, ours / theirs)
    return bool(min(below, 1 - below) < 0.001)


def _excess(weighted: Sequence[tuple[_Turn, float]]) -> Noise:
    """A method-of-moments estimate, or no noise unless a chi-squared test finds more than sampling error."""
    count = sum(weight for _, weight in weighted)
    squares = sum(weight * (size / error) ** 2 for (size, error), weight in weighted) / _TURN_VARIANCE
    if count < _FEWEST_TURNS or scipy.special.chdtrc(count, squares) > _NOISE_LEVEL:
        return Noise()
    variance = (squares - count) / sum(weight / error**2 for (_, error), weight in weighted)
    return Noise(math.sqrt(variance), 2 + count * _FREEDOM_PER_TURN)


def with_noise(test: Test, metric: Metric, base: InstanceStats, past: Past) -> Test:
    """The test of a checkpoint against its baseline `base`, as one against the baseline's level."""
    found, noise = test.found, past.noise
    if found is None or not noise.sd:
        return test
    reach, level = _AT_LEVEL * math.hypot(found.spread.stderr, noise.sd), []
    for each in past.level:
        if (step := _on_shared(metric, base, each)) and abs(step.change) < reach:
            level.append((each, step.change))
    bar = found.base + sum(change for _, change in level) / (1 + len(level))

    def against_level(score: float, *nights: InstanceStats) -> tuple[Difference, Difference]:
        weights = [*((each, -1 / (1 + len(level))) for each, _ in level), *((each, 1 / len(nights)) for each in nights)]
        sampled, scatter = _errors(found, noise, base, weights)
        total = Spread(math.hypot(sampled, scatter), noise.freedom)
        return Difference.by_t_test(bar, score, total), Difference.by_t_test(
            bar, score, replace(found.spread, stderr=sampled)
        )

    tonight, sampled = against_level(found.new, base)
    if _is_beyond_noise(metric, tonight):
        tonight = sampled
    elif past.last is not None and (step := _on_shared(metric, base, past.last)):
        both, _ = against_level((found.new + found.base + step.change) / 2, base, past.last)
        tonight = _with_last_night(metric, tonight, both)
    size = _size(metric, found.base, noise.sd)
    note = f"neighbouring checkpoints differ by {size:.2g}{test.cell.unit} (SD) beyond sampling error"
    note += f", so BASE is the mean of the baseline and {len(level)} more at its level" if level else ""
    return replace(test, cell=replace(test.cell.noting(note), noise=size), found=tonight, sampled=sampled)


def _is_beyond_noise(metric: Metric, found: Difference) -> bool:
    """Whether a drop is a collapse. With noise that is known from few turns, a t test would allow for almost any."""
    drop = drop_of(metric, found.base, found.change)
    is_outlier = drop > 0 and abs(found.change) > _OUTLIER * found.spread.stderr
    return is_outlier or drop > 2 * _LARGEST_TURN[metric.kind]


def _errors(
    found: Difference, noise: Noise, base: InstanceStats, weights: Sequence[tuple[InstanceStats, float]]
) -> tuple[float, float]:
    """The sampling error and the scatter of a weighted sum of checkpoints' differences from the baseline.

    Each difference is on the instances that its checkpoint shares with the baseline, which an early stop makes fewer.
    """
    of_base, squares, ids = np.zeros(len(base)), 0.0, np.asarray(base.ids)
    for each, weight in weights:
        shared = np.ones(len(base), dtype=bool) if each.ids == base.ids else np.isin(ids, each.ids)
        of_base -= weight * shared / shared.sum()
        squares += weight**2 / shared.sum()
    sampling = found.spread.stderr**2 * len(base) / 2 * (squares + (of_base**2).sum())
    scatter = noise.sd**2 / 2 * (sum(weight**2 for _, weight in weights) + of_base.sum() ** 2)
    return math.sqrt(sampling), math.sqrt(scatter)


def _with_last_night(metric: Metric, tonight: Difference, both: Difference) -> Difference:
    """A drop counts if it is clear tonight, or shows tonight and is clear over two nights. They share alpha."""
    alone, together = (worse_and_better(metric, each)[0] for each in (tonight, both))
    p = min(2 * (min(alone, together) if alone < 0.025 else alone), 1.0)
    return replace(tonight, p_higher=p) if metric.higher_is_better is False else replace(tonight, p_lower=p)
