"""Where a cell has lost and why: its parts, and the causes of the outputs that are no wrong answers."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from evalq.results.records.instance_stats import InstanceStats, numbered
from evalq.results.statistics.jackknife import Difference, exp, holm
from evalq.results.verdicts.verdict import Cell, PartChange, drop_of, worse_and_better
from evalq.tasks.metrics import Array, Metric
from evalq.tasks.records import CAUSES

MAX_PARTS = 500
"""A cell with more parts, such as one for each row, is not broken down."""


def _gains(metric: Metric, before: InstanceStats, after: InstanceStats) -> Array:
    """By instance, a number that is negative where NEW is worse. It is 0 for a metric of the whole corpus."""
    name = metric.needs[0]
    if before.columns[name].ndim > 1:
        return np.zeros(len(before))
    is_loss = metric.higher_is_better is False and metric.formula == "ratio"
    change = (after.columns[name] - before.columns[name]) / before.columns["weight"]
    return np.where(abs(change) > 1e-3, -change if is_loss else change, 0)


def with_losses(
    cell: Cell,
    before: InstanceStats,
    after: InstanceStats,
    difference: Callable[[InstanceStats, InstanceStats], Difference],
    metric: Metric,
) -> Cell:
    gains, causes = _gains(metric, before, after), {}
    unexplained = gains < 0
    for cause in CAUSES:
        if (new := unexplained & (after.share_with(cause) > before.share_with(cause))).any():
            causes[str(cause)], unexplained = int(new.sum()), unexplained & ~new
    names, numbers, parts = list(dict.fromkeys(before.parts)), numbered(before.parts), []
    shown = exp if metric.kind == "perplexity" else float
    for number, name in enumerate(names if 1 < len(names) <= MAX_PARTS else ()):
        rows = numbers == number
        found = difference(before.where(rows), after.where(rows))
        values = shown(found.base), shown(found.new), drop_of(metric, found.base, found.change) + 0.0
        if all(map(math.isfinite, values)):
            counts = int((gains[rows] < 0).sum()), int((gains[rows] > 0).sum())
            parts.append(PartChange(name, int(rows.sum()), *values, worse_and_better(metric, found)[0], *counts))
    corrected = (replace(part, p=p) for part, p in zip(parts, holm([part.p for part in parts]), strict=True))
    ordered = tuple(sorted(corrected, key=lambda part: -part.drop))
    return replace(cell, parts=ordered, lost=int((gains < 0).sum()), lost_to=causes)
