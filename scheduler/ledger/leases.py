"""Shards under lease. Every write carries the lease's token, so work may be repeated but a commit cannot.

A shard is claimed twice: by a model, which commits responses, and then by a scorer, which commits records.
"""

import secrets
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from evalq.results.records.exchanges import Answered
from evalq.results.records.storage import FORMAT, Stored
from evalq.scheduler.ledger import attempts, blobs, responses
from evalq.scheduler.ledger.database import NOW, Ledger, clock, lasts, replace_rows
from evalq.scheduler.ledger.responses import StoredResponses
from evalq.scheduler.ledger.schema import declines, entries, jobs, locations, records, shards
from evalq.scheduler.ledger.submissions import end, lock_queued
from evalq.scheduler.ledger.workers import Profile
from evalq.scheduler.models.locations import Location
from evalq.scheduler.queue.jobs import JobSpec, Lane, State
from evalq.tasks.packing import unpack

MAX_CRASHES = 3
"""Of the model's process, on one shard."""
MAX_ATTEMPTS = 10
"""Claims of one shard that ended in silence. Machines get pre-empted, so this is the more patient limit."""
_DECLINE_SECONDS = 60
LEASED = lasts(shards.c.since, shards.c.until)
DECLINED = lasts(declines.c.until - _DECLINE_SECONDS, declines.c.until)
_LOCATION = TypeAdapter(Location)
_FRESH = {"attempts": 0, "crashes": 0, "waiting": None}


@dataclass(frozen=True)
class Lease:
    id: int
    token: str
    number: int
    label: str
    attempts: int
    answered: bool
    """Its responses are stored, so it is to be scored."""
    responses: str
    """The key that they are filed under."""
    spec: JobSpec
    definition: dict[str, Any]
    blob: bytes

    @property
    def held(self) -> sa.ColumnElement[bool]:
        return (shards.c.id == self.id) & (shards.c.token == self.token)


def _runnable(worker: Profile, lane: Lane) -> sa.ColumnElement[bool]:
    conditions = [shards.c.version == worker.version, shards.c.answered == (lane == "scorer")]
    if worker.queues:  # a job is in the queue of every submission that wants it
        wanted = sa.select(entries.c.job).where(entries.c.wanted, entries.c.queue.in_(worker.queues))
        conditions.append(shards.c.job.in_(wanted))
    if lane == "scorer":
        return sa.and_(*conditions, *([] if worker.code_execution else [~shards.c.runs_code]))
    declined = sa.select(declines.c.model_key).where(declines.c.worker == worker.id, DECLINED)
    conditions += [shards.c.needs_gpu == (lane == "device"), shards.c.model_key.not_in(declined)]
    return sa.and_(*conditions, *([] if worker.remote_code else [~shards.c.remote_code]))


def _twin_is_running(key: sa.ColumnElement[str] | str, shard: sa.ColumnElement[int] | int) -> sa.Exists:
    """Whether another job's shard is having the same responses computed."""
    twin = shards.alias()
    running = ~twin.c.answered & lasts(twin.c.since, twin.c.until)
    return sa.exists().where(twin.c.responses == key, twin.c.id != shard, running)


def _free(lane: Lane, take_over: bool) -> sa.ColumnElement[bool]:
    free = (~LEASED if take_over else shards.c.token.is_(None)) & ~lasts(shards.c.since, shards.c.not_before)
    return free if lane == "scorer" else free & ~_twin_is_running(shards.c.responses, shards.c.id)


@lru_cache(16)
def _pending(worker: Profile, take_over: bool) -> sa.Executable:
    """It is polled, and takes longer to build than to run."""
    unfinished = [sa.exists().where(_runnable(worker, lane)) for lane in worker.lanes]
    free = [found.where(_free(lane, take_over)) for lane, found in zip(worker.lanes, unfinished, strict=True)]
    return sa.select(*unfinished, *free)


def pending_work(ledger: Ledger, worker: Profile, *, take_over: bool = True) -> dict[Lane, bool]:
    """The worker's lanes that have unfinished work, each with whether any of it can be claimed now."""
    with ledger.read() as db:
        row = db.execute(_pending(worker, take_over)).one()
    return {lane: row[len(worker.lanes) + at] for at, lane in enumerate(worker.lanes) if row[at]}


def next_model(ledger: Ledger, worker: Profile, loaded: str) -> JobSpec | None:
    """A job of the model that the worker's device would take after the one that is `loaded`."""
    waiting = sa.select(jobs.c.spec).join(shards, shards.c.job == jobs.c.key)
    waiting = waiting.where(_runnable(worker, "device"), shards.c.token.is_(None), shards.c.model_key != loaded)
    with ledger.read() as db:
        spec = db.scalar(waiting.order_by(shards.c.priority.desc(), shards.c.id).limit(1))
    return JobSpec(**spec) if spec else None


def _term(seconds: float) -> dict[str, Any]:
    return {"since": NOW, "until": NOW + seconds, "not_before": 0}


def claim(
    ledger: Ledger,
    worker: Profile,
    seconds: float,
    lane: Lane = "device",
    *,
    loaded: str = "",
    named: str = "",
    take_over: bool = True,
) -> Lease | None:
    """By priority, then the model that is `loaded`, then the job `named`, then age."""
    preferred = (shards.c.priority, shards.c.model_key == loaded, shards.c.job == named)
    best = sa.select(shards.c.id).where(_runnable(worker, lane), _free(lane, take_over))
    best = best.order_by(*(each.desc() for each in preferred), shards.c.id).limit(1)
    best = best.with_for_update(skip_locked=True, of=shards)
    token = secrets.token_hex(8)
    taken = shards.update().where(shards.c.id == best.correlate(None).scalar_subquery())
    taken = taken.values(token=token, worker=worker.id, progress=0, attempts=shards.c.attempts + 1, **_term(seconds))
    while True:
        with ledger.write() as db:
            if (row := db.execute(taken.returning(shards)).first()) is None:
                return None
            if not (ledger.file or row.answered):  # PostgreSQL lets two workers claim twins at the same moment
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(row.responses.encode()))))
                if db.scalar(sa.select(_twin_is_running(row.responses, row.id))):
                    db.rollback()
                    continue
            of_job = sa.select(jobs.c.spec, jobs.c.definition, blobs.data_of(row.blob)).where(jobs.c.key == row.job)
            spec, definition, data = db.execute(of_job).one()
            attempts.begin(db, token, row.job, row.label, row.answered, worker)
        state = row.number, row.label, row.attempts, row.answered, row.responses
        return Lease(row.id, token, *state, JobSpec(**spec), definition, data)


def renew(ledger: Ledger, lease: Lease, seconds: float, progress: float = 0) -> bool:
    """An owner may renew a lease that has run out, as long as nobody has taken it."""
    with ledger.write() as db:
        renewed = shards.update().where(lease.held).values(progress=progress, **_term(seconds))
        return bool(db.execute(renewed).rowcount)


def _release(db: sa.Connection, lease: Lease, ending: attempts.Ending, error: str | None = None, **values: Any) -> bool:
    freed = shards.update().where(lease.held).values(token=None, worker=None, until=0, progress=0, **values)
    if released := bool(db.execute(freed).rowcount):
        attempts.end(db, lease.token, lease.spec.key, ending, error)
    return released


def commit_responses(ledger: Ledger, lease: Lease, answered: Answered | None) -> bool:
    """Pass the shard on to a scorer. None if all its responses were stored already. False if the lease was lost."""
    with ledger.write() as db:
        keys = lock_queued(db, jobs.c.key == lease.spec.key)
        if not _release(db, lease, "done", None, answered=True, **_FRESH):
            return False
        if answered:
            responses.add(db, lease.responses, lease.spec.key, lease.token, answered)
        _fail_if_unscorable(db, keys)
    return True


def commit_records(ledger: Ledger, lease: Lease, scored: Stored, used: StoredResponses) -> bool:
    """False if the lease was lost. The last shard's commit also sums up the job, which makes it due in MLflow."""
    from evalq.results.records.summarize import summarize  # brings in SciPy, which `status` does without

    key = lease.spec.key
    with ledger.write() as db:
        lock_queued(db, jobs.c.key == key)
        if not db.execute(shards.delete().where(lease.held)).rowcount:
            return False
        attempts.end(db, lease.token, key, "done")
        blobs.keep(db, [scored.prompts])
        row = vars(scored) | {"job": key, "number": lease.number, "format": FORMAT, "prompts": scored.prompts.hash}
        db.execute(records.insert().values(**row, finished=NOW, cost=asdict(used.cost), environment=used.environment))
        if not db.scalar(sa.select(sa.exists().where(shards.c.job == key))):
            query = sa.select(records.c.statistics, records.c.cost, records.c.environment).where(records.c.job == key)
            parts, costs, environments = zip(*db.execute(query.order_by(records.c.number)), strict=True)
            cost, environment = responses.total(costs), responses.merged(environments)
            summary = summarize(lease.definition["metric"], lease.spec.k, list(map(unpack, parts)), cost, environment)
            end(db, [key], State.DONE, summary=asdict(summary))
    return True


def hand_back(ledger: Ledger, lease: Lease, *, answered: bool | None = None) -> None:
    """This counts as no attempt. `answered=False` returns it to the model, after its responses were discarded."""
    with ledger.write() as db:
        answered = lease.answered if answered is None else answered
        _release(db, lease, "interrupted", attempts=shards.c.attempts - 1, answered=answered)


def decline(ledger: Ledger, lease: Lease, worker: Profile, reason: str) -> None:
    """Leave this model's jobs to others for a while."""
    with ledger.write() as db:
        _release(db, lease, "declined", reason, attempts=shards.c.attempts - 1)
        row = {"worker": worker.id, "model_key": lease.spec.ref.key, "reason": reason}
        replace_rows(db, declines, [row | {"until": clock(db) + _DECLINE_SECONDS}])


def postpone(ledger: Ledger, lease: Lease, reason: str, seconds: float) -> None:
    """Keep every worker from this model for a while, as when its server is down. This counts as no attempt."""
    alike = sa.select(shards.c.id).where(shards.c.model_key == lease.spec.ref.key, ~shards.c.answered, ~LEASED)
    alike = sa.select(shards.c.id).where(shards.c.id == lease.id) if lease.answered else alike
    with ledger.write() as db:
        if _release(db, lease, "postponed", reason, attempts=shards.c.attempts - 1):
            paused = shards.update().where(shards.c.id.in_(alike.correlate(None).with_for_update(skip_locked=True)))
            db.execute(paused.values(since=NOW, until=0, not_before=NOW + seconds, waiting=reason))


def crashed(ledger: Ledger, lease: Lease, cause: str) -> None:
    with ledger.write() as db:
        keys = lock_queued(db, jobs.c.key == lease.spec.key)
        crashes = db.scalar(sa.select(shards.c.crashes + 1).where(lease.held))
        if crashes is not None and crashes >= MAX_CRASHES:
            _fail(db, lease, keys, f"Shard {lease.number} ({lease.label}) failed {crashes} times: {cause}")
        else:
            _release(db, lease, "crashed", cause, crashes=shards.c.crashes + 1)


def fail(ledger: Ledger, lease: Lease, error: str, *, whole_model: bool = False) -> None:
    """With `whole_model`, every job that still needs the model fails, as none of them could load it."""
    alike = sa.select(shards.c.job).where(shards.c.model_key == lease.spec.ref.key, ~shards.c.answered)
    with ledger.write() as db:
        keys = lock_queued(db, jobs.c.key.in_(alike) if whole_model else jobs.c.key == lease.spec.key)
        if db.scalar(sa.select(shards.c.id).where(lease.held)) is not None:
            _fail(db, lease, keys, error)


def _fail(db: sa.Connection, lease: Lease, keys: Collection[str], error: str) -> None:
    """A scorer's failure lets the model finish the job's other shards, so that a mended scorer finds them stored."""
    db.execute(jobs.update().where(jobs.c.key.in_(keys)).values(error=error))
    attempts.end(db, lease.token, lease.spec.key, "failed", error)
    if lease.answered:
        _fail_if_unscorable(db, keys)
    else:
        end(db, keys, State.FAILED)


def _fail_if_unscorable(db: sa.Connection, keys: Collection[str]) -> None:
    for key in db.scalars(sa.select(jobs.c.key).where(jobs.c.key.in_(keys), jobs.c.error.is_not(None))).all():
        db.execute(shards.delete().where(shards.c.job == key, shards.c.answered))
        if not db.scalar(sa.select(sa.exists().where(shards.c.job == key))):
            end(db, [key], State.FAILED)


def locations_of(ledger: Ledger, fingerprint: str) -> list[Location]:
    """The latest first."""
    query = sa.select(locations.c.location).where(locations.c.fingerprint == fingerprint)
    with ledger.read() as db:
        return [_LOCATION.validate_python(row) for row in db.scalars(query.order_by(locations.c.added.desc()))]


def give_up(ledger: Ledger, key: str, error: str) -> None:
    """Fail a job that no worker is running."""
    with ledger.write() as db:
        keys = lock_queued(db, jobs.c.key == key)
        if db.scalar(sa.select(shards.c.id).where(shards.c.job == key, LEASED).limit(1)) is None:
            end(db, keys, State.FAILED, error=error)
