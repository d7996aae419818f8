"""Compares two training recipes, each trained with several seeds.

The seed is the unit of replication: a cell gets Welch's test on the seeds' scores, with the error from the choice of
instances added. Both terms hold the noise of single instances, so the test errs on the safe side.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean, stdev, variance

import numpy as np

from evalq.results.display import listing
from evalq.results.records.choose import Grid
from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Result, measure_of
from evalq.results.statistics.jackknife import Difference, Spread
from evalq.results.verdicts.pairing import Load, difference_in, pair
from evalq.results.verdicts.verdict import Cell, Comparison, Test, Thresholds, drop_of, judge
from evalq.tasks.metrics import Metric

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
    metric: Metric, bases: Sequence[InstanceStats], news: Sequence[InstanceStats]
) -> tuple[Difference, list[float], list[float]]:
    """NEW's mean less BASE's, with the scores of each side's seeds. All are on the scale of `statistics.score`."""
    base, new = ([difference_in(metric, bases[0], each).new for each in side] for side in (bases, news))
    of_instances = difference_in(metric, _mean(bases), _mean(news)).spread
    of_seeds, freedom = _between_seeds(base, new)
    stderr = math.sqrt(of_seeds + of_instances.stderr**2)
    spread = Spread(stderr, min(round(freedom), of_instances.freedom))
    return Difference.by_t_test(fmean(base), fmean(new), spread), base, new


def _of_recipes(cell: Cell) -> RecipeCell:
    return RecipeCell(**vars(replace(cell, base_model="", base_key=None, new_key=None, parts=(), lost=0, lost_to={})))


def _test(results: Mapping[str, Result], sides: tuple[Sequence[str], Sequence[str]], load: Load) -> Test:
    present = [results[model] for model in sides[0] if model in results]
    usual = Counter(result.run.data for result in present).most_common(1)[0][0]
    first = next(result for result in present if result.run.data == usual)
    paired = {model: pair(first, results.get(model), load) for side in sides for model in side}
    tested = {model: test.cell for model, test in paired.items() if test.found}
    bases, news = ([load(results[model].run.key) for model in side if model in tested] for side in sides)
    if not news:
        return Test(_of_recipes(paired[sides[1][0]].cell))
    names = {cell.metric for cell in tested.values()}
    metric = measure_of(names.pop() if len(names) == 1 else first.summary.metric, results.values())
    notes = list(dict.fromkeys(note for cell in tested.values() if cell.metric == metric.name for note in cell.notes))
    if lacking := [model for model in paired if model not in tested]:
        notes.append(f"without {listing(lacking)}, for want of a result on the same instances")
    cell = replace(_of_recipes(next(iter(tested.values()))), metric=metric.name, notes=tuple(notes))
    cell = replace(cell, kind=metric.kind, higher_is_better=metric.higher_is_better)
    if len(tested) < 3:
        return Test(replace(cell.noting("one seed a side shows no variation"), verdict="missing"))
    found, *scores = seed_difference(metric, bases, news)
    base_sd, new_sd = (abs(drop_of(metric, found.base, stdev(side))) if len(side) > 1 else math.nan for side in scores)
    base_seed_sd, new_seed_sd = (sd if math.isfinite(sd) else None for sd in (base_sd, new_sd))
    cell = replace(cell, verdict="inconclusive", base_seed_sd=base_seed_sd, new_seed_sd=new_seed_sd)
    mean = (
        fmean(score.value for model in sides[1] if model in tested and (score := results[model].summary.headline))
        if all(results[model].summary.headline for model in tested)
        else None
    )
    headline = None if mean is None else (measure_of(first.summary.metric, results.values()), mean)
    return Test(cell, found, sampled=difference_in(metric, _mean(bases), _mean(news)), headline=headline)


def compare_recipes(
    grid: Grid, bases: Sequence[str], news: Sequence[str], load: Load, thresholds: Thresholds
) -> tuple[Cell, ...]:
    """One cell for each in which any of `bases` has a result."""
    tests = [_test(results, (bases, news), cache(load)) for results in grid.values() if results.keys() & set(bases)]
    return tuple(judge(tests, thresholds))
