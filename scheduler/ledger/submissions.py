"""Adding and withdrawing submissions. They share jobs, and a job goes on while any of them wants it.

Every writer locks a job's row before its shards, and several jobs in the order of their keys.
"""

import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from evalq.errors import InputError
from evalq.results.records.scores import Run
from evalq.scheduler.ledger import blobs, publications, responses, schema
from evalq.scheduler.ledger.database import NOW, Ledger, clock, replace_rows, upsert
from evalq.scheduler.ledger.records import DONE, flawed
from evalq.scheduler.ledger.schema import declines, entries, jobs, locations, records, runs, shards, submissions
from evalq.scheduler.models.locations import Location
from evalq.scheduler.queue.jobs import DEFAULT_QUEUE, Job, State
from evalq.scheduler.queue.run_ids import RunIds
from evalq.tasks.packing import Blob, digest, set_fields
from evalq.tasks.scorers.custom import runs_generated_code

if TYPE_CHECKING:  # it reads every built-in task, which a worker has no use for
    from evalq.scheduler.queue.plan import Unavailable


@dataclass(frozen=True)
class Order:
    """All that one submission writes to the ledger."""

    jobs: Sequence[Job]
    locations: Sequence[Location]
    experiment: str
    destination: str
    unavailable: Sequence["Unavailable"] = ()
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    rerun: bool = False
    to_ask: responses.ToAsk = field(default_factory=dict)
    """A shard that is listed with no position goes straight to a scorer."""
    planned: float = field(default_factory=time.time)
    """When its models got their names. A model that was renamed since then takes its new name."""


def add(ledger: Ledger, order: Order) -> tuple[str, list[str]]:
    """Record a submission, whole or not at all. Returns its id, and the keys of the jobs that have work left."""
    submission = secrets.token_hex(5)
    unique = {job.spec.key: job for job in order.jobs}
    with ledger.write() as db:
        has_result = _lock_or_create(db, unique)
        shown = _as_renamed(db, order)
        now = _next_time(db, {run.model for run in shown})
        todo = [key for key in unique if order.rerun or not has_result[key]]
        _enqueue(db, [unique[key] for key in todo], order)
        places = {each.id: each for each in sorted(order.locations, key=lambda each: each.id)}.values()
        rows = [{"id": p.id, "fingerprint": p.fingerprint, "location": asdict(p), "added": now} for p in places]
        replace_rows(db, locations, rows)

        ids = [RunIds.of(order.experiment, run) for run in shown]
        files = [Blob.of(job.frozen.files) if job.frozen.files else None for job in order.jobs]
        blobs.keep(db, filter(None, files))
        named: dict[str, dict[str, Any]] = {
            each.job: run_row(each, run, now) | {"task_files": blob and blob.hash}
            for each, run, blob in zip(ids, shown, files, strict=True)
        }
        read = [{"job": key, "key": name} for key, job in sorted(unique.items()) for name in job.responses_keys]
        if read:
            db.execute(upsert(db, schema.job_responses).on_conflict_do_nothing(), read)
        replace_rows(db, runs, [named[run] for run in sorted(named)])
        missing = [asdict(each) for each in order.unavailable]
        db.execute(submissions.insert().values(id=submission, created=now, unavailable=missing))
        if named:
            spent = {key: asdict(cost) for key, cost in responses.spent_on(db, todo).items()}
            listed = [
                {"position": at, "run": run, "job": row["job"], "reused": row["job"] not in todo}
                | {"submission": submission, "wanted": row["job"] in todo, "spent": spent.get(row["job"])}
                | {"queue": order.queue, "priority": order.priority}
                for at, (run, row) in enumerate(named.items())
            ]
            db.execute(entries.insert(), listed)
        publications.request(db, order.destination, order.experiment, ids)
    return submission, todo


def _next_time(db: sa.Connection, models: Collection[str]) -> float:
    """The time of a new submission. It says which weights and which version are current, so it never goes back."""
    imported = sa.select(sa.func.max(runs.c.submitted)).where(runs.c.model.in_(models))
    latest = max(db.scalar(sa.select(sa.func.max(submissions.c.created))) or 0, db.scalar(imported) or 0)
    return max(clock(db), latest + 0.001)


def with_sound_keys(ledger: Ledger, wanted: Sequence[Job]) -> list[Job]:
    """The same jobs, with a new key for each whose stored result is marked as possibly wrong."""
    found = list(wanted)
    while marked := flawed(ledger, [job.spec.key for job in found]):
        found = [_with_next_key(job) if job.spec.key in marked else job for job in found]
    return found


def _with_next_key(job: Job) -> Job:
    spec = replace(job.spec, corrected=job.spec.corrected + 1 if job.spec.corrected else True)
    return replace(job, spec=spec, run=replace(job.run, key=spec.key))


def _as_renamed(db: sa.Connection, order: Order) -> list[Run]:
    """The order's runs, under the names that their models were given while it was being planned."""
    later = sa.select(schema.renames).where(schema.renames.c.renamed > order.planned)
    shown = [job.run for job in order.jobs]
    for row in db.execute(later.order_by(schema.renames.c.renamed)):
        shown = [
            replace(run, model=row.new, series=row.series)
            if (run.model, run.fingerprint) == (row.old, row.fingerprint)
            else run
            for run in shown
        ]
    return shown


def run_row(ids: RunIds, run: Run, submitted: float) -> dict[str, Any]:
    columns = {name: getattr(run, name) for name in ("model", "source", "fingerprint", "benchmark", "k", "rows")}
    groups = {"id": ids.job, "summary": ids.summary, "series": ids.series, "leaderboard": ids.leaderboard}
    columns |= {"settings": run.settings, "run": asdict(run)}
    return {"job": run.key, **groups, **columns, "submitted": submitted, "hidden": False}


def _lock_or_create(db: sa.Connection, unique: dict[str, Job]) -> dict[str, bool]:
    """Returns whether each job has a result."""
    rows = [
        {"key": key, "spec": set_fields(job.spec), "definition": job.frozen.definition, "state": State.CANCELLED}
        | {"work": sum(len(shard.blob.data) for shard in job.frozen.shards)}
        | {"row_ids": job.frozen.row_ids and job.frozen.row_ids.hash}
        for key, job in sorted(unique.items())
    ]
    if rows:
        blobs.keep(db, (job.frozen.row_ids for job in unique.values() if job.frozen.row_ids))
        # The update locks a row that exists in the same order as a new one is made. It completes an imported job.
        insert = upsert(db, jobs)
        frozen = {name: insert.excluded[name] for name in ("definition", "work", "row_ids")}
        db.execute(insert.on_conflict_do_update(index_elements=["key"], set_=frozen), rows)
    # A job whose rerun was cancelled or has failed still has its result.
    kept = jobs.update().where(jobs.c.key.in_(unique), DONE, jobs.c.state.in_([State.FAILED, State.CANCELLED]))
    db.execute(kept.values(state=State.DONE, error=None))
    return dict(db.execute(sa.select(jobs.c.key, DONE).where(jobs.c.key.in_(unique))).all())


def _enqueue(db: sa.Connection, todo: list[Job], order: Order) -> None:
    """Open the shards that have no record yet, with their attempts reset. A result stays until a rerun is whole."""
    keys = [job.spec.key for job in todo]
    if order.rerun:
        unfinished = sa.select(jobs.c.key).where(jobs.c.key.in_(keys), ~DONE)
        db.execute(records.delete().where(records.c.job.in_(unfinished)))
        for table in (shards, schema.rerun_records):
            db.execute(table.delete().where(table.c.job.in_(keys)))
        for job in todo:
            replaced = schema.responses.c.key.in_(job.responses_keys) | (schema.responses.c.job == job.spec.key)
            db.execute(schema.responses.update().where(replaced).values(stale=True))
            db.execute(schema.outputs.delete().where(schema.outputs.c.scope.in_(job.responses_keys)))
    db.execute(jobs.update().where(jobs.c.key.in_(keys)).values(state=State.QUEUED, error=None))
    db.execute(jobs.update().where(jobs.c.key.in_(keys), ~DONE).values(finished=None, pruned=False))
    priority = sa.case((shards.c.priority > order.priority, shards.c.priority), else_=order.priority)
    db.execute(
        shards.update().where(shards.c.job.in_(keys)).values(priority=priority, attempts=0, crashes=0, not_before=0)
    )
    db.execute(
        declines.delete().where(declines.c.model_key.in_({r["model_key"] for j in todo for r in j.routes.values()}))
    )
    known = sa.union(
        *(sa.select(table.c.job, table.c.number).where(table.c.job.in_(keys)) for table in (shards, records))
    )
    present = set() if order.rerun else set(map(tuple, db.execute(known)))
    new = [(job, n) for job in todo for n in range(len(job.frozen.shards)) if (job.spec.key, n) not in present]
    blobs.keep(db, (job.frozen.shards[number].blob for job, number in new))
    if new:
        db.execute(shards.insert(), [row for job, number in new for row in _shard_rows(job, number, order)])


def _shard_rows(job: Job, number: int, order: Order) -> list[dict[str, Any]]:
    """One row for each slice of a shard."""
    spec, shard, definition, routes = job.spec, job.frozen.shards[number], job.frozen.definition, job.routes
    to_ask, key = len(order.to_ask.get((spec.key, number), range(shard.size))), job.responses_keys[number]
    slices = job.slices(to_ask)
    row = {
        "job": spec.key,
        "number": number,
        "blob": shard.blob.hash,
        "label": shard.label,
        "work": len(shard.blob.data) // slices,
        "priority": order.priority,
        "version": spec.version,
        "responses": key,
        "runs_code": bool(definition.get("scorer", {}).get("source")) or runs_generated_code(definition),
        "routes": routes if "judge" in routes else None,
        "needs_sandbox": runs_generated_code(definition),
        "fresh": order.rerun,
        "slices": slices,
        **routes["model"],
    }
    stage = {"answered": False, "judging": False} if to_ask else after_model(row) | {"work_key": key}
    stage |= {"work_key": judging_key(row)} if stage["judging"] else {}
    return [{"work_key": f"{key}/{at}" if slices > 1 else key} | row | stage | {"slice": at} for at in range(slices)]


def after_model(shard: Mapping[Any, Any]) -> dict[str, Any]:
    """The columns that pass a shard on once its model has answered: to its judge, or else to a scorer."""
    judge = (shard["routes"] or {}).get("judge")
    return {"answered": not judge, "judging": bool(judge), **(judge or {})}


def judging_key(shard: Mapping[Any, Any]) -> str:
    """Equal for all models on one shard under one judge. They are judged in turn, so equal answers are judged once."""
    return digest([shard["routes"]["judge"]["model_key"], shard["blob"]])[:32]


def find(ledger: Ledger, given: str | None) -> str | None:
    """The submission whose id starts with `given`, or else the latest, if there is any."""
    query = sa.select(submissions.c.id).order_by(submissions.c.created.desc()).limit(2)
    with ledger.read() as db:
        if given is None:
            latest: str | None = db.scalar(query)
            return latest
        found = db.scalars(sa.select(submissions.c.id).where(submissions.c.id == given)).all()
        found = found or db.scalars(query.where(submissions.c.id.startswith(given, autoescape=True))).all()
    if len(found) != 1 or not given:
        problem = "More than one submission starts with" if found else "There is no submission"
        raise InputError(f'{problem} "{given}". `evalq status` lists the latest ones.')
    return str(found[0])


def cancel(ledger: Ledger, submission: str) -> tuple[int, int]:
    """Withdraw a submission. Returns how many jobs stop, and how many go on for another submission."""
    still_wanted = (entries.c.submission == submission) & entries.c.wanted
    with ledger.write() as db:
        keys = lock_queued(db, jobs.c.key.in_(sa.select(entries.c.job).where(still_wanted)))
        db.execute(entries.update().where(still_wanted).values(wanted=False, withdrawn=True))
        shared = set(db.scalars(sa.select(entries.c.job).where(entries.c.job.in_(keys), entries.c.wanted)))
        end(db, [key for key in keys if key not in shared], State.CANCELLED)
        highest = sa.select(sa.func.max(entries.c.priority)).where(entries.c.job == shards.c.job, entries.c.wanted)
        db.execute(shards.update().where(shards.c.job.in_(shared)).values(priority=highest.scalar_subquery()))
    return len(keys) - len(shared), len(shared)


def lock_queued(db: sa.Connection, condition: sa.ColumnElement[bool]) -> list[str]:
    query = sa.select(jobs.c.key).where(condition, jobs.c.state == State.QUEUED).order_by(jobs.c.key)
    return list(db.scalars(query.with_for_update(key_share=True)))


def end(db: sa.Connection, keys: Collection[str], state: State, **values: Any) -> None:
    """End jobs whose rows are locked. Their leases go with their shards; their records and responses stay."""
    db.execute(shards.delete().where(shards.c.job.in_(keys)))
    db.execute(schema.rerun_records.delete().where(schema.rerun_records.c.job.in_(keys)))
    finished = NOW if state == State.DONE else sa.case((DONE, jobs.c.finished), else_=NOW)
    db.execute(jobs.update().where(jobs.c.key.in_(keys)).values({"state": state, "finished": finished} | values))
    db.execute(entries.update().where(entries.c.job.in_(keys), entries.c.wanted).values(wanted=False))
