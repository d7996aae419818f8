"""Finished jobs, whole, out of the ledger and into it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from evalq.errors import InputError
from evalq.results.records import storage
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
)
from evalq.tasks.packing import Blob, set_fields, unpack

_PIECE_BYTES = 16 << 20


def _rows(db: sa.Connection, table: sa.Table, kind: type[BaseModel], where: sa.ColumnElement[bool]) -> list[Any]:
    query = sa.select(*(table.c[name] for name in kind.model_fields)).where(where).order_by(*table.primary_key)
    return [dict(row) for row in db.execute(query).mappings()]


def finished_jobs(
    ledger: Ledger, models: Collection[KnownModel], *, private_rows: bool = False
) -> Iterator[ExportedJob]:
    """One piece is in memory at a time, and no transaction stays open."""
    listing = sa.select(*runs.c["job", "id", "rows"]).where(of_models(models), ~runs.c.hidden)
    by_job: dict[str, dict[str, str]] = defaultdict(dict)
    with ledger.read() as db:
        for key, run_id, rows in db.execute(listing.order_by(runs.c.submitted, runs.c.id)):
            by_job[key][run_id] = rows
    for key, named in by_job.items():
        with ledger.read() as db:
            if (job := _without_shards(db, key, named)) is None:
                continue
            withheld = not private_rows and any(each.run.private for each in job.runs)
            pieces = _pieces(db, key, with_responses=not withheld)
        for number, (numbers, batches) in enumerate(pieces):
            with ledger.read() as db:
                if (
                    db.scalar(sa.select(jobs.c.finished).where(jobs.c.key == key).with_for_update(read=True))
                    != job.finished
                ):
                    raise InputError(f"The result of job {key[:12]} changed during the export. Export again.")
                piece = job.model_copy(update={"continued": True, "overlaps": [], "row_ids": {}} if number else {})
                of_job = (records.c.job == key) & records.c.number.in_(numbers)
                piece.records = [ExportedRecords(**row) for row in _rows(db, records, ExportedRecords, of_job)]
                chosen = sa.tuple_(responses.c.key, responses.c.token).in_(batches) & responses.c.key.in_(
                    [k for k, _ in batches]
                )
                piece.responses = [ExportedResponses(**row) for row in _rows(db, responses, ExportedResponses, chosen)]
                for each in piece.records if withheld else ():
                    each.text, each.prompts = storage.without_text(each.text), None
                piece.pruned, piece.overlaps = piece.pruned or withheld, [] if withheld else piece.overlaps
                used = schema.blobs.c.hash.in_({shard.prompts for shard in piece.shards})
                piece.prompts = dict(db.execute(sa.select(*schema.blobs.c["hash", "data"]).where(used)).all())
            yield piece


def _without_shards(db: sa.Connection, key: str, rows_by_run: dict[str, str]) -> ExportedJob | None:
    finished = sa.select(*jobs.c["spec", "summary", "finished", "pruned", "flaw"]).where(jobs.c.key == key, DONE)
    if (row := db.execute(finished).mappings().first()) is None:
        return None
    shown = sa.select(runs.c.run, runs.c.submitted, blobs.data_of(runs.c.task_files)).where(runs.c.id.in_(rows_by_run))
    parts = {
        "runs": [
            {"run": run, "submitted": submitted, "task_files": unpack(files) if files else {}}
            for run, submitted, files in db.execute(shown.order_by(runs.c.id))
        ],
        "overlaps": _rows(db, overlap_checks, ExportedOverlap, overlap_checks.c.rows.in_(rows_by_run.values())),
    }
    return (
        ExportedJob.model_validate({**row, **parts, "records": [], "row_ids": row_ids(db, key)})
        if parts["runs"]
        else None
    )


def _pieces(db: sa.Connection, key: str, *, with_responses: bool) -> list[tuple[list[int], list[tuple[str, str]]]]:
    """For each piece, the numbers of its records and the keys of its responses, whichever job computed them."""
    read = sa.select(schema.job_responses.c.key).where(schema.job_responses.c.job == key)
    shards = sa.select(records.c.number, sa.func.length(records.c.text)).where(records.c.job == key)
    batches = sa.select(*responses.c["key", "token"], sa.func.length(responses.c.data))
    batches = batches.where((responses.c.job == key) | responses.c.key.in_(read)).order_by(*responses.primary_key)
    pieces, filled = [(list[int](), list[tuple[str, str]]())], 0
    for *name, size in (
        *db.execute(shards.order_by(records.c.number)),
        *(db.execute(batches) if with_responses else ()),
    ):
        if filled and filled + size > _PIECE_BYTES:
            pieces, filled = [*pieces, ([], [])], 0
        pieces[-1][1].append((name[0], name[1])) if name[1:] else pieces[-1][0].append(name[0])
        filled += size
    return pieces


def add(ledger: Ledger, incoming: Iterable[ExportedJob], experiment: str, destination: str) -> tuple[int, int]:
    """All or nothing. What the ledger has stays as it is. Gives the number of new results, and of those it had."""
    added = present = 0
    with ledger.write() as db:
        completed = False
        for job in incoming:
            completed = completed if job.continued else _add_job(db, job)
            if completed:
                _add_shards(db, job)
            for each in () if job.continued else job.runs:
                ids = RunIds.of(experiment, each.run)
                if not completed and db.scalar(sa.select(runs.c.id).where(runs.c.id == ids.job, ~runs.c.hidden)):
                    present += 1
                    continue
                files = Blob.of(each.task_files) if each.task_files else None
                blobs.keep(db, filter(None, [files]))
                # A result that was asked for here later than there keeps its place among the versions.
                submitted = max(each.submitted, db.scalar(sa.select(runs.c.submitted).where(runs.c.id == ids.job)) or 0)
                replace_rows(
                    db, runs, [submissions.run_row(ids, each.run, submitted) | {"task_files": files and files.hash}]
                )
                publications.request(db, destination, experiment, [ids])
                added += 1
    return added, present


def _add_job(db: sa.Connection, job: ExportedJob) -> bool:
    """False if it has a result already. One that is queued or has failed is completed by this result."""
    key = job.spec.key
    new = {"key": key, "spec": set_fields(job.spec), "definition": {}, "state": State.CANCELLED, "work": 1}
    locked = upsert(db, jobs).values(new).on_conflict_do_update(index_elements=["key"], set_={"work": jobs.c.work})
    db.execute(locked)  # SQLite 3.40 can give a wrong IS NOT NULL in a RETURNING clause
    if db.scalar(sa.select(DONE).where(jobs.c.key == key)):
        return False
    submissions.end(db, [key], State.DONE, summary=asdict(job.summary), error=None, pruned=job.pruned, flaw=job.flaw)
    named = Blob.of(job.row_ids) if job.row_ids else None
    blobs.keep(db, filter(None, [named]))
    db.execute(jobs.update().where(jobs.c.key == key).values(finished=job.finished, row_ids=named and named.hash))
    db.execute(records.delete().where(records.c.job == key))
    for check in job.overlaps:
        db.execute(upsert(db, overlap_checks).values(check.model_dump()).on_conflict_do_nothing())
    return True


def _add_shards(db: sa.Connection, job: ExportedJob) -> None:
    blobs.keep(db, (Blob(*pair) for pair in job.prompts.items()))
    read = [{"key": name} for name in sorted({each.key for each in job.responses})]
    shards = {records: [s.model_dump() for s in job.records], responses: [s.model_dump() for s in job.responses]}
    for table, rows in (shards | {schema.job_responses: read}).items():
        if rows:
            db.execute(upsert(db, table).on_conflict_do_nothing(), [row | {"job": job.spec.key} for row in rows])
