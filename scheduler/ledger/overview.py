"""The queues, the workers and the latest failures. No query here grows with the number of finished jobs."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from evalq.scheduler.ledger.database import Ledger, clock, lasts
from evalq.scheduler.ledger.leases import LEASED
from evalq.scheduler.ledger.schema import entries, jobs, records, runs, shards, workers
from evalq.scheduler.ledger.workers import PROFILE
from evalq.scheduler.queue.jobs import State

_THROUGHPUT_SECONDS = 300
_LISTED = 10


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
    wishes = sa.select(entries.c.job, entries.c.queue).where(entries.c.wanted).distinct().subquery()
    counts = sa.select(
        wishes.c.queue, sa.func.count(shards.c.job.distinct()), sa.func.count(), sa.func.count().filter(LEASED)
    ).join_from(shards, wishes, wishes.c.job == shards.c.job)
    waiting = sa.select(entries.c.submission, sa.func.count()).where(
        entries.c.job.in_(sa.select(shards.c.job)), entries.c.wanted
    )
    failed = sa.select(jobs.c.key, jobs.c.error).where(jobs.c.state == State.FAILED).order_by(jobs.c.finished.desc())
    alive = lasts(workers.c.seen, workers.c.until).label("alive")
    with ledger.read() as db:
        now = clock(db)
        queues = [Queue(*row) for row in db.execute(counts.group_by(wishes.c.queue).order_by(wishes.c.queue))]
        held = db.execute(
            sa.select(shards.c.worker, shards.c.job, shards.c.label)
            .where(shards.c.worker.is_not(None))
            .order_by(shards.c.answered.desc())  # a worker shows its model's shard rather than its scorer's
        ).all()
        failures = db.execute(failed.limit(_LISTED)).all()
        names = sa.select(runs.c.job, runs.c.model, runs.c.benchmark, runs.c.k).order_by(runs.c.submitted)
        named = {
            row.job: row
            for row in db.execute(names.where(runs.c.job.in_([*(h.job for h in held), *(f.key for f in failures)])))
        }
        rows = db.execute(sa.select(workers, alive).order_by(workers.c.id)).all()
        prints = {row.model for row in rows if row.model}
        models = {p: db.scalar(sa.select(runs.c.model).where(runs.c.fingerprint == p).limit(1)) for p in prints}
        recent = db.scalar(sa.select(sa.func.sum(records.c.n)).where(records.c.finished > now - _THROUGHPUT_SECONDS))
        open_submissions = dict(db.execute(waiting.group_by(entries.c.submission)).all())

    doing = {each.worker: f"{named[each.job].benchmark} k={named[each.job].k}, {each.label}" for each in held}
    listed = []
    for row in rows:
        profile = PROFILE.validate_python(row.profile)
        state = models.get(row.model), doing.get(profile.id), now - row.seen, row.alive
        listed.append(Worker(profile.id, profile.host, profile.pid, profile.device, profile.queues, *state))
    causes = [
        {"key": key, "model": named[key].model, "benchmark": named[key].benchmark, "k": named[key].k, "error": error}
        for key, error in failures
    ]
    return Overview(queues, listed, (recent or 0) / _THROUGHPUT_SECONDS, causes, open_submissions)
