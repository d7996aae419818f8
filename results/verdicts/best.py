"""The best of several models, and those that cannot be told from it.

The leader is the one that a report ranks first. Each other model gets one paired test against it, over all cells
together. With Bonferroni's correction, the truly best model is the leader or among the tied in 1 - alpha of all cases.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import lru_cache
from typing import Any

from scipy import special

from evalq.errors import InputError
from evalq.results.display import Sheet, counted, label, listing, number
from evalq.results.records.choose import Grid
from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Result
from evalq.results.reports.lines import ReportRow, lines_of
from evalq.results.reports.ranking import are_percentages, contested, standings
from evalq.results.verdicts.compare import drop_of, pair, worse_and_better
from evalq.tasks.metrics import METRICS


@dataclass(frozen=True)
class Standing:
    model: str
    score: float
    p: float | None
    """That it is as good as the best, after the correction."""


@dataclass(frozen=True)
class Best:
    best: str
    tied: tuple[str, ...]
    """The others that cannot be told from it."""
    ranking: tuple[Standing, ...]
    metric: str
    """What `score` is: one cell's metric, `mean` of percentages, or the share of `wins` over the other models."""
    cells: tuple[tuple[str, int], ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def sheet(self) -> Sheet:
        metric, title = ("accuracy", f"{self.metric} %") if len(self.cells) > 1 else (self.metric, label(self.metric))
        marks = {self.best: "best"} | dict.fromkeys(self.tied, "tied")
        rows = [
            [model, number(metric, score), "–" if p is None else f"{p:.2g}", marks.get(model, "worse")]
            for model, score, p in map(astuple, self.ranking)
        ]
        others = "It is ahead of every other one beyond noise." if len(rows) > 1 else "There is no other."
        others = f"{listing(self.tied, 8)} cannot be told from it." if self.tied else others
        over = "{} k={}".format(*self.cells[0]) if len(self.cells) == 1 else counted(len(self.cells), "cell")
        return Sheet(
            f"Ranked on {over}",
            ["model", title, "p", "verdict"],
            rows,
            self.notes,
            answer=f"{self.best} is best. {others}",
        )


def _p_worse(
    leader: str, rival: str, cells: Sequence[Mapping[str, Result]], load: Callable[[str], InstanceStats]
) -> float:
    """The one-sided p-value of the rival's deficit over all cells. It is over 0.5 for a gain.

    Percentages are summed as they are, and other metrics in units of their errors. The cells of one benchmark share
    their instances, so their errors are taken to add up in full.
    """
    tests = [(cell, found) for each in cells for cell, found in [pair(each[leader], each[rival], load)] if found]
    if not tests:
        return 0.5
    if len(tests) == 1:  # its test may be an exact one
        (cell, found), *_ = tests
        worse, better = worse_and_better(cell.metric, found)
        return worse if worse < better else max(1 - better, 0.5)
    shares = all(METRICS[cell.metric].kind == "share" for cell, _ in tests)
    deficit, errors, freedoms = 0.0, defaultdict[str, float](float), dict[str, float]()
    for cell, found in tests:
        weight = 1 if shares else 1 / found.spread.stderr
        deficit += weight * (found.new - found.base) * math.copysign(1, drop_of(cell.metric, 1, 1))
        errors[cell.benchmark] += weight * found.spread.stderr
        freedoms[cell.benchmark] = min(found.spread.freedom, freedoms.get(cell.benchmark, math.inf))
    variance = sum(error**2 for error in errors.values())
    freedom = variance**2 / sum(error**4 / freedoms[name] for name, error in errors.items())  # Satterthwaite's
    return float(special.stdtr(freedom, -deficit / math.sqrt(variance)))


def _scores(lines: Sequence[ReportRow], models: Sequence[str]) -> tuple[str, Mapping[str, float]]:
    """What the models are ranked on, and their scores, the best first."""
    ranking = standings(lines, models)
    if len(lines) > 1:
        return "mean" if are_percentages(lines) else "wins", ranking
    return lines[0].metric, {model: score.value for model in ranking if (score := lines[0].scores[model])}


def choose_best(grid: Grid, models: Sequence[str], load: Callable[[str], InstanceStats], alpha: float) -> Best:
    """Between equal scores, the later of `models` wins."""
    lines = [line for line in lines_of(grid) if line.decides and line.merits]
    lines = contested(lines) or (lines if len(models) == 1 else [])
    complete = [model for model in reversed(models) if lines and all(model in line.merits for line in lines)]
    if not complete:
        raise InputError(
            "None of these models has a score on the instances of all cells that most have. Choose with --task and --k."
        )
    lines = [replace(line, scores={model: line.scores[model] for model in complete}) for line in lines]
    metric, scores = _scores(lines, complete)
    cells, notes = [grid[line.benchmark, line.k] for line in lines], []
    if lacking := [model for model in models if model not in complete]:
        notes.append(f"Not ranked, for want of a result on the same instances in every cell: {listing(lacking)}.")

    recent = lru_cache(2 * len(cells) + 1)(load)  # keeps the leader's

    def against(leader: str) -> dict[str, float]:
        return {model: _p_worse(leader, model, cells, recent) for model in scores if model != leader}

    leader, rivals = next(iter(scores)), len(scores) - 1
    p = against(leader)
    if p and (1 - max(p.values())) * rivals <= alpha:
        notes.append(f"{leader} ranks first, but loses the test, which takes likelihoods where scores are near zero.")
        p = against(leader := max(p, key=p.__getitem__))
    corrected = {model: min(value * rivals, 1.0) for model, value in p.items()}
    return Best(
        leader,
        tuple(model for model, value in corrected.items() if value > alpha),
        tuple(Standing(model, scores[model], corrected.get(model)) for model in [leader, *corrected]),
        metric,
        tuple((line.benchmark, line.k) for line in lines),
        tuple(notes),
    )
