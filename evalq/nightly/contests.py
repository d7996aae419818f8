"""Evaluates two models in growing steps, and stops each cell once it is decided. `gate`, `watch` and `bisect` use it.

An analysis is of an ordinary job at a limit, and a larger limit computes only the new instances. So nothing but the
jobs is stored: started again, a comparison takes the same steps, finds them done, and reaches the same verdict.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

from evalq.api.lookup import baseline_results
from evalq.errors import DivergedError, InputError
from evalq.home import Say, log
from evalq.options.evaluation import Evaluation
from evalq.options.flags import Name, listed
from evalq.results.records.scores import Result, Run, measure_of
from evalq.results.verdicts import sequential
from evalq.results.verdicts.noise import Past, with_noise
from evalq.results.verdicts.pairing import Load, pair
from evalq.results.verdicts.verdict import Cell, Test, Thresholds, judge
from evalq.scheduler.ledger import progress, records, submissions
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.progress import Entry
from evalq.scheduler.models.refs import Naming, ResolvedModel
from evalq.scheduler.queue import plan
from evalq.scheduler.queue.plan import FrozenTask, Unavailable
from evalq.submitting.local_services import LocalServices
from evalq.submitting.resolving import deleted_model
from evalq.submitting.submitter import Submitter
from evalq.submitting.waiting import OnProgress, polls
from evalq.tasks.builtin.catalogue import SUITES, Work

DEFAULT_DETECT = 2.5
_SMALLEST_LIMIT = 32  # two blocks of a table's rows
_EARLY = "an interim analysis of a sequential comparison, which may have stopped here because of this score"

CellName = tuple[str, int]
Wait = Callable[[Sequence[str]], list[Entry]]
"""Gives the entries of some submissions, once all have ended."""


class _WithoutSuiteLimits(plan.Selection):
    def work(self) -> list[Work]:
        """A built-in suite's limit is there to save time, as stopping early does."""
        built_in = {(work.benchmark.name, work.limit) for suite in self.suites for work in SUITES.get(suite, ())}
        return [replace(w, limit=None) if (w.benchmark.name, w.limit) in built_in else w for w in super().work()]


class SequentialSubmitter(Submitter):
    """Freezes every cell at the size of each of its analyses. Left to itself, it submits the first."""

    budget: int | None
    steps: dict[CellName, list[FrozenTask]]

    @classmethod
    def within(cls, budget: int | None, options: Evaluation, say: Say = log) -> Self:
        submitter = cls.of(options, say)
        submitter.budget, submitter.selection = budget, _WithoutSuiteLimits(**vars(submitter.selection))
        submitter.work = submitter.selection.work()
        return submitter

    @cached_property
    def frozen(self) -> tuple[list[FrozenTask], list[Unavailable]]:
        sources, first = replace(self.sources, encoding=self.selection.encoding), sequential.FIRST_SIZE
        wholes, unavailable = self.freeze()
        while self.budget is not None and first > 2 * _SMALLEST_LIMIT and first * len(wholes) > self.budget:
            first //= 2
        benchmarks = {work.benchmark.name: work.benchmark for work in self.work}

        def early(whole: FrozenTask, limit: int) -> FrozenTask:
            task = plan.at_limit(whole, benchmarks[whole.benchmark], sources, limit)
            return replace(task, frozen=replace(task.frozen, notes=(*task.frozen.notes, _EARLY)))

        self.steps = {}
        for whole in wholes:
            # `limits` gives them MLflow runs apart from full runs, with every cell in the first.
            tasks = [early(whole, limit) for limit in _early_limits(whole, first)]
            named = [replace(t, limits=f"step {n}, from {first} instances") for n, t in enumerate(tasks or [whole], 1)]
            self.steps[whole.benchmark, whole.frozen.k] = [*named, whole] if tasks else named
        firsts = [tasks[0] for tasks in self.steps.values()]
        if self.budget is not None and (needed := sum(map(_size, firsts))) > self.budget:
            raise InputError(f"The first analysis of these cells takes {needed:,} instances. Raise --budget to that.")
        return firsts, unavailable

    def has_data(self, cells: Iterable[CellName]) -> bool:
        """Whether every one of these cells still has its data."""
        return bool(self.frozen[0]) and self.steps.keys() >= set(cells)


def _size(task: FrozenTask) -> int:
    return sum(shard.size for shard in task.frozen.shards)


def _early_limits(whole: FrozenTask, first: int) -> list[int]:
    """None where a limit takes the start of the data, which need not be like the rest. A table's limit is its rows."""
    shape = whole.frozen.definition["shape"]
    if shape != "table" and (shape in ("stream", "harness") or not whole.conditions.rules.shuffled):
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


@contextmanager
def waiting(submitter: Submitter, ledger: Ledger, on_progress: OnProgress) -> Iterator[Wait]:
    """For a command whose jobs stop when it is interrupted. At the end it sees that MLflow has them."""
    leaderboards = set[str]()
    with LocalServices(submitter.settings, ledger, submitter.devices) as services:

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

        yield wait
        if lag := services.publish(leaderboards):
            log(f"MLflow lags behind ({lag}); the next submit catches up")
        services.see_workers_out()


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
    return deleted_model(ledger, naming, records.spec_of(ledger, run.key).ref)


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
    past: Mapping[str, Past] = field(default_factory=dict)
    """By the name of the metric that may decide."""
    follow_gains: bool = False


def paired(base: Result, new: Result, load: Load, past: Mapping[str, Past]) -> Test:
    """The test of two results, with the noise between checkpoints if the cell's history shows any."""
    test = pair(base, new, load)
    if test.cell.metric not in past:
        return test
    return with_noise(test, measure_of(test.cell.metric, [base, new]), load(base.run.key), past[test.cell.metric])


def compare_sequentially(
    submitter: SequentialSubmitter, ledger: Ledger, contests: Sequence[Contest], thresholds: Thresholds, wait: Wait
) -> list[Cell]:
    steps = [submitter.steps[contest.cell] for contest in contests]
    models = [model for contest in contests for model in (contest.base, contest.new)]

    def analyse(due: Mapping[int, int]) -> dict[int, Test | None]:
        wanted: dict[int, dict[CellName, FrozenTask]] = {}
        possible = {}
        for at, number in due.items():
            contest, task = contests[at], steps[at][number]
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

        def test_of(contest: Contest) -> Test:
            base, new = (entries[models.index(model), contest.cell] for model in (contest.base, contest.new))
            if base.id not in results:
                run, cause = base.run, f"BASE: {base.error or base.state}"
                return Test(Cell(*run.cell, "accuracy", "missing", base_model=run.model, notes=(cause,)))
            if new.id not in results:
                return Test(unjudged(new, results[base.id].summary.metric))
            return paired(results[base.id], results[new.id], partial(records.sample, ledger), contest.past)

        return {at: test_of(possible[at]) if at in possible else None for at in due}

    schedules = [
        sequential.Schedule(list(map(_size, tasks)), contest.follow_gains)
        for contest, tasks in zip(contests, steps, strict=True)
    ]
    cells = sequential.run(schedules, analyse, thresholds, submitter.budget)
    gone = "a model's files are gone, and it has no stored responses to these instances"
    return [cells.get(at) or Cell(*each.cell, "accuracy", "missing", notes=(gone,)) for at, each in enumerate(contests)]


def missing_cells(unavailable: Sequence[Unavailable], thresholds: Thresholds, *notes: str) -> list[Cell]:
    lacking = (each for each in unavailable if not each.skipped)
    cells = [Cell(each.benchmark, 0, "accuracy", "missing", notes=(each.reason, *notes)) for each in lacking]
    return judge([Test(cell) for cell in cells], thresholds)


def common_cells(submitter: Submitter, models: Sequence[ResolvedModel]) -> tuple[list[CellName], list[Unavailable]]:
    """The cells that all of the models can run, and what is left out."""
    tasks, unavailable = submitter.frozen
    for model in models:
        kept, refused = plan.supported(model, submitter.for_model(model, tasks))
        cells = {(task.benchmark, task.frozen.k) for task in kept}
        tasks, unavailable = [task for task in tasks if (task.benchmark, task.frozen.k) in cells], unavailable + refused
    return [(task.benchmark, task.frozen.k) for task in tasks], unavailable
