"""Finds the results of evalq that an imported one can be paired with: those of the same instances and prompts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from evalq.results.records.choose import Grid
from evalq.results.records.scores import Result
from evalq.tasks.records import Instance


def _same(theirs: Iterable[Instance], ours: Iterable[Instance]) -> bool:
    """lm-eval's target may hold more than the gold answer: other accepted ones, or the reasoning before it."""
    return all(
        one and other and one.prompt and (one.id, one.prompt) == (other.id, other.prompt) and other.gold in one.gold
        for one, other in zip_longest(theirs, ours)
    )


def aligned(
    results: Mapping[str, Sequence[Result]], instances: Callable[[str], Iterable[Instance]]
) -> dict[str, list[Result]]:
    """The same results, in which an imported one has the data hash of evalq's that asked the same."""
    every = [result for of_model in results.values() for result in of_model]
    ours = {(r.run.cell, r.summary.n, r.run.data): r.run for r in every if not (r.run.imported or r.pruned)}
    theirs = {(r.run.cell, r.summary.n, r.run.data): r.run for r in every if r.run.imported and not r.pruned}
    equal = {
        imported.data: run.data
        for (*kind, _), imported in theirs.items()
        for (*our_kind, _), run in ours.items()
        if kind == our_kind and _same(instances(imported.key), instances(run.key))
    }
    return {
        model: [replace(r, run=replace(r.run, data=equal[r.run.data])) if r.run.data in equal else r for r in of_model]
        for model, of_model in results.items()
    }


def on_shared_headlines(grid: Grid) -> Grid:
    """A result that is to be tested against an imported one takes that one's headline, if it has such a score."""

    def shared(result: Result, others: Iterable[Result]) -> Result:
        metrics = [other.summary.metric for other in others if other.run.data == result.run.data]
        if metrics and metrics[0] in result.summary.scores:
            return replace(result, summary=replace(result.summary, metric=metrics[0]))
        return result

    imported = {
        cell: [result for result in by_model.values() if result.run.imported] for cell, by_model in grid.items()
    }
    return {cell: {m: shared(r, imported[cell]) for m, r in by_model.items()} for cell, by_model in grid.items()}
