"""The group-sequential comparison: each cell is analysed at a few growing sizes, and stops once it is decided.

Alpha is spent over the analyses (Lan and DeMets 1983) in proportion to their sizes, and split evenly among the cells.
Each is tested at just what it spends, so the bound holds by Bonferroni's inequality, however analyses and cells
depend on each other. Passing a cell early is a non-binding stop for futility: it can only make false alarms rarer.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from evalq.results.verdicts.verdict import RULING_OUT, Cell, Test, Thresholds, drop_of, judge

FIRST_SIZE = 512
NIGHTLY_ALPHA = 0.003
"""For a test that is repeated every night. It keeps months with a false alarm under 10%."""

Analyse = Callable[[Mapping[int, int]], Mapping[int, Test | None]]
"""Evaluates both models, given the number of an analysis for each cell. Gives None where a model cannot take it."""


@dataclass(frozen=True)
class Schedule:
    """One cell's analyses."""

    sizes: Sequence[int]
    """The instances at each."""
    follow_gains: bool = False
    """A gain of over `detect` is followed until it is significant. A baseline that lagged would hide a later drop."""


def doubling(first: int, whole: int) -> list[int]:
    """The sizes of the interim analyses. None is so near the whole that stopping there would save little."""
    return [size for size in (first << at for at in range(whole.bit_length())) if size < whole * 5 / 6]


def run(
    schedules: Sequence[Schedule], analyse: Analyse, thresholds: Thresholds, budget: int | None = None
) -> dict[int, Cell]:
    """Each cell at the analysis where it stopped. It leaves out one in which none was possible."""
    used = [schedule.sizes[0] for schedule in schedules]
    due, cells = dict.fromkeys(range(len(schedules)), 0), dict[int, Cell]()
    while due:
        further = {}
        for at, test in sorted(analyse(due).items()):
            schedule, number, is_open = schedules[at], due[at], True
            if test:
                cells[at], is_open = _analysed(test, schedule, number, thresholds, len(schedules))
            if is_open and number + 1 < len(schedule.sizes):
                further[at] = number + 1
            elif not test and at in cells:
                cells[at] = cells[at].noting("a model's files are gone, so only its stored responses could be used")
        due = {}
        for at in sorted(further, key=lambda at: -(cells[at].drop or 0) if at in cells else 0):  # largest drop first
            size = schedules[at].sizes[further[at]]
            if budget is None or sum(used) - used[at] + size <= budget:
                due[at], used[at] = further[at], size
            elif at in cells:
                cells[at] = cells[at].noting("the budget is used up")
    return cells


def _analysed(test: Test, schedule: Schedule, number: int, thresholds: Thresholds, cells: int) -> tuple[Cell, bool]:
    """The cell after an analysis, and whether another would help."""
    early = number + 1 < len(schedule.sizes)
    share = schedule.sizes[number] / sum(schedule.sizes) / cells  # of alpha: most goes to where small drops show
    if test.found is None:
        return judge([test], thresholds)[0], False
    if early:  # equal records so far prove nothing of the rest, and a floor is for the whole score
        test = replace(test, cell=replace(test.cell, verdict="inconclusive"), headline=None)
    cell = replace(judge([test], thresholds, share)[0], available=schedule.sizes[-1], stopped_early=early)
    gaining = (
        schedule.follow_gains
        and not cell.improved
        and -(cell.drop or 0) > max(_out_of_reach(test, cell), thresholds.to_rule_out(cell.benchmark))
    )
    has_floor = thresholds.rule(cell.benchmark).floor is not None and cell.verdict != "regressed"
    undecided = cell.verdict == "inconclusive" and not _within_noise(test, cell)
    return cell, undecided or gaining or has_floor


def _out_of_reach(test: Test, cell: Cell) -> float:
    """The drop that the noise between checkpoints hides, however many instances there are."""
    return 2 * (cell.noise or 0) if test.sampled else 0


def _within_noise(test: Test, cell: Cell) -> bool:
    """Whether no drop is left to rule out that could raise an alarm."""
    if test.sampled is None:
        return False
    drops = (drop_of(cell.measure, test.sampled.base, end) for end in test.sampled.interval(RULING_OUT))
    return max(drops) < _out_of_reach(test, cell)
