"""`gate`: evaluates two models in growing steps, and stops each cell once it is decided.

A look is an ordinary job at a limit, and a larger limit computes only the new instances. So nothing but the jobs is
stored: started again, a comparison takes the same looks, finds them done, and reaches the same verdict.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, Unpack, get_args

from evalq.api.lookup import baseline_results
from evalq.errors import DivergedError, InputError
from evalq.home import Say, ledger_of, log, sources_of
from evalq.options import checked, part
from evalq.options.evaluation import Evaluation
from evalq.options.flags import Name, listed
from evalq.options.verdicts import GateOptions, Tolerance
from evalq.results.records.scores import Run
from evalq.results.statistics.jackknife import Difference
from evalq.results.verdicts import sequential
from evalq.results.verdicts.compare import Cell, Comparison, Thresholds, pair
from evalq.scheduler.ledger import progress, records, submissions
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.progress import Entry
from evalq.scheduler.models.refs import Capability, Naming, ResolvedModel
from evalq.scheduler.queue import plan
from evalq.scheduler.queue.plan import FrozenTask, Unavailable
from evalq.submitting.local_services import LocalServices
from evalq.submitting.submitter import Submitter
from evalq.submitting.waiting import OnProgress, polls
from evalq.tasks.builtin.catalogue import SUITES, Work

DEFAULT_DETECT = 2.5
_SMALLEST_LIMIT = 32  # two blocks of a table's rows
_EARLY = "an early look of a sequential comparison, which may have stopped here because of this score"

CellName = tuple[str, int]
Wait = Callable[[Sequence[str]], list[Entry]]
"""Gives the entries of some submissions, once all have ended."""


class _WithoutSuiteLimits(plan.Selection):
    def work(self) -> list[Work]:
        """A built-in suite's limit is there to save time, as stopping early does."""
        built_in = {(work.benchmark.name, work.limit) for suite in self.suites for work in SUITES.get(suite, ())}
        return [replace(w, limit=None) if (w.benchmark.name, w.limit) in built_in else w for w in super().work()]


class SequentialSubmitter(Submitter):
    """Freezes every look of every cell. Left to itself, it submits the first."""

    budget: int | None
    looks: dict[CellName, list[FrozenTask]]

    @classmethod
    def within(cls, budget: int | None, options: Evaluation, say: Say = log) -> Self:
        submitter = cls.of(options, say)
        submitter.budget, submitter.selection = budget, _WithoutSuiteLimits(**vars(submitter.selection))
        submitter.work = submitter.selection.work()
        return submitter

    @cached_property
    def frozen(self) -> tuple[list[FrozenTask], list[Unavailable]]:
        sources, first = sources_of(self.settings, self._say), sequential.FIRST_LOOK
        wholes, unavailable = plan.freeze(self.selection, sources)
        while self.budget is not None and first > 2 * _SMALLEST_LIMIT and first * len(wholes) > self.budget:
            first //= 2
        benchmarks = {work.benchmark.name: work.benchmark for work in self.work}

        def early(whole: FrozenTask, limit: int) -> FrozenTask:
            conditions = replace(whole.conditions, limit=limit)
            (frozen,) = benchmarks[whole.benchmark].freeze(sources, [whole.frozen.k], conditions)
            return replace(whole, conditions=conditions, frozen=replace(frozen, notes=(*frozen.notes, _EARLY)))

        self.looks = {}
        for whole in wholes:
            # `limits` gives them MLflow runs and leaderboards apart from full runs, with every cell in the first.
            tasks = [early(whole, limit) for limit in _early_limits(whole, first)]
            named = [replace(t, limits=f"look {n}, from {first} instances") for n, t in enumerate(tasks or [whole], 1)]
            self.looks[whole.benchmark, whole.frozen.k] = [*named, whole] if tasks else named
        firsts = [tasks[0] for tasks in self.looks.values()]
        if self.budget is not None and (needed := sum(map(_size, firsts))) > self.budget:
            raise InputError(f"The first look at these cells takes {needed:,} instances. Raise --budget to that.")
        return firsts, unavailable

    def has_looks(self, cells: Iterable[CellName]) -> bool:
        """Not where the data of a cell has gone missing since its first look was submitted."""
        return bool(self.frozen[0]) and self.looks.keys() >= set(cells)


def _size(task: FrozenTask) -> int:
    return sum(shard.size for shard in task.frozen.shards)


def _early_limits(whole: FrozenTask, first: int) -> list[int]:
    """None where a limit takes the start of the data, which need not be like the rest. A table's limit is its rows."""
    shape = whole.frozen.definition["shape"]
    if shape != "table" and (shape == "stream" or not whole.conditions.rules.shuffled):
        return []
    parts = [shard.size for shard in whole.frozen.shards] if shape == "table" else [_size(whole)]
    limits = sequential.doubling(_SMALLEST_LIMIT, max(parts))
    return [limit for limit in limits if sum(min(limit, part) for part in parts) >= first]


def wait_for(ledger: Ledger, services: LocalServices, on_progress: OnProgress, awaited: Sequence[str]) -> list[Entry]:
    def read() -> list[Entry]:
        return [entry for each in awaited for entry in progress.entries_of(ledger, each, scores=False)]

    for entries in polls(services, read):
        on_progress(entries)
    return entries


def answerable(submitter: Submitter, ledger: Ledger, model: ResolvedModel, task: FrozenTask) -> bool:
    """False if the model's files are gone, and its stored responses do not cover the task."""
    try:
        return not model.deleted or bool(submitter.order(ledger, [model], [task]))
    except InputError:
        return False


def model_in(submitter: Submitter, places: Sequence[Name], naming: Naming, fingerprint: str) -> ResolvedModel | None:
    """From the first of `places` that still has these weights."""
    for place in listed(places):
        with suppress(InputError):
            if (model := submitter.model(place, naming)).ref.fingerprint == fingerprint:
                return model
    return None


def model_behind(submitter: Submitter, ledger: Ledger, run: Run, holds: Sequence[Name] = ()) -> ResolvedModel:
    """The model of a stored run. Where its files are gone, its stored responses serve."""
    naming = Naming(run.model, run.source, run.series, run.step)
    if model := model_in(submitter, [*holds, run.source], naming, run.fingerprint):
        return model
    return ResolvedModel(
        naming, records.spec_of(ledger, run.key).ref, None, frozenset(get_args(Capability)), deleted=True
    )


def model_named(submitter: Submitter, ledger: Ledger, given: str) -> ResolvedModel:
    """As `submit` takes it, or else as `compare` does."""
    try:
        return submitter.named([given], ledger=ledger, last=True)[0]
    except InputError:
        with suppress(InputError):
            for result in reversed(baseline_results(ledger, given).values()):
                return model_behind(submitter, ledger, result.run)
        raise


def unjudged(entry: Entry, metric: str) -> Cell:
    """The cell of a job that has no result. A checkpoint that has diverged is a regression."""
    run, cause = entry.run, entry.error or str(entry.state)
    diverged = DivergedError.is_told_by(entry.error)
    return Cell(run.benchmark, run.k, metric, "regressed" if diverged else "missing", new_key=run.key, notes=(cause,))


@dataclass(frozen=True)
class Contest:
    """The two models of one cell."""

    cell: CellName
    base: ResolvedModel
    new: ResolvedModel
    noise: Mapping[str, float] = field(default_factory=dict)
    follow_gains: bool = False


def compare_sequentially(
    submitter: SequentialSubmitter, ledger: Ledger, contests: Sequence[Contest], gate: Thresholds, wait: Wait
) -> list[Cell]:
    looks = [submitter.looks[contest.cell] for contest in contests]
    models = [model for contest in contests for model in (contest.base, contest.new)]

    def look(due: Mapping[int, int]) -> dict[int, tuple[Cell, Difference | None] | None]:
        wanted: dict[int, dict[CellName, FrozenTask]] = {}
        possible = {}
        for at, number in due.items():
            contest, task = contests[at], looks[at][number]
            if all(answerable(submitter, ledger, model, task) for model in (contest.base, contest.new)):
                possible[at] = contest
                for model in (contest.base, contest.new):
                    wanted.setdefault(models.index(model), {})[contest.cell] = task
        submitted = {n: submitter.submit(ledger, [models[n]], list(of.values())).id for n, of in wanted.items()}
        results = records.results_in(ledger, "id", [entry.id for entry in wait(list(submitted.values()))])
        entries = {
            (n, entry.run.cell): entry
            for n, submission in submitted.items()
            for entry in progress.entries_of(ledger, submission, scores=False)
        }

        def paired(contest: Contest) -> tuple[Cell, Difference | None]:
            base, new = (entries[models.index(model), contest.cell] for model in (contest.base, contest.new))
            if base.id not in results:
                run, cause = base.run, f"BASE: {base.error or base.state}"
                return Cell(run.benchmark, run.k, "accuracy", "missing", base_model=run.model, notes=(cause,)), None
            if new.id not in results:
                return unjudged(new, results[base.id].summary.metric), None
            return pair(results[base.id], results[new.id], partial(records.sample, ledger))

        return {at: paired(possible[at]) if at in possible else None for at in due}

    schedules = [
        sequential.Schedule(list(map(_size, tasks)), contest.noise, contest.follow_gains)
        for contest, tasks in zip(contests, looks, strict=True)
    ]
    cells = sequential.run(schedules, look, gate, submitter.budget)
    gone = "a model's files are gone, and it has no stored responses to these instances"
    return [cells.get(at) or Cell(*each.cell, "accuracy", "missing", notes=(gone,)) for at, each in enumerate(contests)]


def missing_cells(unavailable: Sequence[Unavailable], *notes: str) -> list[Cell]:
    lacking = (each for each in unavailable if not each.skipped)
    return [Cell(each.benchmark, 0, "accuracy", "missing", notes=(each.reason, *notes)) for each in lacking]


def gate(
    base: Name, new: Name, *, on_progress: OnProgress = lambda entries: None, **options: Unpack[GateOptions]
) -> Comparison:
    """Evaluate both models until every cell is decided. The keyword arguments are the options of `evalq gate`."""
    options = checked(GateOptions, options)
    rule = Thresholds(**part(Tolerance, options), detect=options.get("detect", DEFAULT_DETECT))
    submitter = SequentialSubmitter.within(options.get("budget"), options)
    settings, leaderboards = submitter.settings, set[str]()
    with ledger_of(settings) as ledger, LocalServices(settings, ledger, submitter.devices) as services:
        names = listed([base, new])
        try:
            before, after = submitter.named(names, ledger=ledger, last=True)  # together, so that their names differ
        except InputError:
            before, after = (model_named(submitter, ledger, name) for name in names)
        tasks, unavailable = submitter.frozen
        for model in (before, after):
            tasks, refused = plan.supported(model, tasks)
            unavailable = unavailable + refused

        def wait(awaited: Sequence[str]) -> list[Entry]:
            try:
                entries = wait_for(ledger, services, on_progress, awaited)
            except KeyboardInterrupt:
                for submission in awaited:
                    submissions.cancel(ledger, submission)
                services.see_workers_out()
                raise
            leaderboards.update(entry.leaderboard for entry in entries)
            return entries

        contests = [Contest((task.benchmark, task.frozen.k), before, after) for task in tasks]
        cells = compare_sequentially(submitter, ledger, contests, rule, wait)
        if lag := services.publish(leaderboards):
            log(f"MLflow lags behind ({lag}); the next submit catches up")
        services.see_workers_out()
    skipped = tuple(f"skipped: {each.benchmark}: {each.reason}" for each in unavailable if each.skipped)
    return Comparison(names[0], names[1], (*cells, *missing_cells(unavailable)), rule, skipped)
