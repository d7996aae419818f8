"""The models that the ledger knows, and renaming, hiding and forgetting them."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from evalq.errors import InputError
from evalq.results.records.scores import Run
from evalq.scheduler.ledger import blobs, publications, schema
from evalq.scheduler.ledger.database import Ledger, replace_rows
from evalq.scheduler.ledger.records import DONE, RUN, of_models
from evalq.scheduler.ledger.schema import baselines, entries, jobs, records, responses, runs
from evalq.scheduler.ledger.submissions import run_row
from evalq.scheduler.models.names import KnownModel
from evalq.scheduler.queue.run_ids import RunIds

_STORED = {
    records: ("statistics", "text"),
    schema.rerun_records: ("statistics", "text"),
    responses: ("questions", "data"),
    schema.outputs: ("data",),
    schema.job_responses: (),
    schema.attempts: (),
}
"""The tables that hold rows of a job, each with its large columns."""


def known(ledger: Ledger, *, hidden: bool = False) -> list[KnownModel]:
    """The models, one for each name, fingerprint and source, in the order of their latest submission."""
    fields = [runs.c.run[name].as_string().label(name) for name in ("series", "step", "tags")]
    rows = sa.select(*runs.c["model", "fingerprint", "source", "renamed", "submitted"], *fields)
    each = rows.add_columns(sa.case((DONE, runs.c.job)).label("done")).join_from(runs, jobs)
    listed = (each if hidden else each.where(~runs.c.hidden)).subquery()
    alike = listed.c["model", "fingerprint", "source", "series", "step", "tags", "renamed"]
    last = sa.func.max(listed.c.submitted)
    query = sa.select(*alike, sa.func.count(listed.c.done.distinct()).label("results"), last.label("submitted"))
    found: dict[tuple[str, str, str], KnownModel] = {}
    with ledger.read() as db:
        for row in db.execute(query.group_by(*alike).order_by(last, listed.c.model)):
            identity = row.model, row.fingerprint, row.source
            earlier = found.pop(identity, KnownModel(*identity))
            found[identity] = KnownModel(
                *identity, row.series, row.step and int(row.step), earlier.tags | json.loads(row.tags),
                earlier.results + row.results, row.submitted, earlier.renamed or row.renamed,
            )  # fmt: skip
    return list(found.values())


def rename(ledger: Ledger, changes: Sequence[tuple[KnownModel, str, str | None]]) -> None:
    """Give each model its new name and series."""
    with ledger.write() as db:
        _lock_jobs(db, of_models([model for model, _, _ in changes]))
        for model, name, series in changes:
            for run_id, stored in db.execute(sa.select(runs.c.id, runs.c.run).where(of_models([model]))).all():
                move_run(db, run_id, replace(RUN.validate_python(stored), model=name, series=series), renamed=True)
            noted = {"old": model.name, "fingerprint": model.fingerprint, "new": name, "series": series}
            replace_rows(db, schema.renames, [noted | {"renamed": time.time()}])


def _lock_jobs(db: sa.Connection, of_runs: sa.ColumnElement[bool]) -> set[str]:
    locked = sa.select(jobs.c.key).where(jobs.c.key.in_(sa.select(runs.c.job).where(of_runs)))
    return set(db.scalars(locked.order_by(jobs.c.key).with_for_update()))


def move_run(db: sa.Connection, run_id: str, run: Run, *, renamed: bool = False) -> None:
    """Replace a stored run. Its id is a hash of its fields, so all that refers to it moves along."""
    published = schema.publications
    places = sa.select(published.c.destination, published.c.experiment).where(published.c.subject == run_id)
    row, destinations = db.execute(sa.select(runs).where(runs.c.id == run_id)).first(), db.execute(places).all()
    if row is None or (ids := RunIds.of(destinations[0].experiment, run)).job == run_id:
        return
    moved = {**row._mapping, **run_row(ids, run, row.submitted), "hidden": row.hidden}
    if twin := db.execute(sa.select(runs).where(runs.c.id == ids.job)).first():
        moved = (dict(twin._mapping) if twin.submitted > row.submitted else moved) | {
            "hidden": row.hidden and twin.hidden
        }
    replace_rows(db, runs, [moved | {"renamed": renamed or row.renamed}])
    for table in (entries, baselines):
        db.execute(table.update().where(table.c.run == run_id).values(run=ids.job))
    for table in (schema.checkpoints, schema.alerts):
        db.execute(table.update().where(table.c.summary == row.summary).values(summary=ids.summary))
    _delete_runs(db, runs.c.id == run_id)
    for destination, experiment in destinations:
        publications.request(db, destination, experiment, [ids])


def _delete_runs(db: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
    """Delete runs. The publisher then finds none behind their publications, and deletes MLflow's."""
    publications.request_again(db, condition)
    db.execute(entries.delete().where(entries.c.run.in_(sa.select(runs.c.id).where(condition))))
    db.execute(runs.delete().where(condition))


@dataclass(frozen=True)
class Forgotten:
    """What `forget` deleted, or would delete."""

    models: tuple[str, ...]
    results: int
    shared: int
    """Of those, the results whose instances stay, as another model has the same weights."""
    baselines: int
    """Of those, the results that only `watch` still sees, as it compares new checkpoints with them."""
    freed_bytes: int


def forget(ledger: Ledger, models: Sequence[KnownModel], *, dry_run: bool = False) -> Forgotten:
    theirs, is_baseline = of_models(models), runs.c.id.in_(sa.select(baselines.c.run))
    with ledger.write() as db:
        keys = _lock_jobs(db, theirs)
        _refuse_if_unfinished(db, theirs)
        spared = set(db.scalars(sa.select(runs.c.job).where(theirs, is_baseline)))
        publications.request_again(db, theirs)
        db.execute(runs.update().where(theirs).values(hidden=True))
        weights = dict(db.execute(sa.select(runs.c.job, runs.c.fingerprint).where(theirs)).all())
        _delete_runs(db, theirs & ~is_baseline)
        left = db.execute(sa.select(runs.c.job, runs.c.fingerprint).where(runs.c.fingerprint.in_({*weights.values()})))
        staying = dict(left.all())
        freed = _delete_jobs(db, {key: weights[key] for key in keys - staying.keys()}, set(staying.values()))
        if dry_run:
            db.rollback()
    if not dry_run:
        ledger.compact()
    names = tuple(dict.fromkeys(model.name for model in models))
    return Forgotten(names, len(keys), len(keys & staying.keys() - spared), len(spared), freed)


def _refuse_if_unfinished(db: sa.Connection, theirs: sa.ColumnElement[bool]) -> None:
    waiting = sa.select(runs.c.model, entries.c.submission).select_from(entries.join(runs))
    if row := db.execute(waiting.where(theirs, entries.c.wanted)).first():
        raise InputError(f"{row.model} has unfinished jobs. Stop them first with `evalq cancel {row.submission}`.")


def _delete_jobs(db: sa.Connection, weights: Mapping[str, str], staying: Collection[str]) -> int:
    """Delete jobs, each given with its fingerprint. Returns the bytes freed.

    Where other jobs of the same weights stay, the responses stay too, with the fingerprint in the place of their job.
    """
    for key, fingerprint in weights.items():
        if fingerprint in staying:
            db.execute(responses.update().where(responses.c.job == key).values(job=fingerprint))
    gone, freed = {*weights.values()} - set(staying), 0
    for table, names in _STORED.items():
        size = sum((sa.func.length(table.c[name]) for name in names), sa.literal(0))
        freed += sum(db.scalars(table.delete().where(table.c.job.in_([*weights, *gone])).returning(size)))
    db.execute(jobs.delete().where(jobs.c.key.in_(weights)))
    for table in (schema.locations, schema.renames):
        db.execute(table.delete().where(table.c.fingerprint.in_(gone)))
    submissions = schema.submissions
    used = (sa.exists().where(table.c.submission == submissions.c.id) for table in (entries, schema.checkpoints))
    db.execute(submissions.delete().where(~sa.or_(*used)))
    return freed + blobs.drop_unused(db)
