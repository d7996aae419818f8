"""Shards under lease. Every write carries the lease's token, so work may be repeated but a commit cannot.

A shard is claimed by a model, which commits responses, then by its judge if it has one, and then by a scorer, which
commits records. A costly shard is first cut into slices, which commit only outputs. The last of them takes the whole.
"""

import secrets
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import TypeAdapter

from evalq.results.records.exchanges import Answered
from evalq.results.records.storage import FORMAT, Stored
from evalq.scheduler.ledger import attempts, blobs, outputs, publications, responses, schema
from evalq.scheduler.ledger.database import NOW, Ledger, clock, lasts, replace_rows
from evalq.scheduler.ledger.records import DONE
from evalq.scheduler.ledger.responses import StoredResponses
from evalq.scheduler.ledger.schema import declines, entries, jobs, locations, records, shards
from evalq.scheduler.ledger.submissions import after_model, end, judging_key, lock_queued
from evalq.scheduler.ledger.workers import Profile
from evalq.scheduler.models.locations import Location
from evalq.scheduler.models.refs import ModelRef
from evalq.scheduler.queue.jobs import JobSpec, Lane, State, judge_of, judgments_scope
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
    slice: int = 0
    slices: int = 1
    judging: bool = False
    fresh: bool = False
    """It belongs to a rerun."""

    @property
    def model(self) -> ModelRef:
        """The one that is asked."""
        return (self.judging and judge_of(self.definition)) or self.spec.ref

    @property
    def scope(self) -> str:
        """Where its outputs are filed."""
        return judgments_scope(self.model) if self.judging else self.responses

    @property
    def held(self) -> sa.ColumnElement[bool]:
        return (shards.c.id == self.id) & (shards.c.token == self.token)


def _runnable(worker: Profile, lane: Lane) -> sa.ColumnElement[bool]:
    conditions = [shards.c.version == worker.version, shards.c.answered == (lane == "scorer")]
    if worker.queues:  # a job is in the queue of every submission that wants it
        # The function keeps SQLite from the index of all that is wanted, which grows with the queue.
        is_wanted = sa.func.coalesce(entries.c.wanted, False)
        conditions.append(
            sa.exists().where(entries.c.job == shards.c.job, is_wanted, entries.c.queue.in_(worker.queues))
        )
    if lane == "scorer":
        conditions += [~shards.c.needs_sandbox] if worker.sandbox_problem else []
        return sa.and_(*conditions, *([] if worker.code_execution else [~shards.c.runs_code]))
    declined = sa.select(declines.c.model_key).where(declines.c.worker == worker.id, DECLINED)
    conditions += [shards.c.needs_gpu == (lane == "device"), shards.c.model_key.not_in(declined)]
    return sa.and_(*conditions, *([] if worker.remote_code else [~shards.c.remote_code]))


def _twin_is_running(key: sa.ColumnElement[str] | str, shard: sa.ColumnElement[int] | int) -> sa.Exists:
    """Whether another job's shard is having the same responses computed."""
    twin = shards.alias()
    running = ~sa.func.coalesce(twin.c.answered, False) & lasts(twin.c.since, twin.c.until)  # no other index serves
    return sa.exists().where(twin.c.work_key == key, twin.c.id != shard, running)


def _free(lane: Lane, take_over: bool) -> sa.ColumnElement[bool]:
    free = (~LEASED if take_over else shards.c.token.is_(None)) & ~lasts(shards.c.since, shards.c.not_before)
    return free if lane == "scorer" else free & ~_twin_is_running(shards.c.work_key, shards.c.id)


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


def next_model(ledger: Ledger, worker: Profile, loaded: str) -> ModelRef | None:
    """The model that the worker's device would take after the one that is `loaded`."""
    waiting = sa.select(jobs.c.spec, jobs.c.definition, shards.c.judging).join(shards, shards.c.job == jobs.c.key)
    waiting = waiting.where(_runnable(worker, "device"), shards.c.token.is_(None), shards.c.model_key != loaded)
    with ledger.read() as db:
        row = db.execute(waiting.order_by(shards.c.priority.desc(), shards.c.id).limit(1)).first()
    return None if row is None else (row.judging and judge_of(row.definition)) or JobSpec(**row.spec).ref


def _term(seconds: float) -> dict[str, Any]:
    return {"since": NOW, "until": NOW + seconds, "not_before": 0}


def _best(db: sa.Connection, free: sa.ColumnElement[bool], loaded: str, named: str, only_loaded: bool) -> int | None:
    """Each query walks an index in order and stops at its first row, so a long queue costs nothing."""

    def first(*conditions: sa.ColumnElement[bool]) -> sa.Row[int, int, str] | None:
        query = sa.select(shards.c.id, shards.c.priority, shards.c.model_key).where(free, *conditions).limit(1)
        ordered = query.order_by(*([] if conditions else [shards.c.priority.desc()]), shards.c.id)
        return db.execute(ordered.with_for_update(skip_locked=True, of=shards)).first()

    if (top := first()) is None:
        return None
    if loaded and (
        top.model_key == loaded
        or (top := first(shards.c.model_key == loaded, shards.c.priority == top.priority) or top).model_key == loaded
    ):
        return int(top.id)
    if only_loaded:
        return None
    of_job = sa.select(shards.c.id).where(shards.c.job == named).correlate(None)
    return int(((named and first(shards.c.id.in_(of_job), shards.c.priority + 0 == top.priority)) or top).id)


def claim(
    ledger: Ledger,
    worker: Profile,
    seconds: float,
    lane: Lane = "device",
    *,
    loaded: str = "",
    named: str = "",
    take_over: bool = True,
    only_loaded: bool = False,
) -> Lease | None:
    """By priority, then the model that is `loaded`, then the job `named`, then age."""
    free, token = _runnable(worker, lane) & _free(lane, take_over), secrets.token_hex(8)
    taken = shards.update().values(token=token, worker=worker.id, progress=0, attempts=shards.c.attempts + 1)
    while True:
        with ledger.write() as db:
            if (best := _best(db, free, "" if lane == "scorer" else loaded, named, only_loaded)) is None:
                return None
            row = db.execute(taken.values(_term(seconds)).where(shards.c.id == best).returning(shards)).one()
            if not (ledger.file or row.answered):  # PostgreSQL lets two workers claim twins at the same moment
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(zlib.crc32(row.work_key.encode()))))
                if db.scalar(sa.select(_twin_is_running(row.work_key, row.id))):
                    db.rollback()
                    continue
            of_job = sa.select(jobs.c.spec, jobs.c.definition, blobs.data_of(row.blob)).where(jobs.c.key == row.job)
            spec, definition, data = db.execute(of_job).one()
            label = f"{row.label}, slice {row.slice + 1} of {row.slices}" if row.slices > 1 else row.label
            attempts.begin(
                db, token, row.job, label, "scorer" if row.answered else "judge" if row.judging else "model", worker
            )
        state = row.number, label, row.attempts, row.answered, row.responses
        return Lease(
            row.id, token, *state, JobSpec(**spec), definition, data, row.slice, row.slices, row.judging, row.fresh
        )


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


def commit_outputs(ledger: Ledger, lease: Lease, written: outputs.Written) -> None:
    with ledger.write() as db:
        if db.scalar(sa.select(shards.c.id).where(lease.held).with_for_update(read=True)) is not None:
            outputs.add(db, lease.scope, lease.spec.key, written)


def commit_slice(ledger: Ledger, lease: Lease) -> bool:
    """End a slice whose outputs are committed. The last one becomes the whole shard. False if the lease was lost."""
    others = (shards.c.job == lease.spec.key) & (shards.c.number == lease.number) & (shards.c.id != lease.id)
    with ledger.write() as db:
        lock_queued(db, jobs.c.key == lease.spec.key)
        if not _release(db, lease, "done", None, slices=1, work=0, work_key=lease.responses, **_FRESH):
            return False
        if db.scalar(sa.select(sa.exists().where(others))):
            db.execute(shards.delete().where(shards.c.id == lease.id))
    return True


def commit_responses(ledger: Ledger, lease: Lease, answered: Answered | None) -> bool:
    """Pass the shard on. `answered` is None if all its responses were stored already. False if the lease was lost."""
    with ledger.write() as db:
        keys = lock_queued(db, jobs.c.key == lease.spec.key)
        if (row := db.execute(sa.select(shards).where(lease.held)).mappings().first()) is None:
            return False
        stage = {"answered": True} if lease.judging else after_model(row)
        if not _release(db, lease, "done", None, **stage, **_FRESH):
            return False
        if stage.get("judging"):  # to the end of the queue, so that a device loads the judge once for all models
            moved = db.execute(shards.delete().where(shards.c.id == lease.id).returning(shards)).mappings().one()
            db.execute(
                shards.insert().values({k: v for k, v in moved.items() if k != "id"} | {"work_key": judging_key(row)})
            )
        if answered:
            table = schema.outputs
            taken = table.delete().where(table.c.scope == lease.responses).returning(table.c.cost, table.c.environment)
            costs, environments = zip((asdict(answered.cost), answered.environment), *db.execute(taken), strict=True)
            answered = replace(answered, cost=responses.total(costs), environment=responses.merged(environments))
            responses.add(db, lease.responses, lease.spec.key, lease.token, answered)
        _fail_if_unscorable(db, keys)
    return True


def commit_records(ledger: Ledger, lease: Lease, scored: Stored, used: StoredResponses) -> bool:
    """False if the lease was lost. The last shard's commit also sums up the job, which makes it due in MLflow."""
    key = lease.spec.key
    with ledger.write() as db:
        lock_queued(db, jobs.c.key == key)
        if not db.execute(shards.delete().where(lease.held)).rowcount:
            return False
        attempts.end(db, lease.token, key, "done")
        blobs.keep(db, [scored.prompts])
        table = schema.rerun_records if db.scalar(sa.select(DONE).where(jobs.c.key == key)) else records
        row = vars(scored) | {"job": key, "number": lease.number, "format": FORMAT, "prompts": scored.prompts.hash}
        db.execute(table.insert().values(**row, finished=NOW, cost=asdict(used.cost), environment=used.environment))
        if not db.scalar(sa.select(sa.exists().where(shards.c.job == key))):
            _sum_up(db, lease, table)
    return True


def _sum_up(db: sa.Connection, lease: Lease, table: sa.Table) -> None:
    """End a job whose records are all in `table`. Those of a rerun now take the place of the earlier result."""
    from evalq.results.records.summarize import summarize  # brings in SciPy, which `status` does without

    key = lease.spec.key
    query = sa.select(table.c.statistics, table.c.cost, table.c.environment).where(table.c.job == key)
    parts, costs, environments = zip(*db.execute(query.order_by(table.c.number)), strict=True)
    cost, environment = responses.total(costs), responses.merged(environments)
    summary = summarize(lease.definition["metric"], lease.spec.k, list(map(unpack, parts)), cost, environment)
    if table is not records:
        db.execute(records.delete().where(records.c.job == key))
        db.execute(records.insert().from_select(list(table.c.keys()), sa.select(table).where(table.c.job == key)))
        publications.request_again(db, schema.runs.c.job == key)
    if lease.fresh:
        stored, read = schema.responses, sa.select(schema.job_responses.c.key).where(schema.job_responses.c.job == key)
        db.execute(stored.delete().where(stored.c.stale, stored.c.key.in_(read) | (stored.c.job == key)))
    end(db, [key], State.DONE, summary=asdict(summary), pruned=False)


def hand_back(ledger: Ledger, lease: Lease, *, to: Literal["model", "judge"] | None = None) -> None:
    """This counts as no attempt. `to` returns it to an earlier stage, whose work has been discarded."""
    with ledger.write() as db:
        row, stage = db.execute(sa.select(shards).where(lease.held)).mappings().first(), {}
        if row and to:
            stage = {"answered": False, "judging": to == "judge", **(row["routes"] or {}).get(to, {})}
            stage["work_key"] = judging_key(row) if to == "judge" else lease.responses
        _release(db, lease, "interrupted", attempts=shards.c.attempts - 1, **stage)


def decline(ledger: Ledger, lease: Lease, worker: Profile, reason: str) -> None:
    """Leave this model's jobs to others for a while."""
    with ledger.write() as db:
        _release(db, lease, "declined", reason, attempts=shards.c.attempts - 1)
        row = {"worker": worker.id, "model_key": lease.model.key, "reason": reason}
        replace_rows(db, declines, [row | {"until": clock(db) + _DECLINE_SECONDS}])


def postpone(ledger: Ledger, lease: Lease, reason: str, seconds: float) -> None:
    """Keep every worker from this model for a while, as when its server is down. This counts as no attempt."""
    alike = sa.select(shards.c.id).where(shards.c.model_key == lease.model.key, ~shards.c.answered, ~LEASED)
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
    alike = sa.select(shards.c.job).where(shards.c.model_key == lease.model.key, ~shards.c.answered)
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
