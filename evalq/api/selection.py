"""Which stored results a command means by its `--task`, `--k` and like options."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from evalq.api.lookup import Lookup, Named
from evalq.errors import InputError
from evalq.options.evaluation import Selectors
from evalq.options.flags import listed, listed_ks
from evalq.results.display import listing
from evalq.results.records.choose import Grid, choose, passed_over
from evalq.results.records.imports import aligned, on_shared_headlines
from evalq.results.records.scores import Result, Run
from evalq.results.reports.reproduce import selectable
from evalq.scheduler.ledger import records
from evalq.tasks.builtin.catalogue import Work
from evalq.tasks.protocols import protocol_named
from evalq.tasks.selection import select


@dataclass(frozen=True)
class Filter:
    given: Selectors

    def __post_init__(self) -> None:
        protocol_named(self.given.get("protocol") or "fast")

    @cached_property
    def _suites(self) -> dict[str, Work]:
        suites = listed(self.given.get("suite", ()))
        return {work.benchmark.name: work for work in select(suites, (), None)} if suites else {}

    def selects(self, run: Run) -> bool:
        ks, tasks = listed_ks(self.given.get("k")), listed(self.given.get("task", ()))
        if any(self.given.get(name) not in (None, value) for name, value in selectable(run).items()):
            return False
        if not run.data.startswith(listed(self.given.get("data_hash", ())) or ""):
            return False
        if work := self._suites.get(run.benchmark):
            return run.k in (work.ks if ks is None or work.benchmark.zero_shot_only else ks)
        # The file of a task may be gone by now, so it is known by its name or by the path that it had.
        paths = [os.path.abspath(task) for task in tasks]  # noqa: PTH100
        named = any(task == run.benchmark or Path(task).name == run.benchmark for task in tasks)
        named = named or any(("--task", path) == run.selector for path in paths)
        return (named or not (tasks or self._suites)) and (ks is None or run.k in ks)


def grid_of(lookup: Lookup, models: Sequence[Named], selectors: Selectors) -> tuple[Grid, list[str]]:
    results, notes = selected(lookup, models, selectors)
    grid = on_shared_headlines(choose(results))
    return grid, notes + passed_over(results, grid)


def selected(
    lookup: Lookup, models: Sequence[Named], selectors: Selectors
) -> tuple[dict[str, list[Result]], list[str]]:
    wanted = Filter(selectors)
    results = {label: [r for r in of.values() if wanted.selects(r.run)] for label, of in lookup.results(models).items()}
    notes = list(dict.fromkeys(model.note for model in models if model.note))
    return aligned(results, partial(records.instances, lookup.ledger)), notes


def nothing_matches(models: Sequence[str]) -> InputError:
    return InputError(f"No finished job of {listing(models)} matches. `evalq report` shows what there is.")
