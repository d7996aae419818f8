"""Finished jobs, whole, out of the ledger and into it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict

import sqlalchemy as sa
from pydantic import BaseModel

from evalq.scheduler.ledger import blobs, publications, schema, submissions
from evalq.scheduler.ledger.database import Ledger, replace_rows, upsert
from evalq.scheduler.ledger.records import DONE, of_models, row_ids
from evalq.scheduler.ledger.schema import jobs, overlap_checks, records, responses, runs
from evalq.scheduler.models.names import KnownModel
from evalq.scheduler.queue.jobs import State
from evalq.scheduler.queue.run_ids import RunIds
from evalq.scheduler.transfer.exports import (
    ExportedJob,
    ExportedOverlap,
    ExportedRecords,
    ExportedResponses,
    ExportedRun,
)
from evalq.tasks.packing import Blob, set_fields


def _rows(db: sa.Connection, table: sa.Table, kind: type[BaseModel], where: sa.ColumnElement[bool]) -> list[object]:
    query = sa.select(*(table.c[name] for name in kind.model_fields)).where(where).order_by(*table.primary_key)
    return [dict(row) for row in db.execute(query).mappings()]


def finished_jobs(ledger: Ledger, models: Collection[KnownModel]) -> Iterator[ExportedJob]:
    """One job is in memory at a time, and no transaction stays open."""
    listing = sa.select(*runs.c["job", "id", "rows"]).where(of_models(models), ~runs.c.hidden)
    by_job: dict[str, dict[str, str]] = defaultdict(dict)
    with ledger.read() as db:
        for key, run_id, rows in db.execute(listing.order_by(runs.c.submitted, runs.c.id)):
            by_job[key][run_id] = rows
    for key, named in by_job.items():
        with ledger.read() as db:
            finished = sa.select(*jobs.c["spec", "summary", "finished", "pruned"]).where(jobs.c.key == key, DONE)
            if (row := db.execute(finished.with_for_update(read=True)).mappings().first()) is None:
                continue
            parts = {
                "runs": _rows(db, runs, ExportedRun, runs.c.id.in_(named)),
                "records": _rows(db, records, ExportedRecords, records.c.job == key),
                "responses": _rows(db, responses, ExportedResponses, responses.c.job == key),
                "overlaps": _rows(db, overlap_checks, ExportedOverlap, overlap_checks.c.rows.in_(named.values())),
            }
            job = ExportedJob.model_validate({**row, **parts, "row_ids": row_ids(db, key)})
            used = schema.blobs.c.hash.in_({shard.prompts for shard in job.shards})
            job.prompts = dict(db.execute(sa.select(*schema.blobs.c["hash", "data"]).where(used)).all())
        yield job


def add(ledger: Ledger, incoming: Iterable[ExportedJob], experiment: str, destination: str) -> tuple[int, int]:
    """All or nothing. What the ledger has stays as it is. Gives the number of new results, and of those it had."""
    added = present = 0
    with ledger.write() as db:
        for job in incoming:
            completed = _add_job(db, job)
            for each in job.runs:
                ids = RunIds.of(experiment, each.run)
                if not completed and db.scalar(sa.select(runs.c.id).where(runs.c.id == ids.job, ~runs.c.hidden)):
                    present += 1
                    continue
                replace_rows(db, runs, [submissions.run_row(ids, each.run, each.submitted)])
                publications.request(db, destination, experiment, [ids])
                added += 1
    return added, present


def _add_job(db: sa.Connection, job: ExportedJob) -> bool:
    """False if it is done already. One that is queued or has failed is completed by this result."""
    key = job.spec.key
    new = {"key": key, "spec": set_fields(job.spec), "definition": {}, "state": State.CANCELLED, "work": 1}
    locked = upsert(db, jobs).values(new).on_conflict_do_update(index_elements=["key"], set_={"work": jobs.c.work})
    if db.scalar(locked.returning(jobs.c.state)) == State.DONE:
        return False
    submissions.end(db, [key], State.DONE, summary=asdict(job.summary), error=None, pruned=job.pruned)
    named = Blob.of(job.row_ids) if job.row_ids else None
    blobs.keep(db, [*(Blob(*pair) for pair in job.prompts.items()), *filter(None, [named])])
    db.execute(jobs.update().where(jobs.c.key == key).values(finished=job.finished, row_ids=named and named.hash))
    db.execute(records.delete().where(records.c.job == key))
    for table, shards in ((records, job.records), (responses, job.responses)):
        if shards:
            db.execute(upsert(db, table).on_conflict_do_nothing(), [s.model_dump() | {"job": key} for s in shards])
    for check in job.overlaps:
        db.execute(upsert(db, overlap_checks).values(check.model_dump()).on_conflict_do_nothing())
    return True
