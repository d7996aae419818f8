"""How far a submission's jobs are. No query here grows with the number of finished jobs."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from evalq.results.records.scores import Cost, Run, Summary
from evalq.scheduler.ledger.database import Ledger, clock, lasts
from evalq.scheduler.ledger.leases import LEASED
from evalq.scheduler.ledger.records import RUN, SUMMARY, of_models
from evalq.scheduler.ledger.schema import attempts, declines, entries, jobs, runs, shards, submissions, workers
from evalq.scheduler.ledger.workers import PROFILE, Profile
from evalq.scheduler.models.names import KnownModel
from evalq.scheduler.queue.jobs import State
from evalq.scheduler.queue.plan import Unavailable

NO_WORKER = "no worker is alive"


@dataclass(frozen=True)
class Entry:
    """One job of a submission."""

    id: str
    leaderboard: str
    run: Run
    state: State
    reused: bool
    work: int
    work_left: float
    summary: Summary | None
    error: str | None
    waiting: str | None
    """Why no worker can run it."""
    declined: bool = False
    """Every worker that could run it has declined its model."""
    spent: Cost = Cost()  # noqa: RUF009 (it is frozen)
    """What the job had cost before this submission."""


_Shards = sa.Row[*tuple[Any, ...]]
"""A job's open shards that are alike in what they need."""


def _hindrance(worker: Profile, shard: _Shards, declined: dict[tuple[str, str], str]) -> str | None:
    if shard.version != worker.version:
        return f"runs version {worker.version} of the benchmarks, not {shard.version}; install the same evalq on both"
    if worker.kind == "scorer" and not shard.answered:
        return "only scores; start one that runs models"
    if shard.runs_code and not worker.code_execution and shard.answered:
        return "does not run users' code; start it with --allow-code-execution"
    if shard.needs_sandbox and worker.sandbox_problem and shard.answered:
        return f"cannot run generated code. {worker.sandbox_problem}"
    if shard.remote_code and not worker.remote_code and not shard.answered:
        return "does not allow a model's own code; start it with --allow-remote-code"
    return None if shard.answered else declined.get((worker.id, shard.model_key))


def _waiting(
    shard: _Shards, queues: set[str], alive: list[Profile], declined: dict[tuple[str, str], str]
) -> str | None:
    listening = [worker for worker in alive if not worker.queues or queues.intersection(worker.queues)]
    causes = [(worker.host, _hindrance(worker, shard, declined)) for worker in listening]
    if not listening:
        advice = f"Start one with `evalq worker --queue {min(queues)}`."
        return f'no worker listens on the queue "{min(queues)}". {advice}' if alive else NO_WORKER
    if all(cause for _, cause in causes):
        return "; ".join(dict.fromkeys(f"the worker on {host} {cause}" for host, cause in causes))
    return str(shard.waiting) if shard.waiting else None


def entries_of(ledger: Ledger, submission: str, *, scores: bool = True) -> list[Entry]:
    of_submission = entries.c.submission == submission
    columns = [runs.c.id, runs.c.leaderboard, runs.c.run, *entries.c["reused", "withdrawn", "spent", "queue"]]
    summary = jobs.c.summary if scores else sa.null().label("summary")
    listing = sa.select(*columns, *jobs.c["key", "state", "work", "error"], summary).where(of_submission)
    listing = listing.select_from(entries.join(runs).join(jobs, jobs.c.key == entries.c.job))
    kinds = shards.c["job", "answered", "version", "remote_code", "runs_code", "needs_sandbox", "model_key"]
    sums = (
        sa.func.sum(shards.c.work * (1 - shards.c.progress)).label("left"),
        sa.func.count().filter(LEASED).label("leased"),
        sa.func.max(shards.c.waiting).label("waiting"),
    )
    keys, unfinished, queues = sa.select(entries.c.job).where(of_submission), defaultdict(list), defaultdict(set)
    with ledger.read() as db:
        rows = db.execute(listing.order_by(entries.c.position)).all()
        for alike in db.execute(sa.select(*kinds, *sums).where(shards.c.job.in_(keys)).group_by(*kinds)):
            unfinished[alike.job].append(alike)
        wishes = sa.select(entries.c.job, entries.c.queue).where(entries.c.job.in_(keys.correlate(None)))
        for job, queue in db.execute(wishes.where(entries.c.wanted)):
            queues[job].add(queue)
        profiles = db.scalars(sa.select(workers.c.profile).where(lasts(workers.c.seen, workers.c.until)))
        alive = list(map(PROFILE.validate_python, profiles))
        reasons = {(row.worker, row.model_key): row.reason for row in db.execute(sa.select(declines))}

    found = []
    for row in rows:
        state, waiting, groups = State(row.state), None, unfinished[row.key]
        if row.reused:  # another submission may be running it again
            state, groups = State.DONE, []
        elif row.withdrawn and state != State.DONE:
            state, groups = State.CANCELLED, []
        elif any(alike.leased for alike in groups):
            state = State.RUNNING
        elif all(causes := [_waiting(alike, queues[row.key] or {row.queue}, alive, reasons) for alike in groups]):
            waiting = next(iter(causes), None)
        to_ask = [alike for alike in groups if not alike.answered]
        found.append(
            Entry(
                id=row.id,
                leaderboard=row.leaderboard,
                run=RUN.validate_python(row.run),
                state=state,
                reused=row.reused,
                work=row.work,
                work_left=sum(float(alike.left) for alike in to_ask),
                summary=SUMMARY.validate_python(row.summary) if row.summary and state == State.DONE else None,
                error=None if row.reused else row.error,
                waiting=waiting,
                declined=bool(waiting) and any(key == alike.model_key for _, key in reasons for alike in to_ask),
                spent=Cost(**row.spent or {}),
            )
        )
    return found


def seconds_still(ledger: Ledger, keys: Collection[str]) -> float:
    """Since any of these jobs was last submitted, or had a shard answered or scored."""
    asked = sa.select(sa.func.max(submissions.c.created)).join_from(entries, submissions).where(entries.c.job.in_(keys))
    moved = sa.select(sa.func.max(attempts.c.ended)).where(attempts.c.job.in_(keys), attempts.c.outcome == "done")
    with ledger.read() as db:
        return max(clock(db) - max(db.scalar(asked) or 0, db.scalar(moved) or 0), 0)


def unavailable_in(ledger: Ledger, submission: str) -> list[Unavailable]:
    with ledger.read() as db:
        listed = db.execute(sa.select(submissions.c.unavailable).where(submissions.c.id == submission)).scalar_one()
    return [Unavailable(**fields) for fields in listed]


def skipped_for(ledger: Ledger, models: Collection[KnownModel]) -> set[str]:
    """The benchmarks that these models' suites left out, as they can never be had or run here."""
    theirs = sa.select(entries.c.submission).join_from(entries, runs).where(of_models(models))
    with ledger.read() as db:
        listed = db.scalars(sa.select(submissions.c.unavailable).where(submissions.c.id.in_(theirs))).all()
    return {each["benchmark"] for unavailable in listed for each in unavailable if each["skipped"]}
