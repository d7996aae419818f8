"""The group-sequential verdict: each cell is tested at a few growing sizes, and stops once it is decided.

Alpha is spent over the looks (Lan and DeMets 1983) in proportion to their sizes, and split evenly among the cells.
Each look is tested at just what it spends, so the bound holds by Bonferroni's inequality, however looks and cells
depend on each other. Passing a cell early is a non-binding stop for futility: it can only make false alarms rarer.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from scipy import special

from evalq.results.statistics.jackknife import Difference
from evalq.results.verdicts.compare import Cell, Thresholds, decide, drop_of, worse_and_better

FIRST_LOOK = 512
NIGHTLY_ALPHA = 0.003
"""For a test that is repeated every night. It keeps months with a false alarm under 5%."""
RULING_OUT = 0.0375
"""At any one look, the accepted chance that a drop of `detect` passes."""

Look = Callable[[Mapping[int, int]], Mapping[int, tuple[Cell, Difference | None] | None]]
"""Evaluates both models, given the number of a look for each cell. Gives None where a model cannot take that look."""


@dataclass(frozen=True)
class Schedule:
    """One cell's looks."""

    sizes: Sequence[int]
    """The instances at each."""
    noise: Mapping[str, float] = field(default_factory=dict)
    """By metric, the SD between neighbouring checkpoints, on the scale of `statistics.score`."""
    follow_gains: bool = False
    """A gain of over `detect` is followed until it is significant. A baseline that lagged would hide a later drop."""


def doubling(first: int, whole: int) -> list[int]:
    """The sizes of the early looks. None is so near the whole that stopping there would save little."""
    return [size for size in (first << at for at in range(whole.bit_length())) if size < whole * 5 / 6]


def run(schedules: Sequence[Schedule], look: Look, gate: Thresholds, budget: int | None = None) -> dict[int, Cell]:
    """Each cell at the look where it stopped. It leaves out one in which no look could be taken."""
    used = [schedule.sizes[0] for schedule in schedules]
    due, cells = dict.fromkeys(range(len(schedules)), 0), dict[int, Cell]()
    while due:
        further = {}
        for at, paired in sorted(look(due).items()):
            schedule, number, is_open = schedules[at], due[at], True
            if paired:
                cell, found = paired
                cells[at], is_open = (
                    _judged(cell, found, schedule, number, gate, len(schedules)) if found else (cell, False)
                )
            if is_open and number + 1 < len(schedule.sizes):
                further[at] = number + 1
            elif not paired and at in cells:
                cells[at] = _noted(cells[at], "a model's files are gone, so only its stored responses could be used")
        due = {}
        for at in sorted(further, key=lambda at: -(cells[at].drop or 0) if at in cells else 0):  # largest drop first
            size = schedules[at].sizes[further[at]]
            if budget is None or sum(used) - used[at] + size <= budget:
                due[at], used[at] = further[at], size
            elif at in cells:
                cells[at] = _noted(cells[at], "the budget is used up")
    return cells


def _noted(cell: Cell, note: str) -> Cell:
    return replace(cell, notes=(*cell.notes, note))


def _judged(
    cell: Cell, found: Difference, schedule: Schedule, number: int, gate: Thresholds, cells: int
) -> tuple[Cell, bool]:
    """The cell after a look, and whether another would help."""
    early, noise = number + 1 < len(schedule.sizes), schedule.noise.get(cell.metric, 0.0)
    share = schedule.sizes[number] / sum(schedule.sizes) / cells  # of alpha: most goes to where small drops show
    drop = partial(drop_of, cell.metric, found.base)

    def size(change: float) -> float:
        return max(drop(change), drop(-change))

    # However many instances there are, a drop within the noise raises no alarm. So there is no more to rule out.
    detect, harmless = max(gate.detect or 0, gate.max_drop), size(noise * special.ndtri(gate.alpha / cells))
    change, margin = found.change, found.spread.margin(RULING_OUT) * found.spread.stderr
    at_most = max(drop(change - margin), drop(change + margin))

    widened = found.widened(noise)
    worse, better = (
        min(p / share, 1.0) if found.spread.clustered else 1.0 for p in worse_and_better(cell.metric, widened)
    )
    cell = replace(cell, verdict="inconclusive") if early else cell  # equal records so far prove nothing of the rest
    cell = decide(cell, widened, gate, worse, ruled_out=at_most < max(detect, harmless), level=gate.alpha * share)
    cell = replace(cell, improved=better <= gate.alpha, available=schedule.sizes[-1], stopped_early=early)
    if noise:
        note = f"neighbouring checkpoints differ by {size(noise):.2g}{cell.unit} (SD) beyond sampling error"
        cell = _noted(replace(cell, noise=size(noise)), f"{note}, so a drop under {harmless:.2g} raises no alarm")
    gaining = schedule.follow_gains and not cell.improved and -drop(change) > max(detect, harmless)
    return cell, cell.verdict == "inconclusive" or gaining
