"""A submission: where it stands, waiting for it, and withdrawing it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from evalq.errors import InputError
from evalq.home import ledger_of
from evalq.results.records.scores import Cost, Result
from evalq.scheduler.ledger import progress, publications, submissions
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.overview import Overview, overview
from evalq.scheduler.ledger.progress import Entry
from evalq.scheduler.queue.jobs import State
from evalq.scheduler.queue.plan import Unavailable
from evalq.settings import Settings
from evalq.submitting.stalls import STARTING, Stall, stalls
from evalq.workers.gpus.devices import Device, any_worker, choose

if TYPE_CHECKING:
    import pandas

    from evalq.results.reports.report import Report

NOTHING_YET = "Nothing has been submitted yet. Start with `evalq submit`."


@dataclass(frozen=True)
class JobStatus:
    key: str
    model: str
    benchmark: str
    k: int
    state: State
    reused: bool
    n: int
    metrics: dict[str, float]
    cost: Cost
    run_id: str | None
    error: str | None
    dtype: str
    split: str
    partial: bool
    shots: float | None
    """The mean number of demonstrations that fit."""
    left_out: dict[str, str]
    signatures: dict[str, str]
    notes: tuple[str, ...]
    waiting: str | None
    """Why no worker can run it."""


@dataclass(frozen=True)
class Status:
    submission: str
    jobs: list[JobStatus]
    unavailable: list[Unavailable]
    links: dict[str, dict[str, str]]
    """MLflow's stored views, by conditions and title."""
    unpublished: str | None
    """Why MLflow lags behind, if it does. Any later `submit` or worker catches up."""
    results: list[Result] = field(repr=False)
    stalls: Sequence[Stall] = ()
    """What the unfinished jobs wait for."""

    @property
    def complete(self) -> bool:
        """No job has failed or been cancelled, and no benchmark is missing but for those that were skipped."""
        lost = any(job.state in (State.FAILED, State.CANCELLED) for job in self.jobs)
        return not lost and all(each.skipped for each in self.unavailable)

    def report(self) -> "Report":
        from evalq.results.reports.report import Report

        grid: dict[tuple[str, int], dict[str, Result]] = {}
        for result in self.results:
            grid.setdefault(result.run.cell, {})[result.run.model] = result
        return Report(tuple(dict.fromkeys(result.run.model for result in self.results)), grid)

    def scores(self) -> "pandas.DataFrame":
        """As `evalq.scores`, for the jobs that are done."""
        from evalq.results.reports.frame import scores_frame

        return scores_frame(self.report())

    def to_dict(self) -> dict[str, Any]:
        lists = {name: [asdict(each) for each in getattr(self, name)] for name in ("jobs", "unavailable")}
        return {"submission": self.submission, **lists, "links": self.links, "unpublished": self.unpublished}


def _cost_since(total: Cost, earlier: Cost) -> Cost:
    amounts = {name: max(value - getattr(earlier, name), 0) for name, value in vars(total).items() if name != "path"}
    return Cost(**amounts, path=total.path)


def _job(entry: Entry, run_id: str | None) -> JobStatus:
    run, summary = entry.run, entry.summary
    return JobStatus(
        key=run.key,
        model=run.model,
        benchmark=run.benchmark,
        k=run.k,
        state=entry.state,
        reused=entry.reused,
        n=summary.n if summary else 0,
        metrics=summary.numbers() if summary else {},
        cost=_cost_since(summary.cost, entry.spent) if summary else Cost(),
        run_id=run_id if summary else None,
        error=entry.error,
        dtype=run.dtype,
        split=run.split,
        partial=run.partial,
        shots=summary.shots if summary else None,
        left_out=summary.left_out if summary else {},
        signatures=summary.signatures if summary else {},
        notes=run.notes + (summary.notes if summary else ()),
        waiting=entry.waiting,
    )


def links_of(settings: Settings, ledger: Ledger, leaderboards: Mapping[str, object]) -> dict[str, dict[str, str]]:
    found = publications.published(ledger, settings.destination, leaderboards)
    return {
        str(name): {title: settings.mlflow_address + path for title, path in found[leaderboard]["links"].items()}
        for leaderboard, name in leaderboards.items()
        if "links" in found.get(leaderboard, ())
    }


@dataclass(frozen=True)
class Submission:
    id: str
    _settings: Settings = field(repr=False)
    _devices: Sequence[Device] | None = field(default=None, repr=False)

    @classmethod
    def find(cls, given: str | None = None) -> "Submission":
        """By the start of its id, or the latest."""
        if (found := look_up(Settings.load(), given)) is None:
            raise InputError(NOTHING_YET)
        return found

    def status(self) -> Status:
        with ledger_of(self._settings) as ledger:
            return self._status(ledger)

    def _status(self, ledger: Ledger, unpublished: str | None = None) -> Status:
        settings, entries = self._settings, progress.entries_of(ledger, self.id)
        stalled = stalls(settings, ledger, entries)
        if settings.embedded and any(entry.waiting == progress.NO_WORKER for entry in entries) and any_worker(settings):
            entries = [replace(entry, waiting=entry.waiting and STARTING) for entry in entries]
        leaderboards = {entry.leaderboard: entry.run.leaderboard for entry in entries}
        runs = publications.published(ledger, settings.destination, [entry.id for entry in entries])
        errors = publications.backlog(ledger, settings.destination, leaderboards)
        return Status(
            self.id,
            [_job(entry, runs.get(entry.id, {}).get("run_id")) for entry in entries],
            progress.unavailable_in(ledger, self.id),
            links_of(settings, ledger, leaderboards),
            unpublished or next(filter(None, errors), None),
            [Result(entry.run, entry.summary, 0) for entry in entries if entry.summary],
            stalled,
        )

    def detach(self) -> None:
        """See to it that its runs reach MLflow with nobody waiting, also if there is nothing to compute."""
        from evalq.submitting.local_services import start_workers

        with ledger_of(self._settings) as ledger:
            start_workers(self._settings, ledger, self._devices or ())

    def wait(
        self, timeout: float | None = None, on_progress: Callable[[Sequence[Entry]], None] | None = None
    ) -> Status:
        """Until every job has ended and MLflow has it. An interrupt or a `TimeoutError` leaves the work running."""
        from evalq.submitting.local_services import LocalServices
        from evalq.submitting.waiting import polls

        settings, started = self._settings, time.monotonic()
        devices = choose(settings).devices if self._devices is None and settings.embedded else self._devices or ()
        with ledger_of(settings) as ledger, LocalServices(settings, ledger, devices) as services:
            for entries in polls(services, partial(progress.entries_of, ledger, self.id, scores=False)):
                if on_progress:
                    on_progress(entries)
                is_late = timeout is not None and time.monotonic() - started > timeout
                if is_late and not (entries and all(entry.state.ended for entry in entries)):
                    raise TimeoutError(f"Submission {self.id} has not ended after {timeout:g} seconds.")
            while True:
                with services.through_outages():
                    unpublished = services.publish({entry.leaderboard for entry in entries})
                    services.see_workers_out()
                    return self._status(ledger, unpublished)
                time.sleep(1)

    def cancel(self) -> tuple[int, int]:
        """Gives the number of jobs that stop, and of those that go on for another submission. Finished shards stay."""
        from evalq.submitting.local_services import LocalServices

        with ledger_of(self._settings) as ledger:
            counts = submissions.cancel(ledger, self.id)
            LocalServices(self._settings, ledger, self._devices or ()).see_workers_out()
        return counts


def look_up(settings: Settings, given: str | None) -> Submission | None:
    """None if no id is given and nothing has been submitted."""
    with ledger_of(settings) as ledger:
        found = submissions.find(ledger, given)
    return Submission(found, settings) if found else None


def overview_of(settings: Settings) -> Overview:
    with ledger_of(settings) as ledger:
        return overview(ledger)


def status(submission: str | None = None) -> Status:
    """Where a submission stands. Without an id, the latest."""
    return Submission.find(submission).status()
