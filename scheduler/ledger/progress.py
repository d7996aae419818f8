"""How far submissions and workers are. No query here grows with the number of finished jobs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from evalq.results.scores import Run, Summary
from evalq.scheduler.jobs import State
from evalq.scheduler.ledger.database import NOW, Ledger, clock
from evalq.scheduler.ledger.records import RUN, SUMMARY
from evalq.scheduler.ledger.schema import declines, entries, jobs, records, runs, shards, submissions, workers
from evalq.scheduler.ledger.workers import PROFILE, Profile
from evalq.scheduler.plan import Unavailable

THROUGHPUT_SECONDS = 300
_LISTED = 10
_LEASED = shards.c.until > NOW


@dataclass(frozen=True)
class Entry:
    """One job of a submission."""

    id: str
    board: str
    summary_id: str
    run: Run
    state: State
    reused: bool
    work: int
    work_left: float
    summary: Summary | None
    error: str | None
    waiting: str | None
    """Why no worker can run it."""
    unseen: bool = False
    """Every worker that could run it has declined its model."""


def _hindrance(worker: Profile, shard: sa.Row[*tuple[object, ...]], declined: dict[tuple[str, str], str]) -> str | None:
    if shard.version != worker.version:
        return f"runs version {worker.version} of the benchmarks, not {shard.version}; install the same evalq on both"
    if shard.remote_code and not worker.remote_code:
        return "does not allow a model's own code; start it with --allow-remote-code"
    return declined.get((worker.id, shard.loadable))


def entries_of(ledger: Ledger, submission: str, *, scores: bool = True) -> list[Entry]:
    own = entries.c.submission == submission
    columns = [
        runs.c.id,
        runs.c.board,
        runs.c.summary.label("summary_id"),
        runs.c.run,
        entries.c.reused,
        entries.c.withdrawn,
    ]
    columns += [
        jobs.c.key,
        jobs.c.state,
        jobs.c.work,
        jobs.c.error,
        jobs.c.summary if scores else sa.null().label("summary"),
    ]
    listing = sa.select(*columns).select_from(entries.join(runs).join(jobs, jobs.c.key == entries.c.job)).where(own)
    kinds = (shards.c.job, shards.c.queue, shards.c.version, shards.c.remote_code, shards.c.loadable)
    sums = (
        sa.func.sum(shards.c.work * (1 - shards.c.progress)).label("left"),
        sa.func.count().filter(_LEASED).label("leased"),
    )
    with ledger.read() as db:
        rows = db.execute(listing.order_by(entries.c.position)).all()
        wanted = shards.c.job.in_(sa.select(entries.c.job).where(own))
        unfinished = {row.job: row for row in db.execute(sa.select(*kinds, *sums).where(wanted).group_by(*kinds))}
        alive = [
            PROFILE.validate_python(row)
            for row in db.scalars(sa.select(workers.c.profile).where(workers.c.until > NOW))
        ]
        declined = {(row.worker, row.loadable): row.reason for row in db.execute(sa.select(declines))}

    found = []
    for row in rows:
        state, waiting, unseen, shard = State(row.state), None, False, unfinished.get(row.key)
        if row.withdrawn and state != State.DONE:
            state, shard = State.CANCELLED, None
        elif shard and shard.leased:
            state = State.RUNNING
        elif shard:
            listening = [worker for worker in alive if not worker.queues or shard.queue in worker.queues]
            causes = [(worker.host, _hindrance(worker, shard, declined)) for worker in listening]
            if not listening:
                waiting = f'no worker listens on the queue "{shard.queue}"' if alive else "no worker is alive"
            elif all(cause for _, cause in causes):
                waiting = "; ".join(dict.fromkeys(f"the worker on {host} {cause}" for host, cause in causes))
                unseen = any((worker.id, shard.loadable) in declined for worker in listening)
        summary = SUMMARY.validate_python(row.summary) if row.summary else None
        left = float(shard.left) if shard else 0
        run = RUN.validate_python(row.run)
        found.append(
            Entry(
                row.id,
                row.board,
                row.summary_id,
                run,
                state,
                row.reused,
                row.work,
                left,
                summary,
                row.error,
                waiting,
                unseen,
            )
        )
    return found


def unavailable_in(ledger: Ledger, submission: str) -> list[Unavailable]:
    with ledger.read() as db:
        listed = db.execute(sa.select(submissions.c.unavailable).where(submissions.c.id == submission)).scalar_one()
    return [Unavailable(**fields) for fields in listed]


def finished(ledger: Ledger, keys: Collection[str]) -> set[tuple[str, int | None]]:
    """The committed shards of these jobs, and `(key, None)` for each job that is done."""
    with ledger.read() as db:
        done = db.scalars(sa.select(jobs.c.key).where(jobs.c.key.in_(keys), jobs.c.state == State.DONE)).all()
        parts = db.execute(sa.select(records.c.job, records.c.number).where(records.c.job.in_(keys))).all()
    return {*((key, None) for key in done), *((key, number) for key, number in parts)}


@dataclass(frozen=True)
class Queue:
    name: str
    jobs: int
    shards: int
    running: int


@dataclass(frozen=True)
class Worker:
    id: str
    host: str
    pid: int
    device: str
    queues: Sequence[str]
    model: str | None
    shard: str | None
    seen_seconds_ago: float
    alive: bool


@dataclass(frozen=True)
class Overview:
    queues: list[Queue]
    workers: list[Worker]
    instances_per_second: float
    failures: list[dict[str, object]]
    open_submissions: dict[str, int]
    """The number of jobs that each still waits for."""


def overview(ledger: Ledger) -> Overview:
    counts = sa.select(
        shards.c.queue, sa.func.count(shards.c.job.distinct()), sa.func.count(), sa.func.count().filter(_LEASED)
    )
    waiting = sa.select(entries.c.submission, sa.func.count()).where(
        entries.c.job.in_(sa.select(shards.c.job)), entries.c.wanted
    )
    failed = sa.select(jobs.c.key, jobs.c.error).where(jobs.c.state == State.FAILED).order_by(jobs.c.finished.desc())
    with ledger.read() as db:
        now = clock(db)
        queues = [Queue(*row) for row in db.execute(counts.group_by(shards.c.queue).order_by(shards.c.queue))]
        held = db.execute(
            sa.select(shards.c.worker, shards.c.job, shards.c.label).where(shards.c.worker.is_not(None))
        ).all()
        failures = db.execute(failed.limit(_LISTED)).all()
        names = sa.select(runs.c.job, runs.c.model, runs.c.benchmark, runs.c.k).order_by(runs.c.submitted)
        named = {
            row.job: row
            for row in db.execute(names.where(runs.c.job.in_([*(h.job for h in held), *(f.key for f in failures)])))
        }
        rows = db.execute(sa.select(workers).order_by(workers.c.id)).all()
        prints = {row.model for row in rows if row.model}
        models = {p: db.scalar(sa.select(runs.c.model).where(runs.c.fingerprint == p).limit(1)) for p in prints}
        recent = db.scalar(sa.select(sa.func.sum(records.c.n)).where(records.c.finished > now - THROUGHPUT_SECONDS))
        open_submissions = dict(db.execute(waiting.group_by(entries.c.submission)).all())

    doing: dict[str, str | None] = defaultdict(lambda: None)
    doing |= {each.worker: f"{named[each.job].benchmark} k={named[each.job].k}, {each.label}" for each in held}
    listed = []
    for row in rows:
        own = PROFILE.validate_python(row.profile)
        state = models.get(row.model), doing[own.id], now - row.seen, row.until > now
        listed.append(Worker(own.id, own.host, own.pid, own.device, own.queues, *state))
    causes = [
        {"key": key, "model": named[key].model, "benchmark": named[key].benchmark, "k": named[key].k, "error": error}
        for key, error in failures
    ]
    return Overview(queues, listed, (recent or 0) / THROUGHPUT_SECONDS, causes, open_submissions)
