"""What a monitoring system asks of the ledger, beyond the overview."""

from dataclasses import dataclass

import sqlalchemy as sa

from evalq.scheduler.ledger.database import NOW, Ledger
from evalq.scheduler.ledger.leases import LEASED
from evalq.scheduler.ledger.schema import checkpoints, entries, jobs, records, runs, shards, submissions
from evalq.scheduler.queue.jobs import State

_WINDOW_SECONDS = 300


@dataclass(frozen=True)
class Readings:
    oldest_waiting: dict[str, float]
    """By queue, the seconds since the submission of its oldest shard that no worker holds."""
    tokens_per_second: float
    failed_jobs: int
    last_verdicts: dict[str, float]
    """By series, the time of its latest verdict."""


def readings(ledger: Ledger) -> Readings:
    waiting = (
        sa.select(entries.c.queue, NOW - sa.func.min(submissions.c.created))
        .join_from(entries, submissions)
        .where(entries.c.wanted, entries.c.job.in_(sa.select(shards.c.job).where(~LEASED)))
        .group_by(entries.c.queue)
    )
    recent = sa.select(records.c.cost).where(records.c.finished > NOW - _WINDOW_SECONDS)
    failed = sa.select(sa.func.count()).where(jobs.c.state == State.FAILED)
    # Only a checkpoint that was submitted has runs, which carry the name of the series.
    watches = (
        sa.select(sa.func.max(checkpoints.c.summary), sa.func.max(checkpoints.c.judged))
        .where(checkpoints.c.comparison.is_not(None), checkpoints.c.judged.is_not(None))
        .group_by(checkpoints.c.watch)
    )
    name = sa.select(runs.c.run["series"].as_string()).limit(1)
    with ledger.read() as db:
        oldest = {queue: max(seconds, 0) for queue, seconds in db.execute(waiting)}
        tokens = sum(cost["computed_tokens"] for cost in db.scalars(recent))
        verdicts = {
            series: judged
            for summary, judged in sorted(db.execute(watches), key=lambda row: row[1])
            if (series := db.scalar(name.where(runs.c.summary == summary)))
        }
        return Readings(oldest, tokens / _WINDOW_SECONDS, db.execute(failed).scalar_one(), verdicts)
