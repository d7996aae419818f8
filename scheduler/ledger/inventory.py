"""The models that the ledger knows, and renaming, hiding and forgetting them."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import sqlalchemy as sa

from evalq.errors import InputError
from evalq.scheduler.ledger import blobs, publications, schema
from evalq.scheduler.ledger.database import Ledger, upsert
from evalq.scheduler.ledger.records import DONE, RUN, of_models
from evalq.scheduler.ledger.schema import baselines, entries, jobs, records, responses, runs
from evalq.scheduler.models.names import KnownModel
from evalq.scheduler.queue.jobs import State
from evalq.scheduler.queue.run_ids import RunIds


def known(ledger: Ledger, *, hidden: bool = False) -> list[KnownModel]:
    """One for each name, fingerprint and source; the one that was submitted last comes last."""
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
    """Give each model its new name and series. A run's id holds both, so all that refers to it moves along."""
    published = schema.publications
    with ledger.write() as db:
        for model, name, series in changes:
            for row in db.execute(sa.select(runs).where(of_models([model])).with_for_update()).all():
                run = replace(RUN.validate_python(row.run), model=name, series=series)
                places = sa.select(published.c.destination, published.c.experiment).where(published.c.subject == row.id)
                destinations = db.execute(places).all()
                if (ids := RunIds.of(destinations[0].experiment, run)).job == row.id:
                    continue
                new = {"id": ids.job, "summary": ids.summary, "series": ids.series, "model": name, "run": asdict(run)}
                moved = upsert(db, runs).values({**row._mapping, **new, "renamed": True})
                merged = {"renamed": True, "hidden": runs.c.hidden & moved.excluded.hidden}
                db.execute(moved.on_conflict_do_update(index_elements=["id"], set_=merged))
                for table in (entries, baselines):
                    db.execute(table.update().where(table.c.run == row.id).values(run=ids.job))
                for table in (schema.checkpoints, schema.alerts):
                    db.execute(table.update().where(table.c.summary == row.summary).values(summary=ids.summary))
                _delete_runs(db, runs.c.id == row.id)
                for destination, experiment in destinations:
                    publications.request(db, destination, experiment, [ids])


def _delete_runs(db: sa.Connection, condition: sa.ColumnElement[bool]) -> None:
    """The publisher then finds no run behind their publications, and deletes MLflow's."""
    publications.request_again(db, condition)
    db.execute(entries.delete().where(entries.c.run.in_(sa.select(runs.c.id).where(condition))))
    db.execute(runs.delete().where(condition))


def hide_deleted(ledger: Ledger, destination: str, run_ids: Collection[str]) -> None:
    """Hide the results whose job run or summary run is among these deleted runs of MLflow.

    A publication that is due is passed over, since the publisher itself deletes a run when it replaces it.
    """
    table = schema.publications
    shown = sa.select(table.c.subject, table.c.published["run_id"].as_string())
    with ledger.read() as db:
        settled = db.execute(shown.where(table.c.destination == destination, table.c.requests == 0))
        subjects = [subject for subject, run_id in settled if run_id in run_ids]
        gone = sa.select(runs.c.id).where(~runs.c.hidden, runs.c.id.in_(subjects) | runs.c.summary.in_(subjects))
        due = sa.select(table.c.subject).where(table.c.destination == destination, table.c.requests > 0)
        coming = runs.c.id.in_(due) & jobs.c.state.in_([State.QUEUED, State.DONE])
        resubmitted = sa.select(runs.c.summary).join_from(runs, jobs).where(coming).correlate(None)
        ids = db.scalars(gone.where(runs.c.summary.not_in(resubmitted))).all()
    if ids:
        with ledger.write() as db:
            db.execute(runs.update().where(runs.c.id.in_(ids)).values(hidden=True))


@dataclass(frozen=True)
class Forgotten:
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
        locked = sa.select(jobs.c.key).where(jobs.c.key.in_(sa.select(runs.c.job).where(theirs)))
        keys = set(db.scalars(locked.order_by(jobs.c.key).with_for_update()))
        _refuse_if_unfinished(db, theirs)
        spared = set(db.scalars(sa.select(runs.c.job).where(theirs, is_baseline)))
        publications.request_again(db, theirs)
        db.execute(runs.update().where(theirs).values(hidden=True))
        weights = dict(db.execute(sa.select(runs.c.job, runs.c.fingerprint).where(theirs)).all())
        _delete_runs(db, theirs & ~is_baseline)
        left = db.execute(sa.select(runs.c.fingerprint, runs.c.job).where(runs.c.fingerprint.in_({*weights.values()})))
        heirs = {job: fingerprint for fingerprint, job in left}
        unused = {key: weights[key] for key in keys - heirs.keys()}
        freed = _delete_jobs(db, unused, {fingerprint: job for job, fingerprint in heirs.items()})
        if dry_run:
            db.rollback()
    if not dry_run:
        ledger.compact()
    names = tuple(dict.fromkeys(model.name for model in models))
    return Forgotten(names, len(keys), len(keys & heirs.keys() - spared), len(spared), freed)


def _refuse_if_unfinished(db: sa.Connection, theirs: sa.ColumnElement[bool]) -> None:
    waiting = sa.select(runs.c.model, entries.c.submission).select_from(entries.join(runs))
    if row := db.execute(waiting.where(theirs, entries.c.wanted)).first():
        raise InputError(f"{row.model} has unfinished jobs. Stop them first with `evalq cancel {row.submission}`.")


def _delete_jobs(db: sa.Connection, weights: Mapping[str, str], heirs: Mapping[str, str]) -> int:
    """`weights` has each job's fingerprint. Responses pass to the heir, a job that stays, if those weights have one."""
    for key, fingerprint in weights.items():
        if fingerprint in heirs:
            db.execute(responses.update().where(responses.c.job == key).values(job=heirs[fingerprint]))
    freed = 0
    for table, first, second in ((records, "statistics", "text"), (responses, "questions", "data")):
        size = sa.func.length(table.c[first]) + sa.func.length(table.c[second])
        freed += sum(db.scalars(table.delete().where(table.c.job.in_(weights)).returning(size)))
    db.execute(schema.attempts.delete().where(schema.attempts.c.job.in_(weights)))
    db.execute(jobs.delete().where(jobs.c.key.in_(weights)))
    locations, submissions = schema.locations, schema.submissions
    db.execute(locations.delete().where(locations.c.fingerprint.in_({*weights.values()} - heirs.keys())))
    used = (sa.exists().where(table.c.submission == submissions.c.id) for table in (entries, schema.checkpoints))
    db.execute(submissions.delete().where(~sa.or_(*used)))
    return freed + blobs.drop_unused(db)
