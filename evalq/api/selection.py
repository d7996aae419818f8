"""Which stored results a command means by its `--task`, `--k` and like options."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from evalq.api.lookup import Lookup, Named
from evalq.errors import InputError, suggest
from evalq.options.evaluation import Selectors
from evalq.options.flags import listed, listed_ks
from evalq.results.display import listing, number
from evalq.results.records.choose import Grid, choose, of_last_version, passed_over
from evalq.results.records.imports import aligned, imported_name, on_shared_headlines
from evalq.results.records.scores import Result, Run
from evalq.results.reports.reproduce import selectable
from evalq.results.verdicts.verdict import Cell
from evalq.scheduler.ledger import progress, records
from evalq.submitting.options import suite_specs
from evalq.tasks.builtin.catalogue import Work
from evalq.tasks.protocols import protocol_named
from evalq.tasks.selection import benchmark_name, benchmark_named, select


@dataclass(frozen=True)
class Filter:
    given: Selectors

    def __post_init__(self) -> None:
        protocol_named(self.given.get("protocol") or "fast")

    @cached_property
    def _suites(self) -> dict[str, Work]:
        suites = listed(self.given.get("suite", ()))
        return (
            {work.benchmark.name: work for work in select(suites, (), None, suite_specs(self.given))} if suites else {}
        )

    @cached_property
    def tasks(self) -> dict[str, str]:
        """Each task that was named, with the name that its results have."""
        return {task: benchmark_name(task) for task in listed(self.given.get("task", ()))}

    def names(self, task: str, run: Run) -> bool:
        """The file of a task may be gone by now, so it is also known by its name or by the path that it had."""
        path = os.path.abspath(task)  # noqa: PTH100
        if run.imported and run.benchmark == imported_name(self.tasks[task]):
            return True
        return run.benchmark in (task, self.tasks[task], Path(task).name) or ("--task", path) == run.selector

    def check_names(self, lookup: Lookup, runs: Sequence[Run]) -> None:
        """Raise `InputError` for a task that `submit` would not take, and of which nothing is stored."""
        unmatched = [task for task in self.tasks if not any(self.names(task, run) for run in runs)]
        stored = records.benchmarks(lookup.ledger) if unmatched else set()
        for task in (task for task in unmatched if not {task, self.tasks[task]} & stored):
            try:
                benchmark_named(task)
            except InputError:
                if advice := suggest(task, stored, ""):
                    raise InputError(f'There is no benchmark "{task}". {advice}') from None
                raise

    def wanted(self, runs: Sequence[Run]) -> list[tuple[str, int | None]]:
        """The benchmarks that were asked for, each with a k if one was."""
        ks = listed_ks(self.given.get("k"))
        named = [
            next((run.benchmark for run in runs if self.names(task, run)), name) for task, name in self.tasks.items()
        ]
        zero_shot = {name for name, work in self._suites.items() if work.benchmark.zero_shot_only}
        names = dict.fromkeys([*self._suites, *named] or (run.benchmark for run in runs if self.selects(run)))
        return [
            (name, k)
            for name in names
            for k in (ks if ks and name not in zero_shot and (self.tasks or self._suites) else [None])
        ]

    def selects(self, run: Run) -> bool:
        ks = listed_ks(self.given.get("k"))
        if any(self.given.get(name) not in (None, value) for name, value in selectable(run).items()):
            return False
        if not run.data.startswith(listed(self.given.get("data_hash", ())) or ""):
            return False
        if any(self.names(task, run) for task in self.tasks) or not (self.tasks or self._suites):
            return ks is None or run.k in ks
        work = self._suites.get(run.benchmark)
        return work is not None and run.k in (work.ks if ks is None or work.benchmark.zero_shot_only else ks)


def grid_of(lookup: Lookup, models: Sequence[Named], selectors: Selectors) -> tuple[Grid, list[str]]:
    results, notes = selected(lookup, models, selectors)
    grid = on_shared_headlines(choose(results))
    return grid, notes + passed_over(results, grid)


def selected(
    lookup: Lookup, models: Sequence[Named], selectors: Selectors
) -> tuple[dict[str, list[Result]], list[str]]:
    wanted = Filter(selectors)
    every = lookup.results(models)
    wanted.check_names(lookup, [result.run for of_model in every.values() for result in of_model.values()])
    # An earlier version of a task is selected only by its hash, and not by a limit that it happens to have.
    usable = {
        label: list(of.values()) if selectors.get("data_hash") else of_last_version(list(of.values()))
        for label, of in every.items()
    }
    narrowed = any(selectors.get(name) is not None for name in ("limit", "dtype", "chat_template", "protocol", "seed"))
    pool = usable if narrowed else {label: list(of.values()) for label, of in every.items()}
    results = {label: [result for result in found if wanted.selects(result.run)] for label, found in pool.items()}
    notes = list(dict.fromkeys(model.note for model in models if model.note))
    judges = dict.fromkeys(r.run.conditions.judge for of_model in results.values() for r in of_model)
    notes += [_about_judge(lookup, judge) for judge in judges if judge]
    return aligned(results, partial(records.instances, lookup.ledger)), notes


def _about_judge(lookup: Lookup, judge: str) -> str:
    tested = records.judge_tests(lookup.ledger, judge.rpartition("(")[2].removesuffix(")"))
    found = []
    for (benchmark, _), by_model in choose({judge: tested}).items():
        scores, n = by_model[judge].summary.scores, by_model[judge].summary.n
        named = (
            f"{name} {number(name, scores[name].value)}%" for name in by_model[judge].run.metrics if name in scores
        )
        found.append(f"on {benchmark} (n = {n:,}) {', '.join(named)}")
    untested = "has not been tested; `evalq submit --model JUDGE --suite judges` does that"
    return f"The judge {judge} {'scores ' + '; '.join(found) if found else untested}."


def nothing_matches(models: Sequence[str]) -> InputError:
    return InputError(f"No finished job of {listing(models)} matches. `evalq report` shows what there is.")


def untested(lookup: Lookup, bases: Sequence[Named], grid: Grid, selectors: Selectors) -> list[Cell]:
    """A `missing` cell for all that was asked for, here or of BASE at submit, and in which BASE has no result."""
    wanted, aliases = Filter(selectors), [alias for model in bases for alias in model.aliases]
    have = {cell for cell, by_model in grid.items() if any(model.label in by_model for model in bases)}
    lacking = {
        each.run.cell: f"BASE's job is {each.state}"
        for each in records.unfinished_of(lookup.ledger, aliases)
        if wanted.selects(each.run) and each.run.cell not in have
    }
    if wanted.tasks or selectors.get("suite"):
        lacking = dict.fromkeys((cell for cell in grid if cell not in have), "BASE has no result") | lacking
        runs = [result.run for by_model in grid.values() for result in by_model.values()]
        skipped = progress.skipped_for(lookup.ledger, aliases) - set(wanted.tasks.values())
        for name, k in wanted.wanted(runs):
            if name not in skipped and not any(cell[0] == name and k in (None, cell[1]) for cell in (*have, *lacking)):
                lacking[name, k or 0] = "neither model has a result"
    return [Cell(*cell, "accuracy", "missing", notes=(why,)) for cell, why in lacking.items()]
