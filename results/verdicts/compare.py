"""The regression verdict: a paired test in each cell, Holm-corrected over all of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import compress
from typing import Any, Literal

import numpy as np

from evalq.errors import InputError
from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import NO_DTYPE, Result, Run
from evalq.results.statistics.jackknife import Difference, difference, exp, holm, score
from evalq.tasks.metrics import METRICS

Verdict = Literal["regressed", "missing", "inconclusive", "passed"]
Looks = Literal["better", "worse"]
Pair = tuple[Result, Result | None]

_WORST_FIRST: tuple[Verdict, ...] = ("regressed", "missing", "inconclusive", "passed")
_FLOORS = {"share": 0.02, "bleu": 1.0}  # below these a drop cannot show
_PER_BYTE, _PER_TOKEN = "gold_bits_per_byte", "gold_token_perplexity"  # results of format 1 hold no bytes


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=_WORST_FIRST.index)


@dataclass(frozen=True)
class Thresholds:
    max_drop: float = 1.0
    """In points of accuracy or BLEU, or percent of perplexity."""
    alpha: float = 0.05
    detect: float | None = None
    """Of a sequential comparison: a cell passes once a drop of this size is ruled out."""

    def __post_init__(self) -> None:
        if not 0 <= self.max_drop < float("inf"):
            raise InputError("--max-drop is 0 or more: points of accuracy or BLEU, or percent of perplexity.")
        if not 0 < self.alpha < 0.5:
            raise InputError("--alpha lies between 0 and 0.5, as in --alpha 0.05.")
        if self.detect is not None and not 0 < self.detect < math.inf:
            raise InputError("--detect is over 0: points of accuracy or BLEU, or percent of perplexity.")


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
    looks: Looks | None = None
    """In a cell that is too small to test, how NEW looks on its one draw of demonstrations."""
    available: int | None = None
    """Of a sequential comparison: the instances that it could have used."""
    stopped_early: bool = False
    """It used fewer. Scores and interval are then those of the look that decided, and lean towards its verdict."""
    noise: float | None = None
    """The SD between neighbouring checkpoints that the test allowed for, in the unit of `max_drop`."""

    @property
    def unit(self) -> str:
        """Of `drop` and `detectable`, as it follows a number."""
        kind = METRICS[self.metric].kind
        relative = kind in ("perplexity", "loss") or (kind == "score" and not 0 <= (self.base or 0) <= 1)
        return "%" if relative else " points"


@dataclass(frozen=True)
class Comparison:
    base: str
    new: str
    cells: tuple[Cell, ...]
    gate: Thresholds = Thresholds()
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        return worst([cell.verdict for cell in self.cells] or ["missing"])

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.verdict, **asdict(self)}


Test = tuple[Cell, Difference]


def drop_of(metric: str, base: float, delta: float) -> float:
    """A change on the scale of `statistics.score`, as a drop in the unit of `max_drop`."""
    match METRICS[metric].kind:
        case "perplexity":
            return 100 * (exp(delta) - 1)
        case "loss":
            return 100 * delta / base if base else delta  # only a TER is ever 0, and it is in percent itself
        case "share":
            return -100 * delta
        case "score":
            return -100 * delta / (1 if 0 <= base <= 1 else abs(base))
    return -delta


def worse_and_better(metric: str, found: Difference) -> tuple[float, float]:
    """The one-sided p-values for a drop and for a gain."""
    return (found.p_higher, found.p_lower) if drop_of(metric, 1, 1) > 0 else (found.p_lower, found.p_higher)


def judge(tests: Sequence[Test], gate: Thresholds) -> list[Cell]:
    """Fill in the cells from their differences, with Holm's correction over all of them."""
    sides = [worse_and_better(cell.metric, found) if found.spread.clustered else (1.0, 1.0) for cell, found in tests]
    corrected = zip(tests, holm([worse for worse, _ in sides]), holm([better for _, better in sides]), strict=True)
    cells = []
    for (cell, found), p, p_better in corrected:
        ruled_out = max(drop_of(cell.metric, found.base, end) for end in found.interval) < gate.max_drop
        judged = decide(cell, found, gate, p, ruled_out=ruled_out, level=gate.alpha / len(tests))
        cells.append(replace(judged, improved=p_better <= gate.alpha))
    return cells


def decide(cell: Cell, found: Difference, gate: Thresholds, p: float, *, ruled_out: bool, level: float) -> Cell:
    """The cell with its numbers and its verdict. `p` is corrected, and `level` is what it took before that."""
    drop = partial(drop_of, cell.metric, found.base)
    cell = replace(_with_scores(cell, found), p=p, drop=_finite(drop(found.change) + 0.0))
    if not found.spread.clustered:
        return _untested(cell, found, gate) if cell.verdict == "inconclusive" else cell
    detectable = found.detectable(level)
    cell = replace(cell, detectable=_finite(max(drop(detectable), drop(-detectable), gate.max_drop)))
    if p <= gate.alpha and drop(found.change) > gate.max_drop:
        return replace(cell, verdict="regressed")
    return replace(cell, verdict="passed") if ruled_out else cell


def _finite(value: float) -> float | None:
    """JSON has no infinity."""
    return value if math.isfinite(value) else None


def _with_scores(cell: Cell, found: Difference) -> Cell:
    kind = METRICS[cell.metric].kind
    shown = exp if kind == "perplexity" else float
    base, new = shown(found.base), shown(found.new)
    low, high = (shown(found.base + end) - base for end in found.interval)
    if kind == "share":
        low, high = max(low, -1.0), min(high, 1.0)
    if all(map(math.isfinite, (new, low, high))):
        return replace(cell, base=base, new=new, delta=new - base, interval=(low, high))
    note = f"too large for a number: BASE has e^{found.base:,.1f}, and NEW e^{found.new:,.1f}"
    return replace(cell, base=_finite(base), new=_finite(new), notes=(*cell.notes, note))


def _untested(cell: Cell, found: Difference, gate: Thresholds) -> Cell:
    """A cell of one block. Its instances can show a difference, but not whether other demonstrations would."""
    worse, better = worse_and_better(cell.metric, found)
    why = "too small to test: all its instances share one draw of demonstrations"
    if min(worse, better) > gate.alpha / 2:
        return replace(cell, notes=(*cell.notes, why))
    looks: Looks = "better" if better < worse else "worse"
    note = f"NEW looks {looks}, but the cell is {why}; a larger --limit would test it"
    return replace(cell, verdict="passed" if better < worse else cell.verdict, looks=looks, notes=(*cell.notes, note))


def _other_conditions(base: Run, new: Run) -> str:
    ours, theirs = vars(base.conditions), vars(new.conditions)
    differing = [f"{name} {ours[name]} against {theirs[name]}" for name in ours if ours[name] != theirs[name]]
    return ", ".join(differing).replace("None", "none") or "the data or the prompts differ"


def difference_in(metric: str, before: InstanceStats, after: InstanceStats) -> Difference:
    """Both sides are divided by one length of the gold answer, so a tokenizer or a terminator cannot tip the scale."""
    if metric in (_PER_BYTE, _PER_TOKEN):
        unit = METRICS[metric].needs[1]
        length = {unit: (before if unit in before.columns else after).columns[unit]}
        before, after = (replace(side, columns={**side.columns, **length}) for side in (before, after))
    return difference(METRICS[metric], before, after)


def _deciding_metric(headline: str, before: InstanceStats, after: InstanceStats) -> tuple[str, list[str]]:
    """The headline, or the gold answer's likelihood where the headline is too low to show a drop. Also the reason."""
    metric = METRICS[headline]
    likelihood = _PER_BYTE if "gold_bytes" in {*before.columns, *after.columns} else _PER_TOKEN
    if "gold_logprob" not in before.columns or "gold_logprob" not in after.columns:
        return headline, []
    if headline == _PER_TOKEN:
        return likelihood, []
    floor, base = _FLOORS.get(metric.kind, -math.inf), score(metric, before)
    if base < floor and score(metric, after) < base + floor:
        return likelihood, [f"BASE's {headline} is too low to fall, so the likelihood of the gold answer decides"]
    return headline, []


def _on_rows_of(other: InstanceStats, sample: InstanceStats) -> InstanceStats:
    """The part of `sample` that `other` has too. A baseline also scores tables that a language model leaves out."""
    kept = np.isin(sample.ids, other.ids)
    ids, shots = list(compress(sample.ids, kept)), list(compress(sample.shots, kept))
    return replace(sample.where(kept), ids=ids, shots=shots)


def pair(base: Result, new: Result | None, load: Callable[[str], InstanceStats]) -> tuple[Cell, Difference | None]:
    """The cell before its test, with the difference to test if the two had the same instances and demonstrations."""
    run, headline = base.run, base.summary.headline
    cell = Cell(run.benchmark, run.k, base.summary.metric, "missing", headline.value if headline else None)
    cell = replace(cell, n=base.summary.n, conditions=str(run.conditions), base_model=run.model, base_key=run.key)
    if new is None:
        return replace(cell, notes=("NEW has no result",)), None
    cell = replace(cell, new_key=new.run.key)
    if not run.pairs_with(new.run):
        return replace(cell, notes=(f"cannot be paired: {_other_conditions(run, new.run)}",)), None
    before, after = load(run.key), load(new.run.key)
    for result, sample in ((base, before), (new, after)):
        if result.run.imported and not set(METRICS[result.summary.metric].needs) <= sample.columns.keys():
            why_not = f"{result.run.model} was imported without samples that add up to its score"
            return replace(cell, notes=(f"cannot be paired: {why_not}",)), None
    notes = [note for note in run.notes if note.startswith("partial")]
    against_baseline, n = "baseline" in (run.backend, new.run.backend), min(len(before), len(after))
    if against_baseline and n and len(before) != len(after):
        before, after, cell = _on_rows_of(after, before), _on_rows_of(before, after), replace(cell, n=n)
        notes.append("compared on the tables that fit the language model's context length")
    if (before.ids, before.shots) != (after.ids, after.shots):
        cause = "the models' context lengths or tokenizers fit other demonstrations or tables"
        return replace(cell, notes=(f"cannot be paired: {cause}; give both a --k and a --max-length that fit",)), None
    if new.summary.metric != cell.metric:  # a user's scorer names its headline only when it runs
        return replace(cell, notes=(f"cannot be paired: NEW's headline is {new.summary.metric}",)), None
    if not len(before):
        return replace(cell, verdict="passed", notes=("neither has a score: no table fits the context length",)), None

    metric, why = _deciding_metric(cell.metric, before, after)
    if new.run.data != run.data:
        notes.append(f"the prompts differ: {_other_conditions(run, new.run)}")
    if new.run.backend != run.backend and not against_baseline:
        notes.append(f"the back end differs: {run.backend} against {new.run.backend}")
    if new.run.dtype != run.dtype and NO_DTYPE not in (run.dtype, new.run.dtype):
        notes.append(f"the dtype differs: {run.dtype} against {new.run.dtype}")
    shared = before.columns.keys() & after.columns.keys()
    same = all(np.array_equal(before.columns[name], after.columns[name]) for name in shared)
    cell = replace(cell, metric=metric, verdict="passed" if same else "inconclusive", notes=(*notes, *why))
    return cell, difference_in(metric, before, after)


def compare(pairs: Sequence[Pair], load: Callable[[str], InstanceStats], gate: Thresholds) -> tuple[Cell, ...]:
    """One cell for each pair. `load` gives a job's statistics by its key."""
    paired = [pair(base, new, load) for base, new in pairs]
    judged = iter(judge([(cell, found) for cell, found in paired if found], gate))
    return tuple(next(judged) if found else cell for cell, found in paired)
