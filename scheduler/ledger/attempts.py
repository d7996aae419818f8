"""Every claim of a shard and how it ended, so that a job's history can be read from any machine."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sa

from evalq.scheduler.ledger.database import NOW, Ledger, lasts
from evalq.scheduler.ledger.schema import attempts, jobs, runs, shards
from evalq.scheduler.ledger.workers import Profile

Ending = Literal["done", "failed", "crashed", "interrupted", "declined", "postponed"]
Stage = Literal["model", "judge", "scorer"]


@dataclass(frozen=True)
class Attempt:
    shard: str
    stage: Stage
    host: str
    device: str
    started: float
    seconds: float | None
    outcome: str
    """An `Ending`, "running", or "lost" if its worker fell silent or its job was ended meanwhile."""
    error: str | None


@dataclass(frozen=True)
class JobLog:
    key: str
    model: str
    benchmark: str
    k: int
    state: str
    error: str | None
    attempts: list[Attempt]


def begin(db: sa.Connection, token: str, job: str, label: str, stage: Stage, worker: Profile) -> None:
    row = {"token": token, "job": job, "label": label, "host": worker.host}
    row |= {"scoring": stage == "scorer", "judging": stage == "judge"}  # type: ignore[dict-item]
    db.execute(attempts.insert().values(**row, device=worker.device, started=NOW))


def end(db: sa.Connection, token: str, job: str, ending: Ending, error: str | None = None) -> None:
    if ending in ("declined", "postponed"):  # these can repeat for days, so only the last of each cause is kept
        db.execute(
            attempts.delete().where(attempts.c.job == job, attempts.c.outcome == ending, attempts.c.error == error)
        )
    db.execute(attempts.update().where(attempts.c.token == token).values(ended=NOW, outcome=ending, error=error))


def logs(ledger: Ledger, run_ids: Collection[str]) -> list[JobLog]:
    """One for each of these runs' jobs."""
    named = sa.select(jobs.c.key, *runs.c["model", "benchmark", "k"], *jobs.c["state", "error"]).join_from(runs, jobs)
    with ledger.read() as db:
        rows = db.execute(named.where(runs.c.id.in_(run_ids)).order_by(*runs.c["submitted", "model", "benchmark", "k"]))
        found = {row.key: JobLog(**row._mapping, attempts=[]) for row in rows}
        leased = sa.select(shards.c.token).where(shards.c.job.in_(found), lasts(shards.c.since, shards.c.until))
        held = set(db.scalars(leased))
        for row in db.execute(sa.select(attempts).where(attempts.c.job.in_(found)).order_by(attempts.c.started)):
            stage: Stage = "scorer" if row.scoring else "judge" if row.judging else "model"
            outcome = row.outcome or ("running" if row.token in held else "lost")
            seconds = row.ended and row.ended - row.started
            attempt = Attempt(row.label, stage, row.host, row.device, row.started, seconds, outcome, row.error)
            found[row.job].attempts.append(attempt)
    return list(found.values())
