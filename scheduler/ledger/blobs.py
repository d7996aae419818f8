"""Large values, stored once by their hash: frozen shards, their rows' ids, and the prompts that a model was given."""

from collections.abc import Iterable

import sqlalchemy as sa

from evalq.scheduler.ledger.database import upsert
from evalq.scheduler.ledger.schema import blobs, jobs, records, rerun_records, responses, runs, shards
from evalq.tasks.packing import Blob


def keep(db: sa.Connection, values: Iterable[Blob]) -> None:
    """Store the blobs. Those that are stored already are locked, so that `prune` cannot delete them meanwhile."""
    data = {blob.hash: blob.data for blob in values}
    stored = sa.select(blobs.c.hash).where(blobs.c.hash.in_(data)).with_for_update(read=True, key_share=True)
    if missing := sorted(data.keys() - set(db.scalars(stored))):
        db.execute(upsert(db, blobs).on_conflict_do_nothing(), [{"hash": name, "data": data[name]} for name in missing])


def data_of(name: sa.ColumnElement[str] | str) -> sa.ScalarSelect[bytes]:
    return sa.select(blobs.c.data).where(blobs.c.hash == name).scalar_subquery()


def drop_unused(db: sa.Connection) -> int:
    """Delete the blobs that nothing refers to, and return the bytes freed."""
    prompts = (table.c.prompts for table in (records, rerun_records, responses))
    references = shards.c.blob, jobs.c.row_ids, runs.c.task_files, *prompts
    used = (sa.exists().where(column == blobs.c.hash) for column in references)
    unused = sa.select(blobs.c.hash).where(~sa.or_(*used)).correlate(None).with_for_update(skip_locked=True)
    return sum(db.scalars(blobs.delete().where(blobs.c.hash.in_(unused)).returning(sa.func.length(blobs.c.data))))
