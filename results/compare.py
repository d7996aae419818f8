"""The regression verdict: a paired test in each cell, Holm-corrected over all of them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from evalq.errors import InputError
from evalq.results.sample import Sample
from evalq.results.scores import Result
from evalq.results.statistics import Difference, difference, exp, holm
from evalq.tasks.metrics import METRICS

Verdict = Literal["regressed", "missing", "inconclusive", "passed"]
Pair = tuple[Result, Result | None]

_WORST_FIRST: tuple[Verdict, ...] = ("regressed", "missing", "inconclusive", "passed")
_FLOORS = {"share": 0.02, "bleu": 1.0}  # below these a drop cannot show
_FALLBACK = "gold_token_perplexity"


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=_WORST_FIRST.index)


@dataclass(frozen=True)
class Gate:
    max_drop: float = 1.0
    """In points of accuracy or BLEU, or percent of perplexity."""
    alpha: float = 0.05

    def __post_init__(self) -> None:
        if not 0 <= self.max_drop < float("inf"):
            raise InputError("--max-drop is 0 or more: points of accuracy or BLEU, or percent of perplexity.")
        if not 0 < self.alpha < 0.5:
            raise InputError("--alpha lies between 0 and 0.5, as in --alpha 0.05.")


@dataclass(frozen=True)
class Cell:
    benchmark: str
    k: int
    metric: str
    verdict: Verdict
    base: float | None = None
    new: float | None = None
    delta: float | None = None
    interval: tuple[float, float] | None = None
    """95%, of `delta`."""
    p: float | None = None
    """That NEW is no worse, after Holm's correction."""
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


@dataclass(frozen=True)
class Comparison:
    base: str
    new: str
    cells: tuple[Cell, ...]
    gate: Gate = Gate()
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        return worst([cell.verdict for cell in self.cells] or ["missing"])

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}


def _drop(metric: str, base: float, delta: float) -> float:
    """A change on the scale of `statistics.score`, as a drop in the unit of `max_drop`."""
    match METRICS[metric].kind:
        case "perplexity":
            return 100 * (exp(delta) - 1)
        case "loss":
            return 100 * delta / base
        case "share":
            return -100 * delta
    return -delta


def judge(tests: Sequence[tuple[Cell, Difference]], gate: Gate) -> list[Cell]:
    """Fill in the cells from their differences."""
    worse, better = [], []
    for cell, found in tests:
        sides = (found.p_lower, found.p_higher) if found.spread.clustered else (1.0, 1.0)
        rising_is_worse = _drop(cell.metric, 1, 1) > 0
        worse.append(sides[rising_is_worse])
        better.append(sides[not rising_is_worse])
    corrected = zip(tests, holm(worse), holm(better), strict=True)
    return [_judged(*test, p, p_better <= gate.alpha, gate, len(tests)) for test, p, p_better in corrected]


def _judged(cell: Cell, found: Difference, p: float, improved: bool, gate: Gate, cells: int) -> Cell:
    def drop(delta: float) -> float:
        return _drop(cell.metric, found.base, delta)

    def shown(value: float) -> float:
        return exp(value) if METRICS[cell.metric].kind == "perplexity" else value

    verdict, notes, base = cell.verdict, cell.notes, shown(found.base)
    low, high = (shown(found.base + end) - base for end in found.interval)
    if METRICS[cell.metric].kind == "share":
        low, high = max(low, -1.0), min(high, 1.0)
    detectable = found.detectable(gate.alpha / cells)
    if verdict == "inconclusive" and not found.spread.clustered:
        notes += ("too small to test: all its instances share one draw of demonstrations",)
    elif p <= gate.alpha and drop(found.new - found.base) > gate.max_drop:
        verdict = "regressed"
    elif max(map(drop, found.interval)) < gate.max_drop:
        verdict = "passed"
    return replace(
        cell,
        verdict=verdict,
        base=base,
        new=shown(found.new),
        delta=shown(found.new) - base,
        interval=(low, high),
        p=p,
        drop=drop(found.new - found.base) + 0.0,
        detectable=max(drop(detectable), drop(-detectable), gate.max_drop) if found.spread.clustered else None,
        improved=improved,
        notes=notes,
    )


def _unpaired(base: Result, new: Result) -> str:
    ours, theirs = vars(base.run.conditions), vars(new.run.conditions)
    differing = [f"{name} {ours[name]} against {theirs[name]}" for name in ours if ours[name] != theirs[name]]
    return "cannot be paired: " + (", ".join(differing).replace("None", "none") or "the data or the prompts differ")


def _pair(base: Result, new: Result | None, load: Callable[[str], Sample]) -> tuple[Cell, Difference | None]:
    run, metric, headline = base.run, base.summary.metric, base.summary.headline
    cell = Cell(run.benchmark, run.k, metric, "missing", headline.value if headline else None)
    cell = replace(cell, n=base.summary.n, conditions=str(run.conditions), base_model=run.model, base_key=run.key)
    if new is None:
        return replace(cell, notes=("NEW has no result",)), None
    cell = replace(cell, new_key=new.run.key)
    if new.run.data != run.data:
        return replace(cell, notes=(_unpaired(base, new),)), None
    before, after = load(run.key), load(new.run.key)
    if before.prompts != after.prompts:
        cause = "the prompts differ, as the models' windows or tokenizers fit other demonstrations or tables"
        return replace(cell, notes=(f"cannot be paired: {cause}",)), None
    if headline is None:
        return replace(cell, verdict="passed", notes=("neither has a score: no table fits the window",)), None

    notes = [note for note in run.notes if note.startswith("partial")]
    if new.run.dtype != run.dtype:
        notes.append(f"the dtype differs: {run.dtype} against {new.run.dtype}")
    if headline.value < _FLOORS.get(METRICS[metric].kind, -np.inf) and _FALLBACK in base.summary.scores:
        notes.append(f"BASE's {metric} is too low to fall, so the gold answer's perplexity per token decides")
        metric = _FALLBACK
    same = all(np.array_equal(column, after.columns.get(name, ())) for name, column in before.columns.items())
    cell = replace(cell, metric=metric, verdict="passed" if same else "inconclusive", notes=tuple(notes))
    return cell, difference(METRICS[metric], before, after)


def compare(pairs: Sequence[Pair], load: Callable[[str], Sample], gate: Gate) -> tuple[Cell, ...]:
    """One cell for each pair. `load` gives a job's statistics by its key."""
    paired = [_pair(base, new, load) for base, new in pairs]
    judged = iter(judge([(cell, found) for cell, found in paired if found], gate))
    return tuple(next(judged) if found else cell for cell, found in paired)
