"""Reading results: reports, comparisons, scores and instances."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from evalq.api.lookup import Lookup, Named, results_ledger
from evalq.errors import InputError
from evalq.home import Ks, Name, Names, ProtocolName, ledger_of, listed, listed_ks
from evalq.results.display import listing
from evalq.results.records.choose import Grid, choose, not_chosen, passed_over
from evalq.results.records.imports import aligned, on_shared_headlines
from evalq.results.records.scores import Result, Run
from evalq.results.reports.frame import scores_frame
from evalq.results.reports.report import Report
from evalq.results.reports.reproduce import selectable
from evalq.results.verdicts.best import Best, choose_best
from evalq.results.verdicts.compare import Cell, Comparison, Gate, Pair
from evalq.results.verdicts.compare import compare as compare_pairs
from evalq.results.verdicts.recipes import WITH_SEEDS, WITHOUT_SEEDS, RecipeComparison, compare_recipes
from evalq.scheduler.ledger import attempts, records
from evalq.scheduler.ledger.attempts import JobLog
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.queue.jobs import State
from evalq.settings import Settings
from evalq.tasks.builtin.catalogue import Work
from evalq.tasks.protocols import protocol_named
from evalq.tasks.records import Instance
from evalq.tasks.selection import select

if TYPE_CHECKING:
    import pandas


class Selectors(TypedDict, total=False):
    """Which runs to use. Where several remain, the largest that the models have in common is taken."""

    suite: Names
    task: Names
    k: Ks
    protocol: ProtocolName | None
    limit: int | None
    seed: int | None
    chat_template: bool | None
    dtype: str | None
    data_hash: Names
    """Starts of the hashes of the frozen prompts, which tell a task's versions apart."""


@dataclass(frozen=True)
class _Filter:
    given: Selectors

    def __post_init__(self) -> None:
        if unknown := self.given.keys() - Selectors.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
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


def _grid(lookup: Lookup, models: Sequence[Named], selectors: Selectors) -> tuple[Grid, list[str]]:
    results, notes = _selected(lookup, models, selectors)
    grid = on_shared_headlines(choose(results))
    return grid, notes + passed_over(results, grid)


def _selected(
    lookup: Lookup, models: Sequence[Named], selectors: Selectors
) -> tuple[dict[str, list[Result]], list[str]]:
    wanted = _Filter(selectors)
    results = {label: [r for r in of.values() if wanted.selects(r.run)] for label, of in lookup.results(models).items()}
    notes = list(dict.fromkeys(model.note for model in models if model.note))
    return aligned(results, partial(records.instances, lookup.ledger)), notes


def _nothing(models: Sequence[str]) -> InputError:
    return InputError(f"No finished job of {listing(models)} matches. `evalq report` shows what there is.")


def report(*models: Name, **selectors: Unpack[Selectors]) -> Report:
    """Each of `models` is a name, folder, hub id or fingerprint, a series, or a pattern. With none, all are reported.

    Models that are named show the largest runs that they have in common. Otherwise each shows its own largest.
    """
    with results_ledger(settings := Settings.load()) as ledger:
        lookup = Lookup(ledger)
        if not (named := lookup.all_of(listed(models))):
            raise InputError("No job has finished yet. Start with `evalq submit`.")
        results, notes = _selected(lookup, named, selectors)
        if not (grid := choose(results, in_common=bool(models))):
            raise _nothing(listed(models) or list(results))
        grid = {
            cell: {model: records.with_clean(ledger, r) for model, r in by_model.items()}
            for cell, by_model in grid.items()
        }
    shown = [label for label, found in results.items() if found or label in listed(models)]
    others = tuple(not_chosen(results, grid))
    return Report(tuple(shown), grid, (*notes, *passed_over(results, grid)), others, partial(_paired_test, settings))


def _paired_test(settings: Settings, pairs: Sequence[Pair], gate: Gate) -> tuple[Cell, ...]:
    with ledger_of(settings) as ledger:
        return compare_pairs(pairs, partial(records.sample, ledger), gate)


def scores(*models: Name, **selectors: Unpack[Selectors]) -> "pandas.DataFrame":
    """One row for each model, benchmark, k and metric, with the columns of the SQL view `scores`."""
    return scores_frame(report(*models, **selectors))


def best(series: Name, *more: Name, alpha: float = 0.05, **selectors: Unpack[Selectors]) -> Best:
    """The best checkpoint of a series, or the best of any models, and those that cannot be told from it."""
    given, gate = listed([series, *more]), Gate(alpha=alpha)
    with results_ledger(Settings.load()) as ledger:
        lookup = Lookup(ledger)
        grid, notes = _grid(lookup, models := lookup.all_of(given), selectors)
        if not grid:
            raise _nothing(given)
        found = choose_best(grid, [model.label for model in models], partial(records.sample, ledger), gate.alpha)
    return replace(found, notes=(*found.notes, *notes))


def compare(
    base: Name, new: Name, *, max_drop: float = 1.0, alpha: float = 0.05, **selectors: Unpack[Selectors]
) -> Comparison:
    """Test `new` against `base` in every cell that `base` has. A regression is a verdict, not an exception.

    A series stands for its last checkpoint. A pattern that matches several training runs stands for their recipe.
    """
    gate, given = Gate(max_drop, alpha), listed([base, new])
    with results_ledger(Settings.load()) as ledger:
        lookup, load = Lookup(ledger), partial(records.sample, ledger)
        sides = lookup.seeds(given)
        grid, notes = _grid(lookup, [model for side in sides for model in side], selectors)
        bases, news = (tuple(model.label for model in side) for side in sides)
        if not any(model in by_model for model in bases for by_model in grid.values()):
            raise _nothing(given[:1])
        if len(bases) + len(news) > 2:
            listings = [f"{side} is the mean of {listing(of, 8)}." for side, of in (("BASE", bases), ("NEW", news))]
            cells = compare_recipes(grid, bases, news, load, gate)
            return RecipeComparison(given[0], given[1], cells, gate, (*listings, WITH_SEEDS, *notes), bases, news)
        pairs = [(by_model[bases[0]], by_model.get(news[0])) for by_model in grid.values() if bases[0] in by_model]
        return Comparison(bases[0], news[0], compare_pairs(pairs, load, gate), gate, (*notes, WITHOUT_SEEDS))


def comparison_html(comparison: Comparison) -> str:
    from evalq.scheduler.publishing import publisher

    with ledger_of(Settings.load()) as ledger:
        return publisher.comparison_html(ledger, comparison)


def _key_of(ledger: Ledger, lookup: Lookup, job: str) -> tuple[str, State] | None:
    """The job whose key starts with `job`, or None if that names a model."""
    if not re.fullmatch("[0-9a-f]{4,64}", job):
        return None
    if len(keys := records.job_keys(ledger, job)) > 1:
        raise InputError(f'More than one job has a key that starts with "{job}". Give more of it.')
    try:
        return keys.popitem() if keys or not lookup.models(job) else None
    except InputError:
        raise InputError(f'No job has a key that starts with "{job}". `evalq status --json` lists the keys.') from None


def logs(job: Name, *, task: Names = (), k: Ks = None) -> list[JobLog]:
    """The attempts and errors of a job, which is named by its key, or of all jobs of some models."""
    with results_ledger(Settings.load()) as ledger:
        lookup, given, wanted = Lookup(ledger), os.fspath(job), _Filter({"task": task, "k": k})
        if found := _key_of(ledger, lookup, given):
            runs = records.runs_of_job(ledger, found[0])
        else:
            runs = records.runs_of(ledger, [alias for model in lookup.models(given) for alias in model.aliases])
        if not (chosen := [run_id for run_id, run in runs.items() if wanted.selects(run)]):
            raise InputError(f"No job of {given} matches. Leave out --task and --k to see them all.")
        return attempts.logs(ledger, chosen)


def find_job(ledger: Ledger, job: str, selectors: Selectors) -> str:
    """The key of the one job that `job` means: the start of a key, or a model."""
    lookup = Lookup(ledger)
    if found := _key_of(ledger, lookup, job):
        key, state = found
        if state != State.DONE:
            raise InputError(f"Job {key[:12]} is not done ({state}). `evalq logs {key[:12]}` says more.")
        return key
    grid, _ = _grid(lookup, [model := lookup.model(job)], selectors)
    if not grid:
        raise _nothing([job])
    if len(grid) > 1:
        cells = ", ".join(f"{name} k={k}" for name, k in list(grid)[:12]) + (", ..." if len(grid) > 12 else "")
        raise InputError(f"That is {len(grid)} jobs ({cells}). Choose one with --task and --k.")
    run = next(iter(grid.values()))[model.label].run
    if run.imported and not len(records.sample(ledger, run.key)):
        raise InputError(f"That job was imported without samples. {run.imported} writes them with --log_samples.")
    return run.key


def iter_instances(job: Name, *, wrong: bool = False, **selectors: Unpack[Selectors]) -> Iterator[Instance]:
    with results_ledger(Settings.load()) as ledger:
        key = find_job(ledger, os.fspath(job), selectors)
        if records.is_pruned(ledger, key):
            raise InputError(f"The prompts and outputs of job {key[:12]} were pruned. Submit it again with --rerun.")
        yield from (each for each in records.instances(ledger, key) if not wrong or each.correct is False)


def instances(job: Name, *, wrong: bool = False, **selectors: Unpack[Selectors]) -> "pandas.DataFrame":
    """One row for each instance of a job, which is named by its key, or by a model with `task` and `k`."""
    import pandas

    rows = map(vars, iter_instances(job, wrong=wrong, **selectors))
    return pandas.DataFrame(list(rows), columns=list(Instance.__annotations__))
