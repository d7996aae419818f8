"""A comparison as people read it: its table, and the instances that flipped."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from heapq import nlargest, nsmallest

from evalq.results.display import LOWER, Sheet, cells_named, counted, label, number
from evalq.results.verdicts.compare import Cell, Comparison
from evalq.results.verdicts.recipes import RecipeCell, RecipeComparison
from evalq.results.verdicts.sequential import RULING_OUT
from evalq.tasks.metrics import METRICS
from evalq.tasks.records import Instance

FLIPS_SHOWN = 50
"""Of each direction, in each cell."""
_PROMPT_END = 500


def change(cell: Cell) -> str:
    """A difference, or for a perplexity a ratio."""
    if cell.interval is None or cell.delta is None:
        return "–"
    if METRICS[cell.metric].kind == "perplexity" and cell.base and cell.new:
        ratio = cell.new / cell.base
        # An end that is far below BASE has lost its digits, but on the log scale it mirrors the other.
        high = 1 + cell.interval[1] / cell.base
        return f"×{ratio:.4g}" + (f" [{ratio * (ratio / high):.4g}, {high:.4g}]" if high > 1e-9 else "")
    delta, low, high_end = (number(cell.metric, value, signed=True) for value in (cell.delta, *cell.interval))
    return f"{delta} [{low}, {high_end}]"


def _is_first(cell: Cell) -> bool:
    return cell.verdict == "passed" and cell.base is None and cell.base_key is None and cell.p is None


def verdict_in_words(comparison: Comparison) -> str:
    return "baseline" if comparison.cells and all(map(_is_first, comparison.cells)) else comparison.verdict


def _verdict(cell: Cell) -> str:
    if _is_first(cell):
        return "baseline"
    if cell.looks:
        return f"{cell.verdict} (looks {cell.looks}, untested)"
    if cell.verdict == "inconclusive" and cell.detectable:
        return f"inconclusive (could detect {cell.detectable:.3g}{cell.unit})"
    return "passed (better)" if cell.improved else cell.verdict


def _p(cell: Cell) -> str:
    """It tests for a drop, so it says nothing where there is none."""
    return "–" if cell.p is None or (cell.drop is not None and cell.drop <= 0) else f"{cell.p:.2g}"


def _seed_sds(cell: Cell) -> str:
    sds = (cell.base_seed_sd, cell.new_seed_sd) if isinstance(cell, RecipeCell) and cell.p is not None else ()
    return ", ".join("–" if sd is None else f"{sd:.2f}" for sd in sds) + cell.unit if sds else "–"


def _answer(comparison: Comparison) -> str:
    cells, new, base = comparison.cells, f"NEW ({comparison.new})", f"BASE ({comparison.base})"

    def those(verdict: str) -> list[Cell]:
        return [cell for cell in cells if cell.verdict == verdict]

    def among(some: list[Cell], largest: Callable[..., Cell]) -> str:
        cell = largest(some, key=lambda cell: math.inf if cell.drop is None else cell.drop)
        scores = f"{cell.metric} {number(cell.metric, cell.base)} → {number(cell.metric, cell.new)}"
        where = f"{cell.benchmark} k={cell.k}" + (f" ({scores})" if cell.interval else "")
        return (
            f"on {where}"
            if len(cells) == 1
            else f"in {len(some)} of {len(cells)} cells, {'most ' * (len(some) > 1)}on {where}"
        )

    if verdict_in_words(comparison) == "baseline":
        return f"{comparison.new} is the first checkpoint. It was compared with nothing, and is the baseline."
    if len(those("missing")) == len(cells):
        return f"{new} could not be compared with {base}. The notes say why."
    better = [cell for cell in cells if cell.improved]
    if those("regressed"):
        words = f"{new} is worse than {base} {among(those('regressed'), max)}."
        words += f" It is better in {len(better)}." if better else ""
    elif better:
        words = f"{new} is better than {base} {among(better, min)}. No cell regressed."
    else:
        words = f"{new} did not regress against {base}, and is not shown to be better."
    if unsure := those("inconclusive"):
        words += f" In {counted(len(unsure), 'cell')} a drop cannot be ruled out."
    return words + (f" {counted(len(those('missing')), 'cell')} could not be compared." if those("missing") else "")


def sheet(comparison: Comparison) -> Sheet:
    cells, gate = comparison.cells, comparison.gate
    rows = [
        [
            cell.benchmark, str(cell.k), _verdict(cell), label(cell.metric), number(cell.metric, cell.base),
            number(cell.metric, cell.new), change(cell), _p(cell),
            f"{cell.n:,}" + (f" of {cell.available:,} (stopped early)" if cell.stopped_early else ""),
        ]
        for cell in cells
    ]  # fmt: skip
    about: dict[str, list[tuple[str, int]]] = defaultdict(list)
    several_bases = len({cell.base_model for cell in cells} - {""}) > 1
    for cell in cells:
        baseline = f"BASE is {cell.base_model}" if several_bases and cell.base_model else ""
        for note in filter(None, [cell.conditions, baseline, *cell.notes]):
            about[note].append((cell.benchmark, cell.k))
    every = [(cell.benchmark, cell.k) for cell in cells]
    notes = [f"{'all cells' if some == every else cells_named(some, every)}: {note}" for note, some in about.items()]
    rule = (
        f"A cell regresses if it gets worse by over {gate.max_drop:g} (points; percent where {LOWER} marks that lower "
        f"is better) with p at most {gate.alpha:g}. p tests for a drop, and is corrected for the number of cells."
    )
    if gate.detect:
        rule = (
            f"{rule[:-1]} and of looks. A cell passes once a drop of {max(gate.detect, gate.max_drop):g} is ruled out "
            f"(one-sided, at {1 - RULING_OUT:.2%}). After an early stop, its numbers lean towards its verdict."
        )
    header = ["benchmark", "k", "verdict", "metric", "BASE", "NEW", "change [95%]", "p", "n"]
    if isinstance(comparison, RecipeComparison):
        for row, text in zip([header, *rows], ["seed SD of BASE, NEW", *map(_seed_sds, cells)], strict=True):
            row.insert(-2, text)
    verdict = verdict_in_words(comparison)
    title = f"{comparison.new}{'' if verdict == 'baseline' else f' against {comparison.base}'}: {verdict}"
    notes = [*comparison.notes, *notes, *([rule] if any(cell.p is not None for cell in cells) else [])]
    return Sheet(title, header, rows, notes, answer=_answer(comparison))


def rows(comparison: Comparison) -> list[dict[str, object]]:
    listed = []
    for cell in comparison.cells:
        row = dict(vars(cell))
        low, high = row.pop("interval") or (None, None)
        listed.append(row | {"low": low, "high": high, "notes": "; ".join(cell.notes)})
    return listed


@dataclass(frozen=True)
class Flips:
    cell: str
    lost: int
    gained: int
    shown: list[dict[str, str]]


def flips(cell: Cell, base: Iterable[Instance], new: Iterable[Instance]) -> Flips:
    """The instances that lost and gained most on the metric that decides the cell."""
    by_likelihood = "logprob" in METRICS[cell.metric].needs or cell.metric == "gold_logprob"

    def merit(instance: Instance) -> float:
        if by_likelihood:
            return instance.logprob or 0
        if cell.metric in instance.scores:
            return instance.scores[cell.metric]
        return instance.scores.get("sacrebleu", 0) if instance.correct is None else instance.correct

    def output(instance: Instance) -> str:
        likelihood = f"(log-probability {instance.logprob or 0:.2f})" if by_likelihood else None
        return "\n".join(filter(None, [instance.output, likelihood]))

    moved = []
    for before, after in zip(base, new, strict=True):
        if abs(gain := merit(after) - merit(before)) > 1e-3:
            prompt = ("…" if len(before.prompt) > _PROMPT_END else "") + before.prompt[-_PROMPT_END:]
            row = {"id": before.id, "prompt": prompt, "gold": before.gold, "base": output(before), "new": output(after)}
            moved.append((gain, row | {"change": "gained" if gain > 0 else "lost"}))
    lost, gained = [pair for pair in moved if pair[0] < 0], [pair for pair in moved if pair[0] > 0]
    picked = nsmallest(FLIPS_SHOWN, lost, lambda pair: pair[0]) + nlargest(FLIPS_SHOWN, gained, lambda pair: pair[0])
    return Flips(f"{cell.benchmark} k={cell.k}", len(lost), len(gained), [row for _, row in picked])
