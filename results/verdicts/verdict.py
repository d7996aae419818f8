"""The one function that gives verdicts, `judge`, and what it takes and gives.

`compare` calls it once, with Holm's correction. `gate`, `watch`, `best` and `bisect` call it with a share of alpha.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Literal

from evalq.errors import InputError
from evalq.results.statistics.jackknife import Difference, exp, holm
from evalq.tasks.metrics import METRICS, Kind, Metric

Verdict = Literal["regressed", "missing", "inconclusive", "passed"]
_WORST_FIRST: tuple[Verdict, ...] = ("regressed", "missing", "inconclusive", "passed")
RULING_OUT = 0.0375
"""At any one analysis of a sequential comparison, the accepted chance that a drop of `detect` passes."""


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=_WORST_FIRST.index)


@dataclass(frozen=True)
class Rule:
    """What differs for one task. Its drop is in the unit of `Thresholds.max_drop`."""

    max_drop: float | None = None
    floor: float | None = None
    """The worst headline score that is accepted, as a report prints it."""
    blocking: bool = True
    """False for a task whose verdict is shown, and leaves the exit code alone."""


@dataclass(frozen=True)
class Thresholds:
    """What counts as a regression."""

    max_drop: float = 1.0
    """In points of accuracy or BLEU, or percent of perplexity."""
    alpha: float = 0.05
    detect: float | None = None
    """Of a sequential comparison: a cell passes once a drop of this size is ruled out."""
    tasks: dict[str, Rule] = field(default_factory=dict)
    """By benchmark."""
    strict: bool = False
    """An inconclusive cell fails the command, as a missing one does."""

    def __post_init__(self) -> None:
        if not 0 <= self.max_drop < float("inf"):
            raise InputError("--max-drop is 0 or more: points of accuracy or BLEU, or percent of perplexity.")
        if not 0 < self.alpha < 0.5:
            raise InputError("--alpha lies between 0 and 0.5, as in --alpha 0.05.")
        if self.detect is not None and not 0 < self.detect < math.inf:
            raise InputError("--detect is over 0: points of accuracy or BLEU, or percent of perplexity.")

    def rule(self, benchmark: str) -> Rule:
        return self.tasks.get(benchmark, Rule())

    def tolerated(self, benchmark: str) -> float:
        own = self.rule(benchmark).max_drop
        return self.max_drop if own is None else own

    def to_rule_out(self, benchmark: str) -> float:
        return max(self.tolerated(benchmark), self.detect or 0)


@dataclass(frozen=True)
class PartChange:
    """How one part of a cell, such as a subject or a table, has changed."""

    part: str
    n: int
    base: float
    new: float
    drop: float
    p: float
    """That NEW is no worse here, after Holm's correction over the cell's parts."""
    lost: int
    """The instances that got worse."""
    gained: int


@dataclass(frozen=True)
class Cell:
    """The verdict on one benchmark at one k."""

    benchmark: str
    k: int
    metric: str
    verdict: Verdict
    base: float | None = None
    new: float | None = None
    delta: float | None = None
    interval: tuple[float, float] | None = None
    """Of `delta`, at 95%. Where that would hold 0 though the one-sided test rejects it, a note gives a lower level."""
    p: float | None = None
    """That NEW is no worse, after the correction for the number of tests."""
    drop: float | None = None
    """How much worse NEW is, in the unit of `max_drop`. A gain is negative."""
    detectable: float | None = None
    """The drop that would be found four times in five."""
    improved: bool = False
    n: int = 0
    conditions: str = ""
    base_model: str = ""
    base_key: str | None = None
    new_key: str | None = None
    notes: tuple[str, ...] = ()
    available: int | None = None
    """Of a sequential comparison: the instances that it could have used."""
    stopped_early: bool = False
    """It used fewer. Scores and interval are then those of the analysis that decided, and lean towards its verdict."""
    noise: float | None = None
    """The SD between neighbouring checkpoints that the test allowed for, in the unit of `max_drop`."""
    needed: int | None = None
    """Of an inconclusive cell: about how many instances would decide it, if the change stayed as it is."""
    kind: Kind | None = None
    """That of its metric. None, as for the next field, leaves it to the metric's name."""
    higher_is_better: bool | None = None
    parts: tuple[PartChange, ...] = ()
    """The largest loss first."""
    lost: int = 0
    """The instances that got worse."""
    lost_to: dict[str, int] = field(default_factory=dict)
    """Those of them whose output is no wrong answer, by `records.Cause`."""
    blocking: bool = True

    @property
    def measure(self) -> Metric:
        named = METRICS[self.metric]
        higher = named.higher_is_better if self.higher_is_better is None else self.higher_is_better
        return replace(named, kind=self.kind or named.kind, higher_is_better=higher)

    @property
    def unit(self) -> str:
        """Of `drop` and `detectable`, as it follows a number."""
        kind = self.measure.kind
        relative = kind in ("perplexity", "loss") or (kind == "score" and not 0 <= (self.base or 0) <= 1)
        return "%" if relative else " points"

    def noting(self, *notes: str) -> "Cell":
        return replace(self, notes=(*self.notes, *notes))


@dataclass(frozen=True)
class Comparison:
    """The verdicts on all cells of two models."""

    base: str
    new: str
    cells: tuple[Cell, ...]
    gate: Thresholds = field(default_factory=Thresholds)
    notes: tuple[str, ...] = ()
    as_html: ClassVar[Callable[["Comparison"], str] | None] = None
    """Gives its page for a notebook. The API sets it, since the page's instances come from the ledger."""

    def _repr_html_(self) -> str | None:
        return Comparison.as_html(self) if Comparison.as_html else None

    @property
    def verdict(self) -> Verdict:
        """The worst of its cells. One that only warns cannot make it worse than inconclusive."""
        counted = (cell.verdict if cell.blocking or cell.verdict == "passed" else "inconclusive" for cell in self.cells)
        return worst([*counted] or ["missing"])

    @property
    def is_open(self) -> bool:
        """Whether a cell that counts could not be tested, or under `strict` could not be decided."""
        failing = ("missing", "inconclusive") if self.gate.strict else ("missing",)
        return not self.cells or any(cell.blocking and cell.verdict in failing for cell in self.cells)

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}


@dataclass(frozen=True)
class Test:
    """A cell before its verdict. Without a difference it cannot be tested, and keeps the verdict that it has."""

    __test__ = False

    cell: Cell
    found: Difference | None = None
    """With the noise between checkpoints, if any is allowed for."""
    sampled: Difference | None = None
    """The same without that noise, which is what more instances would narrow."""
    headline: tuple[Metric, float] | None = None
    """NEW's score as it is shown, to hold against a floor."""
    unblocked: Difference | None = None
    """On the instances that a server blocked for neither model, if it blocked any."""


def drop_of(metric: Metric, base: float, delta: float) -> float:
    """A change on the scale of `jackknife.score`, as a drop in the unit of `max_drop`."""
    loss = delta if metric.higher_is_better is False else -delta
    match metric.kind:
        case "perplexity":
            return 100 * (exp(loss) - 1)
        case "loss":
            return 100 * loss / base if base else loss  # only a TER is ever 0, and it is in percent itself
        case "share":
            return 100 * loss
        case "score":
            return 100 * loss / (1 if 0 <= base <= 1 else abs(base))
    return loss


def worse_and_better(metric: Metric, found: Difference) -> tuple[float, float]:
    """The one-sided p-values for a drop and for a gain."""
    return (found.p_higher, found.p_lower) if metric.higher_is_better is False else (found.p_lower, found.p_higher)


def judge(tests: Sequence[Test], thresholds: Thresholds, share: float | None = None) -> list[Cell]:
    """The verdict on each cell. Each test spends `share` of alpha, or by default all share it by Holm's method."""
    sides = [worse_and_better(test.cell.measure, test.found) for test in tests if test.found]

    def corrected(side: int) -> Iterator[float]:
        ps = [each[side] for each in sides]
        return iter(holm(ps) if share is None else [min(p / share, 1.0) for p in ps])

    worse, better, level = corrected(0), corrected(1), thresholds.alpha * (share or 1 / max(len(sides), 1))
    cells = (_tested(test, thresholds, next(worse), next(better), level) if test.found else test.cell for test in tests)
    return [_under_rule(cell, test, thresholds.rule(cell.benchmark)) for cell, test in zip(cells, tests, strict=True)]


def _tested(test: Test, thresholds: Thresholds, p: float, p_better: float, level: float) -> Cell:
    assert test.found
    found, metric, tolerated = test.found, test.cell.measure, thresholds.tolerated(test.cell.benchmark)
    drop = partial(drop_of, metric, found.base)
    detectable = found.detectable(level)
    cell = replace(
        _with_interval_of_test(test.cell, found, min(p, p_better) <= thresholds.alpha),
        p=p,
        drop=_finite(drop(found.change) + 0.0),
        detectable=_finite(max(drop(detectable), drop(-detectable), tolerated)),
        improved=p_better <= thresholds.alpha,
        verdict=_verdict(test, thresholds, p <= thresholds.alpha),
    )
    if test.unblocked:
        significant = worse_and_better(metric, test.unblocked)[0] <= level or p <= thresholds.alpha
        without = _verdict(Test(test.cell, test.unblocked), thresholds, significant)
        if without != cell.verdict and "regressed" in (without, cell.verdict):
            note = f"it is {cell.verdict} with the instances that a server blocked, and {without} without them"
            return replace(cell.noting(note), verdict="missing", improved=False)
    return replace(cell, needed=_needed(test, thresholds, level)) if cell.verdict == "inconclusive" else cell


def _verdict(test: Test, thresholds: Thresholds, significant: bool) -> Verdict:
    assert test.found
    found, name = test.found, test.cell.benchmark
    drop = partial(drop_of, test.cell.measure, found.base)
    if significant and drop(found.change) > thresholds.tolerated(name):
        return "regressed"
    likely = (test.sampled or found).interval(RULING_OUT) if thresholds.detect else found.interval()
    return "passed" if max(map(drop, likely)) < thresholds.to_rule_out(name) else test.cell.verdict


def _needed(test: Test, thresholds: Thresholds, level: float) -> int | None:
    """None where the noise between checkpoints alone leaves it open."""
    assert test.found
    found, name, cell = test.found, test.cell.benchmark, test.cell
    drop = partial(drop_of, cell.measure, found.base)
    seen, error = drop(found.change), abs(drop(found.spread.stderr))
    sampling = abs(drop((test.sampled or found).spread.stderr))
    many = replace(found.spread, freedom=1000)
    to_pass = (thresholds.to_rule_out(name) - seen) / many.margin()
    to_regress = seen / many.margin(level) if seen > thresholds.tolerated(name) else 0
    room = max(to_pass, to_regress, 0) ** 2 - (error**2 - sampling**2)
    if not (room > 0 and math.isfinite(size := max(cell.n * sampling**2 / room, cell.n * 1.5))):
        return None
    if cell.measure.kind == "share" and sampling * cell.n < 160:  # the error of the rule of three falls with n
        size = max(cell.n * sampling / math.sqrt(room), cell.n * 1.5)
    return int(float(f"{size * 1.05:.2g}"))


def _under_rule(cell: Cell, test: Test, rule: Rule) -> Cell:
    cell = replace(cell, blocking=rule.blocking)
    if rule.floor is None or test.headline is None:
        return cell
    metric, value = test.headline
    shown = 100 * value if metric.kind == "share" else value
    if shown <= rule.floor if metric.higher_is_better is False else shown >= rule.floor:
        return cell
    note = f"NEW's {metric.name} of {shown:.4g} is worse than the task's floor of {rule.floor:g}"
    return replace(cell.noting(note), verdict="regressed", improved=False)


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return value if math.isfinite(value) else None


def _with_interval_of_test(cell: Cell, found: Difference, significant: bool) -> Cell:
    """A one-sided test at 5% matches an interval of 90%. That one is shown where the usual one would contradict it."""
    (low, high), p = found.interval(), min(found.p_lower, found.p_higher)
    if not (significant and low <= 0 <= high):
        return _with_scores(cell, found)
    tail = math.floor(p * 20 + 1) / 20
    stderr = abs(found.change) / found.spread.margin(p) * found.spread.margin(tail) / found.spread.margin()
    narrower = replace(found, spread=replace(found.spread, stderr=stderr))
    return _with_scores(cell.noting(f"its interval is of {1 - 2 * tail:.0%}, to match the one-sided test"), narrower)


def _with_scores(cell: Cell, found: Difference) -> Cell:
    kind = cell.measure.kind
    shown = exp if kind == "perplexity" else float
    base, new = shown(found.base), shown(found.new)
    low, high = (shown(found.base + end) - base for end in found.interval())
    if kind == "share":
        low, high = max(low, -1.0), min(high, 1.0)
    if all(map(math.isfinite, (new, low, high))):
        return replace(cell, base=base, new=new, delta=new - base, interval=(low, high))
    note = f"too large for a number: BASE has e^{found.base:,.1f}, and NEW e^{found.new:,.1f}"
    return replace(cell.noting(note), base=_finite(base), new=_finite(new))
