"""The best of several models, and those that cannot be told from it.

The leader is the one that a report ranks first. Each other model gets one paired test against it, over all cells
together. With Bonferroni's correction, the truly best model is the leader or among the tied in 1 - alpha of all cases.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from functools import lru_cache
from typing import Any

from evalq.errors import InputError
from evalq.results.display import Sheet, counted, label, listing, number
from evalq.results.records.choose import Grid
from evalq.results.records.scores import Result
from evalq.results.reports.lines import ReportRow, lines_of
from evalq.results.reports.ranking import are_percentages, contested, in_tie_order, standings
from evalq.results.statistics.jackknife import Difference, Spread
from evalq.results.verdicts.pairing import Load, pair
from evalq.results.verdicts.verdict import Cell, Test, Thresholds, judge, worse_and_better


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


def _overall(leader: str, rival: str, cells: Sequence[Mapping[str, Result]], load: Load) -> Test:
    """The test of the rival against the leader, over all cells.

    Percentages are summed as they are, and other metrics in units of their errors. The cells of one benchmark share
    their instances, so their errors are taken to add up in full.
    """
    paired = (pair(each[leader], each[rival], load) for each in cells)
    tests, whole = [(test.cell, test.found) for test in paired if test.found], Cell("", 0, "accuracy", "inconclusive")
    if len(tests) < 2:  # a single test may be an exact one
        return Test(*tests[0]) if tests else Test(whole, Difference.by_t_test(0, 0, Spread(1, 1)))
    shares = all(cell.kind == "share" for cell, _ in tests)
    gain, errors, freedoms = 0.0, defaultdict[str, float](float), dict[str, float]()
    for cell, found in tests:
        weight = 1 if shares else 1 / found.spread.stderr
        gain += weight * found.change * (1 if cell.higher_is_better else -1)
        errors[cell.benchmark] += weight * found.spread.stderr
        freedoms[cell.benchmark] = min(found.spread.freedom, freedoms.get(cell.benchmark, math.inf))
    variance = sum(error**2 for error in errors.values())
    freedom = variance**2 / sum(error**4 / freedoms[name] for name, error in errors.items())  # Satterthwaite's
    return Test(whole, Difference.by_t_test(0, gain, Spread(math.sqrt(variance), freedom)))


def _p_better(test: Test) -> float:
    return worse_and_better(test.cell.measure, test.found)[1] if test.found else 1.0


def _scores(lines: Sequence[ReportRow], models: Sequence[str]) -> tuple[str, Mapping[str, float]]:
    """What the models are ranked on, and their scores, the best first."""
    ranking = standings(lines, models)
    if len(lines) > 1:
        return "mean" if are_percentages(lines) else "wins", ranking
    return lines[0].metric, {model: score.value for model in ranking if (score := lines[0].scores[model])}


def choose_best(grid: Grid, models: Sequence[str], load: Load, alpha: float) -> Best:
    deciding = [line for line in lines_of(grid) if line.decides]
    lines = [line for line in deciding if line.merits]
    lines = contested(lines) or (lines if len(models) == 1 else [])
    complete = [model for model in models if lines and all(model in line.merits for line in lines)]
    unranked = [line.why_unranked for line in deciding if line.why_unranked]
    if not complete:
        raise InputError(
            next(iter(unranked), "")
            or "None of these models has a score on all cells that most have. Choose with --task and --k."
        )
    lines = [replace(line, scores={model: line.scores[model] for model in complete}) for line in lines]
    metric, scores = _scores(lines, in_tie_order(grid, complete))
    cells, notes = [grid[line.benchmark, line.k] for line in lines], list(dict.fromkeys(unranked))
    if lacking := [model for model in models if model not in complete]:
        notes.append(f"Not ranked, for want of a result on the same instances in every cell: {listing(lacking)}.")
    recent = lru_cache(2 * len(cells) + 1)(load)  # keeps the leader's

    def against(leader: str) -> tuple[dict[str, Test], dict[str, Cell]]:
        tests = {model: _overall(leader, model, cells, recent) for model in scores if model != leader}
        judged = judge(list(tests.values()), Thresholds(0, alpha), 1 / max(len(tests), 1))
        return tests, dict(zip(tests, judged, strict=True))

    tests, judged = against(leader := next(iter(scores)))
    if better := [model for model, cell in judged.items() if cell.improved]:
        notes.append(f"{leader} ranks first, but loses the test, which takes likelihoods where scores are near zero.")
        _, judged = against(leader := min(better, key=lambda model: _p_better(tests[model])))
    return Best(
        leader,
        tuple(model for model, cell in judged.items() if cell.verdict != "regressed"),
        (Standing(leader, scores[leader], None), *(Standing(m, scores[m], cell.p) for m, cell in judged.items())),
        metric,
        tuple((line.benchmark, line.k) for line in lines),
        tuple(notes),
    )
