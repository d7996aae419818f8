"""Reading results back, with the contamination checks that speak of them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import TypeAdapter

from evalq.errors import InputError
from evalq.results.records import storage
from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Clean, Result, Run, Summary
from evalq.scheduler.ledger import blobs, publications
from evalq.scheduler.ledger.database import Ledger, clock, replace_rows
from evalq.scheduler.ledger.schema import jobs, overlap_checks, records, runs
from evalq.scheduler.models.names import KnownModel, group, one
from evalq.scheduler.queue.jobs import JobSpec, State
from evalq.tasks.packing import unpack
from evalq.tasks.records import Instance

RUN, SUMMARY = TypeAdapter(Run), TypeAdapter(Summary)
DONE = jobs.c.summary.is_not(None)
"""Whether a job has a result. It keeps it while it is run again, and if that fails."""
Group = Literal["id", "job", "summary", "series"]


def _results(ledger: Ledger, condition: sa.ColumnElement[bool]) -> dict[str, Result]:
    columns = sa.select(*runs.c["id", "run", "submitted"], *jobs.c["summary", "finished", "pruned"])
    with ledger.read() as db:
        rows = db.execute(columns.join_from(runs, jobs).where(condition, DONE).order_by(*runs.c["submitted", "id"]))
        return {
            name: Result(RUN.validate_python(run), SUMMARY.validate_python(summary), finished, pruned, submitted=when)
            for name, run, when, summary, finished, pruned in rows
        }


def results_in(ledger: Ledger, group: Group, ids: Collection[str], *, hidden: bool = False) -> dict[str, Result]:
    """The results of these runs, jobs, summaries or series by run id, in the order of their latest submission."""
    return _results(ledger, runs.c[group].in_(ids) & (sa.true() if hidden else ~runs.c.hidden))


def is_shown(ledger: Ledger, group: Group, name: str) -> bool:
    """Whether any run that is not hidden belongs to it, finished or not."""
    with ledger.read() as db:
        return bool(db.scalar(sa.select(sa.exists().where(runs.c[group] == name, ~runs.c.hidden))))


def any_run(ledger: Ledger, summary: str) -> Run:
    query = sa.select(runs.c.run).where(runs.c.summary == summary).order_by(runs.c.submitted.desc(), runs.c.id)
    with ledger.read() as db:
        return RUN.validate_python(db.scalar(query.limit(1)))


def of_models(models: Collection[KnownModel]) -> sa.ColumnElement[bool]:
    pairs = [(model.name, model.fingerprint) for model in models]
    return runs.c.model.in_({name for name, _ in pairs}) & sa.tuple_(runs.c.model, runs.c.fingerprint).in_(pairs)


def results_of(
    ledger: Ledger,
    models: Collection[KnownModel],
    *,
    hidden: bool = False,
    among: sa.ColumnElement[bool] | None = None,
) -> dict[str, Result]:
    """The models' results by run id, in the order of their latest submission. `among` is a condition on `runs`."""
    conditions = [of_models(models), *([] if hidden else [~runs.c.hidden]), *([] if among is None else [among])]
    return _results(ledger, sa.and_(*conditions))


@dataclass(frozen=True)
class Unfinished:
    """A run that was asked for and not cancelled, and whose job is queued or has failed."""

    run: Run
    submitted: float
    state: State


def unfinished_of(ledger: Ledger, models: Collection[KnownModel]) -> list[Unfinished]:
    query = sa.select(runs.c.run, runs.c.submitted, jobs.c.state).join_from(runs, jobs)
    query = query.where(of_models(models), ~runs.c.hidden, ~DONE, jobs.c.state != State.CANCELLED)
    with ledger.read() as db:
        rows = db.execute(query.order_by(runs.c.submitted)).all()
    return [Unfinished(RUN.validate_python(run), submitted, State(state)) for run, submitted, state in rows]


def runs_of(ledger: Ledger, models: Collection[KnownModel]) -> dict[str, Run]:
    """The models' runs by id, whether or not their jobs are done."""
    return _runs(ledger, of_models(models) & ~runs.c.hidden)


def benchmarks(ledger: Ledger) -> set[str]:
    with ledger.read() as db:
        return set(db.scalars(sa.select(runs.c.benchmark).distinct()))


def has_chats(ledger: Ledger, fingerprint: str) -> bool:
    return any(run.conditions.chat_template for run in _runs(ledger, runs.c.fingerprint == fingerprint).values())


def judge_tests(ledger: Ledger, fingerprint: str) -> list[Result]:
    """The results that say how good a judge is, given the start of its fingerprint."""
    found = _results(ledger, runs.c.fingerprint.startswith(fingerprint, autoescape=True) & ~runs.c.hidden)
    return [result for result in found.values() if "agreement" in result.summary.scores]


def runs_of_job(ledger: Ledger, key: str) -> dict[str, Run]:
    return _runs(ledger, runs.c.job == key)


def _runs(ledger: Ledger, condition: sa.ColumnElement[bool]) -> dict[str, Run]:
    with ledger.read() as db:
        rows = db.execute(sa.select(runs.c.id, runs.c.run).where(condition)).all()
    return {name: RUN.validate_python(run) for name, run in rows}


def job_keys(ledger: Ledger, prefix: str) -> dict[str, State]:
    """Up to two jobs whose keys start with `prefix`. One that has a result is done, also while it is run again."""
    state = sa.case((DONE, State.DONE.value), else_=jobs.c.state)
    query = sa.select(jobs.c.key, state).where(jobs.c.key.startswith(prefix, autoescape=True))
    with ledger.read() as db:
        return {key: State(found) for key, found in db.execute(query.limit(2))}


def is_pruned(ledger: Ledger, key: str) -> bool:
    with ledger.read() as db:
        return bool(db.scalar(sa.select(jobs.c.pruned).where(jobs.c.key == key)))


def is_private(ledger: Ledger, key: str) -> bool:
    """Whether a job's rows are shown only when the user asks."""
    return any(run.private for run in runs_of_job(ledger, key).values())


def flawed(ledger: Ledger, keys: Collection[str]) -> set[str]:
    """Those of the jobs whose results are marked as possibly wrong."""
    with ledger.read() as db:
        return set(db.scalars(sa.select(jobs.c.key).where(jobs.c.key.in_(keys), jobs.c.flaw.is_not(None))))


def last_submitted(ledger: Ledger, source: str) -> tuple[Run, JobSpec] | None:
    query = sa.select(runs.c.run, jobs.c.spec).join_from(runs, jobs).where(runs.c.source == source)
    with ledger.read() as db:
        row = db.execute(query.order_by(runs.c.submitted.desc()).limit(1)).first()
    return (RUN.validate_python(row.run), JobSpec(**row.spec)) if row else None


def sample(ledger: Ledger, key: str) -> InstanceStats:
    query = sa.select(records.c.format, records.c.statistics).where(records.c.job == key).order_by(records.c.number)
    with ledger.read() as db:
        rows = db.execute(query).all()
    storage.check_format(max((row.format for row in rows), default=0))
    return InstanceStats.of([unpack(row.statistics) for row in rows])


def row_ids(db: sa.Connection, key: str) -> dict[str, str]:
    data = db.scalar(sa.select(blobs.data_of(jobs.c.row_ids)).where(jobs.c.key == key))
    return unpack(data) if data else {}


def instances(ledger: Ledger, key: str) -> Iterator[Instance]:
    """A job's instances, in order. One shard is in memory at a time, and no transaction stays open."""
    listing = sa.select(records.c.number, records.c.finished).where(records.c.job == key).order_by(records.c.number)
    with ledger.read() as db:
        shards, named = db.execute(listing).all(), row_ids(db, key)
    prompts = blobs.data_of(records.c.prompts).label("prompts")
    for number, finished in shards:
        with ledger.read() as db:
            of_shard = (records.c.job == key) & (records.c.number == number) & (records.c.finished == finished)
            row = db.execute(sa.select(records.c.format, records.c.text, prompts).where(of_shard)).first()
        if row is None:
            raise InputError(f"The result of job {key[:12]} was replaced or forgotten while it was read. Try again.")
        storage.check_format(row.format)
        for each in storage.read_text(row.text, row.prompts):
            yield replace(each, row_id=named[each.id]) if each.id in named else each


def definitions(ledger: Ledger, keys: Collection[str]) -> dict[str, dict[str, Any]]:
    """The jobs' frozen definitions, which hold the settings that their tasks chose."""
    with ledger.read() as db:
        return dict(db.execute(sa.select(jobs.c.key, jobs.c.definition).where(jobs.c.key.in_(keys))).all())


def spec_of(ledger: Ledger, key: str) -> JobSpec:
    with ledger.read() as db:
        return JobSpec(**db.execute(sa.select(jobs.c.spec).where(jobs.c.key == key)).scalar_one())


@dataclass(frozen=True)
class OverlapCheck:
    rows: str
    files: str
    corpus: str
    models: list[str]
    complete: bool
    matches: dict[str, Any]


def store_overlap(ledger: Ledger, check: OverlapCheck) -> None:
    """Replace the last check of the same files. If both checks name models, the new one concerns them all."""
    table = overlap_checks
    same = table.delete().where(table.c.rows == check.rows, table.c.files == check.files)
    with ledger.write() as db:
        earlier = [name for models in db.scalars(same.returning(table.c.models)) for name in models]
        models = sorted({*earlier, *check.models}) if check.models else []
        replace_rows(db, table, [vars(check) | {"models": models, "checked": clock(db)}])
        publications.request_again(db, runs.c.rows == check.rows)


def with_clean(ledger: Ledger, result: Result) -> Result:
    """Add the score on the instances that are in none of the corpora that concern its model, if any was checked."""
    run, table = result.run, overlap_checks
    with ledger.read() as db:
        checks = db.execute(sa.select(table).where(table.c.rows == run.rows).order_by(table.c.checked)).all()
    model = [KnownModel(run.model, run.fingerprint, run.source, run.series, run.step)]
    checks = [c for c in checks if not c.models or any(one(model, name) or group(model, name) for name in c.models)]
    if not checks or not result.summary.n:
        return result
    from evalq.results.records.summarize import clean_score

    found = {instance for check in checks for instance in check.matches}
    dirty, score = clean_score(result.metric(), sample(ledger, run.key), found)
    corpora, complete = ", ".join(dict.fromkeys(c.corpus for c in checks)), all(c.complete for c in checks)
    return replace(result, clean=Clean(corpora, dirty, score, complete, checks[-1].checked))
