"""Picks one result per model and cell, where models have run a cell under several conditions."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from evalq.results.display import counted, listing
from evalq.results.records.scores import Result
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.conditions import Conditions

Grid = dict[tuple[str, int], dict[str, Result]]
"""By benchmark and k, then by model."""


def in_order(cell: tuple[str, int]) -> tuple[int, str, int]:
    names = list(BENCHMARKS)
    return names.index(cell[0]) if cell[0] in names else len(names), *cell


def choose(results: Mapping[str, Sequence[Result]], *, in_common: bool = True) -> Grid:
    """The largest run that most models have in common. A model that lacks it gives its own largest.

    Without `in_common`, every model gives its largest. Between equals, the default protocol wins, then the latest.
    """
    found: dict[tuple[str, int], list[tuple[str, Result]]] = defaultdict(list)
    for model, of_model in results.items():
        for result in of_model:
            found[result.run.cell].append((model, result))
    return {cell: _choose(found[cell], in_common) for cell in sorted(found, key=in_order)}


def _choose(candidates: list[tuple[str, Result]], in_common: bool) -> dict[str, Result]:
    alike: dict[object, list[tuple[str, Result]]] = defaultdict(list)
    for model, result in candidates:
        alike[result.run.data].append((model, result))
        alike[result.run.data, result.run.dtype].append((model, result))

    def merit(group: list[tuple[str, Result]]) -> tuple[int, int, int, bool, float]:
        results = [result for _, result in group]
        default = any(result.run.conditions.protocol == Conditions.protocol for result in results)
        size = max(result.summary.n for result in results)
        models = len({model for model, _ in group})
        return models * in_common, size, models, default, max(result.finished for result in results)

    merits = {key: merit(group) for key, group in alike.items()}
    chosen: dict[str, Result] = dict(candidates)
    ranked = sorted(candidates, key=lambda c: (merits[c[1].run.data], merits[c[1].run.data, c[1].run.dtype]))
    return chosen | dict(ranked)  # the best comes last, and the models keep their order


def not_chosen(results: Mapping[str, Sequence[Result]], grid: Grid) -> list[tuple[str, Result]]:
    """The results under other settings, each job once."""
    others = {(model, r.run.key): r for model, of_model in results.items() for r in of_model}
    return [(model, r) for (model, key), r in others.items() if key != grid[r.run.cell][model].run.key]


def passed_over(results: Mapping[str, Sequence[Result]], grid: Grid) -> list[str]:
    """A note on larger runs that were not used."""
    larger = [
        (model, r.run) for model, r in not_chosen(results, grid) if r.summary.n > grid[r.run.cell][model].summary.n
    ]
    if not larger:
        return []
    models, cells = dict.fromkeys(model for model, _ in larger), counted(len({run.cell for _, run in larger}), "cell")
    have = f"{listing(models)} {'has' if len(models) == 1 else 'have'}"
    return [f"{have} larger runs ({larger[0][1].conditions}) in {cells}, which the others lack."]
