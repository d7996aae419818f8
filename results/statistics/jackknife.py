"""Intervals and paired tests for any summable metric, from the delete-one-cluster jackknife.

Instances that share demonstrations or a source form a cluster. The clustered error never falls below the unclustered
one. Where blocks of demonstrations are few, a usual effect of a block stands in for what they cannot show.
docs/guides/comparing.md gives the reasons.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # it loads `special`, which is slow, on first use

from evalq.results.records.instance_stats import InstanceStats, Labels
from evalq.results.records.scores import Estimate
from evalq.tasks.metrics import Array, Metric

_POWER = 0.8
_UNSEEN = 3 / 1.96  # after no change in n instances, one in 3 of n is still likely enough: the rule of three
_ROUNDING = 5e-5  # of a mean log-probability, between two batch layouts
_ENOUGH_FREEDOM = 12
_USUAL_CORRELATION = 0.01  # between two instances of a block
_EFFECT_PER_FREEDOM = 0.8  # the most that each block after the first can add to the design effect


def exp(logarithm: float) -> float:
    """Infinite where a float cannot hold it, as for the word perplexity of text without spaces."""
    return math.inf if logarithm > 709 else math.exp(logarithm)


def score(metric: Metric, sample: InstanceStats) -> float:
    """A perplexity comes as its logarithm."""
    return float(metric({name: sample.columns[name].sum(0, keepdims=True) for name in metric.needs})[0])


def _sums(labels: Labels, column: Array) -> Array:
    if column.ndim == 1:
        return np.asarray(np.bincount(labels, column), dtype=np.float64)
    return np.stack([np.bincount(labels, values) for values in column.T], axis=1)


def _strata_of(groups: Labels, strata: Labels) -> Labels:
    found = np.zeros(groups.max() + 1, dtype=np.intp)
    found[groups] = strata
    return found


def _without_each(metric: Metric, sample: InstanceStats, groups: Labels, strata: Labels) -> Array:
    """The score with each group left out. The rest of the group's stratum takes over its weight."""
    stratum_of, weights = _strata_of(groups, strata), sample.columns["weight"]
    whole = _sums(strata, weights)[stratum_of]
    scale = whole / np.maximum(whole - _sums(groups, weights), 1e-12) if strata.any() else 1.0
    sums = {}
    for name in metric.needs:
        column = sample.columns[name]
        stratum = _sums(strata, column)[stratum_of]
        sums[name] = column.sum(0) - stratum + ((stratum - _sums(groups, column)).T * scale).T
    return metric(sums)


@dataclass(frozen=True)
class Spread:
    """A standard error, with its degrees of freedom."""

    stderr: float
    freedom: float
    effect: float = 1.0
    """The design effect: the variance, over what it would be for independent instances."""

    def margin(self, tail: float = 0.025) -> float:
        return float(scipy.special.stdtrit(self.freedom, 1 - tail))

    def tails(self, change: float) -> tuple[float, float]:
        """The t test's one-sided p-values, for a fall and for a rise."""
        t = change / self.stderr
        return float(scipy.special.stdtr(self.freedom, t)), float(scipy.special.stdtr(self.freedom, -t))


def _spread(replicates: Callable[[Labels, Labels], Array], sample: InstanceStats) -> Spread:
    clusters, strata = sample.clusters, sample.strata

    def error(groups: Labels) -> tuple[float, int]:
        stratum_of, values = _strata_of(groups, strata), replicates(groups, strata)
        counts = np.bincount(stratum_of)
        values = np.where(counts[stratum_of] > 1, values, 0)
        squares = np.bincount(stratum_of, (values - (np.bincount(stratum_of, values) / counts)[stratum_of]) ** 2)
        return math.sqrt((squares * (counts - 1) / counts).sum()), max(int((counts - 1).sum()), 1)

    singles, count = np.arange(len(clusters)), int(clusters.max()) + 1
    plain, most_freedom = error(singles)
    if count == len(clusters):
        return Spread(plain, most_freedom)
    lone = (np.bincount(_strata_of(clusters, strata)) == 1)[strata]
    # A table of one block shows no spread between blocks, so its rows stand alone.
    clustered, freedom = error(np.unique(np.where(lone, -1 - singles, clusters), return_inverse=True)[1])
    effect, shown = max((clustered / plain) ** 2, 1.0) if plain > 1e-9 else 1.0, count - int(strata.max()) - 1
    are_blocks = not len(sample.shots) or any(sample.shots)
    if are_blocks and shown < _ENOUGH_FREEDOM:
        usual = 1 + (len(clusters) / count - 1) * _USUAL_CORRELATION
        pooled = (shown * effect + (_ENOUGH_FREEDOM - shown) * usual) / _ENOUGH_FREEDOM
        effect = min(pooled, max(1 + _EFFECT_PER_FREEDOM * shown, usual))
        freedom = min(max(_ENOUGH_FREEDOM, count - 1), most_freedom)
    return Spread(plain * math.sqrt(effect), freedom, effect)


def _is_binary(metric: Metric, *samples: InstanceStats) -> bool:
    """Whether every instance is right or wrong, and weighs the same. A mean over samples is a fraction."""
    if metric.formula != "ratio" or metric.needs[1] != "weight":
        return False
    weights = samples[0].columns["weight"]
    values = (np.isin(each.columns[metric.needs[0]] / weights, (0, 1)).all() for each in samples)
    return bool((weights == weights[0]).all()) and all(values)


def _of_counts(metric: Metric, sample: InstanceStats) -> bool:
    """An F1 over classes is no mean over instances: each has a row of counts."""
    return sample.columns[metric.needs[0]].ndim > 1


def _is_bounded(metric: Metric, sample: InstanceStats) -> bool:
    """A score from 0 to 1, such as an F1. Wilson's interval keeps within those."""
    column = sample.columns[metric.needs[0]]
    within = _of_counts(metric, sample) or bool(((column >= 0) & (column <= sample.columns["weight"])).all())
    return metric.kind == "score" and within


def estimate(metric: Metric, sample: InstanceStats) -> Estimate:
    value = score(metric, sample)
    if not metric.has_interval:
        return Estimate(value)
    spread = _spread(lambda *groups: _without_each(metric, sample, *groups), sample)
    stderr = spread.stderr if spread.stderr > 1e-9 else 0.0
    if metric.kind == "share" or _is_bounded(metric, sample):
        return _wilson(min(max(value, 0.0), 1.0), stderr, spread, len(sample))
    shown = exp(value) if metric.kind == "perplexity" else value
    low, high = value - spread.margin() * stderr, value + spread.margin() * stderr
    if not stderr or (metric.kind == "perplexity" and math.isinf(exp(high))):
        return Estimate(shown)
    if metric.kind == "perplexity":
        return Estimate(shown, shown * stderr, exp(max(low, 0.0)), exp(high))
    if metric.kind in ("bleu", "loss"):
        low, high = max(low, 0.0), min(high, 100.0) if metric.kind == "bleu" else high
    return Estimate(value, stderr, low, high)


def _wilson(share: float, stderr: float, spread: Spread, n: int) -> Estimate:
    """Wilson's interval, on as many independent instances as would give this error. It has width at 0 and 1 too."""
    size, t = (share * (1 - share) / stderr**2, spread.margin()) if stderr else (n, 1.96)
    middle = (share + t**2 / (2 * size)) / (1 + t**2 / size)
    half = t * math.sqrt(share * (1 - share) / size + t**2 / (4 * size**2)) / (1 + t**2 / size)
    return Estimate(share, stderr or half / t, min(max(middle - half, 0.0), share), max(min(middle + half, 1.0), share))


@dataclass(frozen=True)
class Difference:
    """NEW less BASE on the same instances, on the scale of `score`."""

    base: float
    new: float
    spread: Spread
    p_lower: float
    p_higher: float

    @classmethod
    def by_t_test(cls, base: float, new: float, spread: Spread) -> "Difference":
        return cls(base, new, spread, *(spread.tails(new - base) if new != base else (1.0, 1.0)))

    @property
    def change(self) -> float:
        return self.new - self.base

    def interval(self, tail: float = 0.025) -> tuple[float, float]:
        half = self.spread.margin(tail) * self.spread.stderr
        return self.change - half, self.change + half

    def detectable(self, alpha: float) -> float:
        """The difference that a test at `alpha` finds four times in five."""
        return (self.spread.margin(alpha) + self.spread.margin(1 - _POWER)) * self.spread.stderr


def difference(metric: Metric, base: InstanceStats, new: InstanceStats) -> Difference:
    def replicates(*groups: Labels) -> Array:
        return _without_each(metric, new, *groups) - _without_each(metric, base, *groups)

    before, after, spread = score(metric, base), score(metric, new), _spread(replicates, base)
    floor = _UNSEEN * max(abs(before), 1) / len(base) if metric.kind in ("share", "bleu", "score") else _ROUNDING
    found = Difference.by_t_test(before, after, replace(spread, stderr=max(spread.stderr, floor)))
    if not _is_binary(metric, base, new):
        return found
    change = new.columns[metric.needs[0]] - base.columns[metric.needs[0]]
    lost, gained = (int(flips.sum()) for flips in (change < 0, change > 0))
    # McNemar's test is exact for independent instances. With clusters it guards the t test against few flips.
    independent = base.clusters.max() + 1 == len(base)
    lower = max(mcnemar(lost, gained), 0.0 if independent else found.p_lower)
    higher = max(mcnemar(gained, lost), 0.0 if independent else found.p_higher)
    return _in_line_with_test(replace(found, p_lower=lower, p_higher=higher))


def _in_line_with_test(found: Difference) -> Difference:
    """The same difference, with an interval that holds 0 just if the exact test cannot reject it at that level."""
    (low, high), p = found.interval(), min(found.p_lower, found.p_higher)
    if (low <= 0 <= high) == (p > 0.025):
        return found
    stderr = abs(found.change) / found.spread.margin(min(max(p, 0.02), 0.03))
    return replace(found, spread=replace(found.spread, stderr=stderr))


def mcnemar(lost: int, gained: int) -> float:
    """The chance of `lost` or more losses among the instances that changed, if a change is as often a gain."""
    return float(scipy.special.bdtrc(lost - 1, lost + gained, 0.5)) if lost else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's corrected p-values, in the order given."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        corrected[at] = highest = min(max(highest, p_values[at] * (len(p_values) - rank)), 1.0)
    return corrected
