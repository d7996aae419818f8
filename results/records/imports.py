"""Finds the results of evalq that an imported one can be paired with: those of the same instances and prompts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from evalq.results.records.choose import Grid
from evalq.results.records.scores import Result
from evalq.tasks.builtin.catalogue import LM_EVAL_NAMES
from evalq.tasks.harness import names
from evalq.tasks.harness.installed import PREFIX
from evalq.tasks.records import Instance


def _same(theirs: Iterable[Instance], ours: Iterable[Instance]) -> bool:
    """lm-eval's target may hold more than the gold answer: other accepted ones, or the reasoning before it."""
    return all(
        one
        and other
        and (one.prompt or one.gold)
        and (one.id, one.prompt) == (other.id, other.prompt)
        and other.gold in one.gold
        for one, other in zip_longest(theirs, ours)
    )


def imported_name(benchmark: str) -> str:
    """What the same task is called when lm-eval's results are imported."""
    name = benchmark.removeprefix(PREFIX).replace("/", "_")
    return LM_EVAL_NAMES.get(name, name)


def _as(imported: Result, ours: Result) -> Result:
    """An imported result under our name and data hash, and with its headline as a task run through lm-eval has it."""
    run, summary = replace(imported.run, benchmark=ours.run.benchmark, data=ours.run.data), imported.summary
    for metric in ours.summary.metrics:
        source = metric.name.partition("/")[0]
        if names.IMPORTED.get(source, source) == summary.metric:
            scores = {metric.name if name == summary.metric else name: each for name, each in summary.scores.items()}
            summary = replace(summary, metric=metric.name, scores=scores, metrics=(metric,))
            return replace(imported, run=replace(run, metrics=tuple(scores)), summary=summary)
    return replace(imported, run=run)


def aligned(
    results: Mapping[str, Sequence[Result]], instances: Callable[[str], Iterable[Instance]]
) -> dict[str, list[Result]]:
    """The same results, in which an imported one has the name and the data hash of evalq's that asked the same."""
    every = [result for of_model in results.values() for result in of_model if not result.pruned]
    ours = {(r.run.cell, r.summary.n, r.run.data): r for r in every if not r.run.imported}
    theirs = {(r.run.cell, r.summary.n, r.run.data): r.run for r in every if r.run.imported}
    equal: dict[tuple[str, str], dict[str, Result]] = defaultdict(dict)
    for (cell, n, _), run in theirs.items():
        for own in ours.values():
            is_alike = cell == (imported_name(own.run.benchmark), own.run.k) or cell == own.run.cell
            if is_alike and n == own.summary.n and _same(instances(run.key), instances(own.run.key)):
                equal[run.benchmark, run.data][own.run.benchmark] = own

    def forms(result: Result) -> list[Result]:
        twins = equal.get((result.run.benchmark, result.run.data), {}) if result.run.imported else {}
        return [_as(result, own) for own in twins.values()] or [result]

    return {model: [form for result in of_model for form in forms(result)] for model, of_model in results.items()}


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
