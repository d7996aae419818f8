"""A comparison as people read it: its table, and the instances that flipped."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from heapq import nlargest, nsmallest
from itertools import zip_longest

from evalq.results.display import Sheet, cells_named, counted, label, number
from evalq.results.verdicts.recipes import RecipeCell, RecipeComparison
from evalq.results.verdicts.verdict import RULING_OUT, Cell, Comparison
from evalq.tasks.records import CAUSES, Instance

FLIPS_SHOWN = 500
"""Of each direction, in each cell."""
_PROMPT_END, _PARTS_SHOWN = 500, 3


def change(cell: Cell) -> str:
    """A difference, or for a perplexity a ratio."""
    if cell.interval is None or cell.delta is None:
        return "–"
    if cell.measure.kind == "perplexity" and cell.base and cell.new:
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
    if not cell.blocking and cell.verdict in ("regressed", "missing"):
        return f"{cell.verdict} (only warns)"
    if cell.verdict == "inconclusive" and cell.needed:
        return f"inconclusive (needs n ≈ {cell.needed:,})"
    return "passed (better)" if cell.improved else cell.verdict


def where_lost(cell: Cell, alpha: float) -> Iterator[str]:
    """Sentences on the parts that fell beyond noise, and on the kinds of loss."""
    fallen = [part for part in cell.parts if part.p <= max(alpha, 0.05) and part.drop > 0]
    named = [
        f"{part.part} ({number(cell.metric, part.base)} → {number(cell.metric, part.new)})"
        for part in fallen[:_PARTS_SHOWN]
    ]
    where = ", ".join(named) + (f" and {len(fallen) - len(named)} more parts" if fallen[len(named) :] else "")
    within = sum(part.lost for part in fallen)
    if fallen and within:
        yield f"{'all' if within == cell.lost else f'{within:,} of'} {cell.lost:,} losses are in {where}"
    elif fallen:
        yield f"it fell in {where}"
    elif cell.parts and cell.verdict == "regressed":
        yield f"the loss is spread over its {len(cell.parts)} parts, and none stands out"
    if cell.lost and (cell.lost_to or (cell.verdict == "regressed" and cell.measure.kind == "share")):
        kinds = {words: cell.lost_to[cause] for cause, words in CAUSES.items() if cause in cell.lost_to}
        kinds["wrong answer"] = cell.lost - sum(kinds.values())
        listed = sorted(((count, words) for words, count in kinds.items() if count), reverse=True)
        yield f"of {cell.lost:,} lost: " + "; ".join(f"{count:,} {words}" for count, words in listed)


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
    better, unsure = [cell for cell in cells if cell.improved], those("inconclusive")
    if those("regressed"):
        words = f"{new} is worse than {base} {among(those('regressed'), max)}."
        words += f" It is better in {len(better)}." if better else ""
    elif better:
        words = f"{new} is better than {base} {among(better, min)}."
        words += " It did not regress in any cell." if comparison.verdict == "passed" and len(cells) > 1 else ""
    elif comparison.verdict == "passed":
        words = f"{new} did not regress against {base}, and is not shown to be better."
    else:
        words = f"evalq cannot tell whether {new} is worse than {base}."
    if unsure:
        words += (
            f" In {counted(len(unsure), 'cell')} it cannot tell whether there is a drop"
            if better or those("regressed")
            else f" In {counted(len(unsure), 'cell')} a drop can be neither shown nor ruled out"
        )
        needed = max(cell.needed or 0 for cell in unsure)
        words += f": about {needed:,} instances{' a cell' * (len(unsure) > 1)} would tell." if needed else "."
    return words + (f" {counted(len(those('missing')), 'cell')} could not be compared." if those("missing") else "")


def sheet(comparison: Comparison) -> Sheet:
    cells, gate = comparison.cells, comparison.gate
    rows = [
        [
            cell.benchmark, str(cell.k), _verdict(cell), label(cell.measure), number(cell.metric, cell.base),
            number(cell.metric, cell.new), change(cell), _p(cell),
            f"{cell.n:,}" + (f" of {cell.available:,} (stopped early)" if cell.stopped_early else ""),
        ]
        for cell in cells
    ]  # fmt: skip
    about: dict[str, list[tuple[str, int]]] = defaultdict(list)
    several_bases = len({cell.base_model for cell in cells} - {""}) > 1
    for cell in cells:
        baseline = f"BASE is {cell.base_model}" if several_bases and cell.base_model else ""
        for note in filter(None, [*where_lost(cell, gate.alpha), cell.conditions, baseline, *cell.notes]):
            about[note].append((cell.benchmark, cell.k))
    every = [(cell.benchmark, cell.k) for cell in cells]
    notes = [f"{'all cells' if some == every else cells_named(some, every)}: {note}" for note, some in about.items()]
    rule = (
        f"A cell regresses if it gets worse by over {gate.max_drop:g} (points; percent of a perplexity or a loss) "
        f" with p at most {gate.alpha:g} "
        "in a test for a drop. p is corrected for the number of cells."
    )
    if gate.detect:
        rule = (
            f"{rule[:-1]} and of analyses. A cell passes once a drop of {max(gate.detect, gate.max_drop):g} is "
            f"ruled out (one-sided, at {1 - RULING_OUT:.2%}). An early stop tilts its numbers to its verdict."
        )
    header = ["benchmark", "k", "verdict", "metric", "BASE", "NEW", "change [95%]", "p", "n"]
    if isinstance(comparison, RecipeComparison):
        for row, text in zip([header, *rows], ["seed SD of BASE, NEW", *map(_seed_sds, cells)], strict=True):
            row.insert(-2, text)
    verdict = verdict_in_words(comparison)
    title = f"{comparison.new}{'' if verdict == 'baseline' else f' against {comparison.base}'}: {verdict}"
    notes = [*comparison.notes, *notes, *([rule] if any(cell.p is not None for cell in cells) else [])]
    parts = [_parts_sheet(cell) for cell in cells if cell.verdict == "regressed"]
    return Sheet(title, header, rows, notes, answer=_answer(comparison), more=parts)


def _parts_sheet(cell: Cell, most: int = 10) -> Sheet:
    rows = [
        [
            part.part,
            number(cell.metric, part.base),
            number(cell.metric, part.new),
            f"{part.p:.2g}" if part.drop > 0 else "–",
            f"{part.n:,}",
        ]
        for part in cell.parts[:most]
    ]
    some = f", {most} of {len(cell.parts)}" if len(cell.parts) > most else ""
    return Sheet(
        f"{cell.benchmark} k={cell.k} by part, the largest loss first{some}", ["part", "BASE", "NEW", "p", "n"], rows
    )


def rows(comparison: Comparison) -> list[dict[str, object]]:
    """One row for each cell, and after all of them one for each of their parts."""
    listed, parts = [], list[dict[str, object]]()
    for cell in comparison.cells:
        row = {name: value for name, value in vars(cell).items() if name not in ("interval", "parts", "lost_to")}
        low, high = cell.interval or (None, None)
        causes = {f"lost_to_{cause}": count for cause, count in cell.lost_to.items()}
        listed.append(row | {"low": low, "high": high, "notes": "; ".join(cell.notes), "part": ""} | causes)
        parts += [{"benchmark": cell.benchmark, "k": cell.k, "metric": cell.metric} | vars(each) for each in cell.parts]
    return listed + parts


@dataclass(frozen=True)
class Flips:
    cell: str
    lost: int
    gained: int
    shown: list[dict[str, str]]


def gain_of(cell: Cell, base: Instance, new: Instance) -> float:
    """How much better an instance has become, on the metric that decides its cell."""

    def merit(instance: Instance) -> float:
        if _by_likelihood(cell):
            return instance.logprob or 0
        if cell.metric in instance.scores:
            return instance.scores[cell.metric] * (-1 if cell.measure.higher_is_better is False else 1)
        return instance.scores.get("sacrebleu", 0) if instance.correct is None else instance.correct

    return gain if abs(gain := merit(new) - merit(base)) > 1e-3 else 0


def _by_likelihood(cell: Cell) -> bool:
    return "logprob" in cell.measure.needs or cell.metric == "gold_logprob" or cell.kind == "perplexity"


def flips(cell: Cell, base: Iterable[Instance], new: Iterable[Instance]) -> Flips:
    """The instances that lost and gained most on the metric that decides the cell."""

    def output(instance: Instance) -> str:
        likelihood = f"(log-probability {instance.logprob or 0:.2f})" if _by_likelihood(cell) else None
        calls = (f"{call['name']}({call['arguments']})" for call in instance.tool_calls or ())
        cause = instance.cause and f"({CAUSES[instance.cause]})"
        return "\n".join(filter(None, [instance.output, *calls, likelihood, cause]))

    moved = []
    for before, after in matched(base, new):
        if gain := gain_of(cell, before, after):
            prompt = ("…" if len(before.prompt) > _PROMPT_END else "") + before.prompt[-_PROMPT_END:]
            row = {"id": before.id, "prompt": prompt, "gold": before.gold, "base": output(before), "new": output(after)}
            row |= {"part": before.part, "why": after.explanation or ""}
            moved.append((gain, row | {"change": "gained" if gain > 0 else "lost"}))
    lost, gained = [pair for pair in moved if pair[0] < 0], [pair for pair in moved if pair[0] > 0]
    picked = nsmallest(FLIPS_SHOWN, lost, lambda pair: pair[0]) + nlargest(FLIPS_SHOWN, gained, lambda pair: pair[0])
    return Flips(f"{cell.benchmark} k={cell.k}", len(lost), len(gained), [row for _, row in picked])


def matched(base: Iterable[Instance], new: Iterable[Instance]) -> Iterator[tuple[Instance, Instance]]:
    """The instances that both have, in pairs. A baseline also has the tables that a language model leaves out."""
    waiting: tuple[dict[str, Instance], dict[str, Instance]] = {}, {}
    for both in zip_longest(base, new):
        for side, instance in enumerate(both):
            if instance is not None:
                waiting[side][instance.id] = instance
                if instance.id in waiting[1 - side]:
                    yield waiting[0].pop(instance.id), waiting[1].pop(instance.id)
