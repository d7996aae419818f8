"""Frees the text and the responses of old jobs, and keeps what scores and comparisons need."""

import sqlalchemy as sa

from evalq.results.records import storage
from evalq.scheduler.ledger import blobs, publications, schema
from evalq.scheduler.ledger.database import NOW, Ledger
from evalq.scheduler.ledger.records import DONE
from evalq.scheduler.ledger.schema import attempts, jobs, locations, records, responses, runs, shards


def prune(ledger: Ledger, seconds: float, *, dry_run: bool = False) -> tuple[int, int]:
    """Drop the text of jobs that ended over `seconds` ago. Returns their number and the bytes freed."""
    with ledger.read() as db:
        keys = db.scalars(sa.select(jobs.c.key).where(DONE, ~jobs.c.pruned, jobs.c.finished <= NOW - seconds)).all()
    freed = 0
    for key in keys:
        with ledger.write() as db:
            if db.scalar(sa.select(jobs.c.key).where(jobs.c.key == key, DONE).with_for_update(key_share=True)):
                freed += _prune_job(db, key, dry_run)
    pruned = sa.select(jobs.c.key).where(DONE, jobs.c.finished <= NOW - seconds)
    old = (responses.c.finished <= NOW - seconds) & responses.c.key.not_in(sa.select(shards.c.responses))
    outputs = schema.outputs
    idle = (outputs.c.finished <= NOW - seconds) & outputs.c.job.not_in(sa.select(shards.c.job))
    size = sa.func.length(responses.c.data) + sa.func.length(responses.c.questions)
    with ledger.write() as db:
        db.execute(records.update().where(records.c.job.in_(pruned), records.c.prompts.is_not(None)), {"prompts": None})
        db.execute(attempts.delete().where(attempts.c.job.in_(pruned)))
        freed += sum(db.scalars(outputs.delete().where(idle).returning(sa.func.length(outputs.c.data))))
        freed += sum(db.scalars(responses.delete().where(old).returning(size))) + blobs.drop_unused(db)
        if dry_run:
            db.rollback()
    if not dry_run:
        ledger.compact()
    return len(keys), freed


def _prune_job(db: sa.Connection, key: str, dry_run: bool) -> int:
    freed = 0
    for number, text in db.execute(sa.select(records.c.number, records.c.text).where(records.c.job == key)).all():
        slim = storage.without_text(text)
        freed += len(text) - len(slim)
        if not dry_run:
            shard = (records.c.job == key) & (records.c.number == number)
            db.execute(records.update().where(shard).values(text=slim, prompts=None))
    if not dry_run:
        db.execute(jobs.update().where(jobs.c.key == key).values(pruned=True))
        publications.request_again(db, runs.c.job == key)
    return freed


def needed_origins(ledger: Ledger) -> set[str]:
    """The folders and addresses from which unfinished jobs may load their models."""
    models = sa.select(runs.c.fingerprint).where(runs.c.job.in_(sa.select(shards.c.job)))
    judges = sa.select(jobs.c.definition["judge_model"]["fingerprint"].as_string())
    needed = sa.union(models, judges.where(jobs.c.key.in_(sa.select(shards.c.job))))
    with ledger.read() as db:
        found = db.scalars(sa.select(locations.c.location).where(locations.c.fingerprint.in_(needed))).all()
    return {each[part]["origin"] for each in found for part in ("model", "tokenizer", "adapter") if each.get(part)}


def size(ledger: Ledger) -> int:
    """The bytes of a ledger in PostgreSQL."""
    with ledger.read() as db:
        return int(db.execute(sa.select(sa.func.pg_database_size(sa.func.current_database()))).scalar_one())
