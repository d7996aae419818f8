"""Compares two training recipes, each trained with several seeds.

The seed is the unit of replication: a cell gets Welch's test on the seeds' scores, with the error from the choice of
instances added. Both terms hold the noise of single instances, so the test errs on the safe side.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean, stdev, variance

import numpy as np
import scipy

from evalq.results.display import listing
from evalq.results.records.choose import Grid
from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Result
from evalq.results.statistics.jackknife import Difference, Spread
from evalq.results.verdicts.compare import Cell, Comparison, Thresholds, difference_in, drop_of, judge, pair

WITH_SEEDS = "The test and the intervals hold the variation between seeds. Its SD stands beside the change."
WITHOUT_SEEDS = (
    "This covers these two sets of weights, not the recipes that made them: two seeds of one recipe may differ as "
    "much. To compare recipes, give several seeds of each, as in `evalq compare 'mixA/*' 'mixB/*'`."
)


@dataclass(frozen=True)
class RecipeCell(Cell):
    """Its scores are means over the seeds."""

    base_seed_sd: float | None = None
    """The standard deviation between BASE's seeds, in the unit of `max_drop`."""
    new_seed_sd: float | None = None


@dataclass(frozen=True)
class RecipeComparison(Comparison):
    base_models: tuple[str, ...] = ()
    new_models: tuple[str, ...] = ()


def _mean(samples: Sequence[InstanceStats]) -> InstanceStats:
    shared = [name for name in samples[0].columns if all(name in each.columns for each in samples)]
    return replace(samples[0], columns={name: np.mean([s.columns[name] for s in samples], axis=0) for name in shared})


def _between_seeds(base: Sequence[float], new: Sequence[float]) -> tuple[float, float]:
    """The variance of the difference of the means, and its degrees of freedom. A lone model varies as the others do."""
    if min(len(base), len(new)) == 1:
        several = max(base, new, key=len)
        return variance(several) * (1 + 1 / len(several)), len(several) - 1
    terms = [(variance(side) / len(side), len(side) - 1) for side in (base, new)]
    total, fewest = sum(term for term, _ in terms), min(freedom for _, freedom in terms)
    if len(base) != len(new) or not total:  # Welch's degrees of freedom are too many for a few seeds against more
        return total, fewest
    return total, total**2 / sum(term**2 / freedom for term, freedom in terms)


def seed_difference(
    metric: str, bases: Sequence[InstanceStats], news: Sequence[InstanceStats]
) -> tuple[Difference, list[float], list[float]]:
    """NEW's mean less BASE's, with the scores of each side's seeds. All are on the scale of `statistics.score`."""
    base, new = ([difference_in(metric, bases[0], each).new for each in side] for side in (bases, news))
    of_instances = difference_in(metric, _mean(bases), _mean(news)).spread
    of_seeds, freedom = _between_seeds(base, new)
    stderr = math.sqrt(of_seeds + of_instances.stderr**2)
    spread = Spread(stderr, min(round(freedom), of_instances.freedom), of_instances.clustered)
    t = (fmean(new) - fmean(base)) / stderr
    lower, higher = (float(scipy.special.stdtr(spread.freedom, value)) for value in (t, -t))
    return Difference(fmean(base), fmean(new), spread, lower, higher), base, new


def _of_recipes(cell: Cell) -> RecipeCell:
    return RecipeCell(**vars(replace(cell, base_model="", base_key=None, new_key=None)))


def _cell(
    results: Mapping[str, Result], sides: tuple[Sequence[str], Sequence[str]], load: Callable[[str], InstanceStats]
) -> tuple[Cell, Difference | None]:
    present = [results[model] for model in sides[0] if model in results]
    usual = Counter(result.run.data for result in present).most_common(1)[0][0]
    first = next(result for result in present if result.run.data == usual)
    paired = {model: pair(first, results.get(model), load) for side in sides for model in side}
    tested = {model: cell for model, (cell, found) in paired.items() if found}
    bases, news = ([load(results[model].run.key) for model in side if model in tested] for side in sides)
    if not news:
        return _of_recipes(paired[sides[1][0]][0]), None
    metrics = {cell.metric for cell in tested.values()}
    metric = metrics.pop() if len(metrics) == 1 else first.summary.metric
    notes = list(dict.fromkeys(note for cell in tested.values() if cell.metric == metric for note in cell.notes))
    if lacking := [model for model in paired if model not in tested]:
        notes.append(f"without {listing(lacking)}, for want of a result on the same instances")
    cell = replace(_of_recipes(next(iter(tested.values()))), metric=metric, notes=tuple(notes))
    if len(tested) < 3:
        return replace(cell, verdict="missing", notes=(*notes, "one seed a side shows no variation")), None
    found, *scores = seed_difference(metric, bases, news)
    base_sd, new_sd = (abs(drop_of(metric, found.base, stdev(side))) if len(side) > 1 else math.nan for side in scores)
    base_seed_sd, new_seed_sd = (sd if math.isfinite(sd) else None for sd in (base_sd, new_sd))
    return replace(cell, verdict="inconclusive", base_seed_sd=base_seed_sd, new_seed_sd=new_seed_sd), found


def compare_recipes(
    grid: Grid, bases: Sequence[str], news: Sequence[str], load: Callable[[str], InstanceStats], gate: Thresholds
) -> tuple[Cell, ...]:
    """One cell for each in which any of `bases` has a result. `load` gives a job's statistics by its key."""
    paired = [_cell(results, (bases, news), cache(load)) for results in grid.values() if results.keys() & set(bases)]
    judged = iter(judge([(cell, found) for cell, found in paired if found], gate))
    return tuple(next(judged) if found else cell for cell, found in paired)
