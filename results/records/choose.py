"""Picks one result for each model and cell: of the version of the task that was last submitted, the largest run.

The SQL view `scores` makes the same choice, in `scheduler/ledger/migrations/views.py`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from evalq.results.display import counted, listing
from evalq.results.records.scores import Result, Run
from evalq.tasks.builtin.catalogue import BENCHMARKS

Grid = dict[tuple[str, int], dict[str, Result]]
"""By benchmark and k, then by model."""


def in_order(cell: tuple[str, int]) -> tuple[int, str, int]:
    names = list(BENCHMARKS)
    return names.index(cell[0]) if cell[0] in names else len(names), *cell


def of_last_version(results: Sequence[Result]) -> list[Result]:
    """Of one model's results, those of the version of the task that was last submitted in their cell, in that order."""
    ordered = sorted(results, key=lambda result: result.submitted)
    last = {result.run.cell: result.run for result in ordered}
    return [result for result in ordered if result.run.has_version_of(last[result.run.cell])]


def current(results: Sequence[Result]) -> list[Result]:
    """Those `of_last_version` that no later submission under the same settings has replaced."""
    ordered = of_last_version(results)
    kept = {(result.run.cell, result.run.settings): result for result in ordered}
    return [result for result in ordered if kept[result.run.cell, result.run.settings] is result]


def choose(results: Mapping[str, Sequence[Result]], *, in_common: bool = True) -> Grid:
    """Of each model's `current` results, the largest run that most models have in common, or else its own largest.

    Without `in_common`, every model gives its largest. Between equals, the one that was last submitted wins.
    """
    found: dict[tuple[str, int], dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for model, of_model in results.items():
        for result in current(of_model):
            found[result.run.cell][model].append(result)
    return {cell: _choose(found[cell], in_common) for cell in sorted(found, key=in_order)}


def _likenesses(run: Run) -> list[tuple[str, ...]]:
    """What runs can share, the most needed first: their instances, their prompts too, and their dtype too."""
    return [("instances", run.plain_data or run.data), ("prompts", run.data), ("dtype", run.data, run.dtype)]


def _choose(candidates: Mapping[str, Sequence[Result]], in_common: bool) -> dict[str, Result]:
    last_asked: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for model, results in candidates.items():
        for result in results:
            for likeness in _likenesses(result.run):
                last_asked[likeness][model] = result.submitted

    def merit(result: Result) -> list[tuple[float, ...]]:
        shared = [last_asked[likeness] for likeness in _likenesses(result.run)] if in_common else []
        common = [(len(models), result.summary.n, max(models.values())) for models in shared]
        return [*common, (result.summary.n, result.submitted)]

    return {model: max(reversed(results), key=merit) for model, results in candidates.items()}


def not_chosen(results: Mapping[str, Sequence[Result]], grid: Grid) -> list[tuple[str, Result]]:
    """The results under other settings or of other versions, each job once."""
    others = {(model, r.run.key): r for model, of_model in results.items() for r in of_model}
    return [(model, r) for (model, key), r in others.items() if key != grid[r.run.cell][model].run.key]


def passed_over(results: Mapping[str, Sequence[Result]], grid: Grid) -> list[str]:
    """Notes on the larger runs that were not used."""
    usable = {(model, result.run.key) for model, of_model in results.items() for result in current(of_model)}
    larger: dict[bool, list[tuple[str, Run]]] = defaultdict(list)
    for model, result in not_chosen(results, grid):
        if result.summary.n > grid[result.run.cell][model].summary.n:
            larger[(model, result.run.key) in usable].append((model, result.run))
    notes = []
    for is_current, runs in larger.items():
        models, cells = dict.fromkeys(model for model, _ in runs), counted(len({run.cell for _, run in runs}), "cell")
        have = f"{listing(models)} {'has' if len(models) == 1 else 'have'} larger runs ({runs[0][1].conditions})"
        why = "which the others lack" if is_current else "on an earlier version of the task"
        notes.append(f"{have} in {cells}, {why}.")
    return notes
