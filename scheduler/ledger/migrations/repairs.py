"""Repairs the data of a ledger that an earlier release wrote. It runs once, when the schema is already today's."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache

import sqlalchemy as sa

from evalq.results.records.scores import Run
from evalq.scheduler.ledger import inventory, publications, schema
from evalq.scheduler.ledger.migrations import flaws, secrets
from evalq.scheduler.ledger.migrations.leaderboards import join_leaderboards
from evalq.scheduler.ledger.records import RUN
from evalq.scheduler.ledger.schema import entries, jobs, records, responses, runs
from evalq.tasks.builtin.catalogue import LM_EVAL_NAMES
from evalq.tasks.packing import digest, unpack

_MAY_HOLD_SECRETS = {
    runs: ("run",),
    jobs: ("summary", "error"),
    records: ("environment",),
    responses: ("environment",),
    schema.attempts: ("error",),
    schema.submissions: ("unavailable",),
    schema.shards: ("waiting",),
    schema.declines: ("reason",),
    schema.checkpoints: ("comparison",),
    schema.alerts: ("comparison",),
}


def repair(db: sa.Connection) -> bool:
    """Returns whether a secret was cleared."""
    for run_id, stored in db.execute(sa.select(runs.c.id, runs.c.run)).all():
        db.execute(runs.update().where(runs.c.id == run_id).values(settings=RUN.validate_python(stored).settings))
    join_leaderboards(db)
    _join_limits(db)
    _rename_imported_tasks(db)
    for key, flaw in dict((*_flaws_in_statistics(db), *_failed_replies(db), *_first_format_flaws(db))).items():
        _mark(db, key, flaw)
    return _clear_secrets(db)


def _join_limits(db: sa.Connection) -> None:
    """The first release gave each limit of a suite MLflow runs of its own. Today a submission's runs stay together."""
    by_submission: dict[str, dict[str, Run]] = defaultdict(dict)
    listed = sa.select(entries.c.submission, runs.c.id, runs.c.run).join_from(entries, runs)
    for submission, run_id, stored in db.execute(listed.where(runs.c.run["limits"].as_string().is_(None))).all():
        by_submission[submission][run_id] = RUN.validate_python(stored)
    for submitted in by_submission.values():
        limits = {run.benchmark: run.conditions.limit for run in submitted.values()}
        if len(set(limits.values())) > 1:
            named = ", ".join(sorted(f"{benchmark} {limit}" for benchmark, limit in limits.items() if limit))
            for run_id, run in submitted.items():
                inventory.move_run(db, run_id, replace(run, limits=named))


def _rename_imported_tasks(db: sa.Connection) -> None:
    """Some of lm-eval's tasks were imported under lm-eval's name, and so could not be paired."""
    unmapped = sa.select(runs.c.id, runs.c.run).where(runs.c.benchmark.in_(LM_EVAL_NAMES))
    for run_id, stored in db.execute(unmapped).all():
        if (run := RUN.validate_python(stored)).imported:
            inventory.move_run(db, run_id, replace(run, benchmark=LM_EVAL_NAMES[run.benchmark]))


def _frozen_shards(db: sa.Connection) -> Iterator[flaws.Json]:
    for name in db.scalars(sa.select(schema.blobs.c.hash)).all():
        with suppress(zlib.error):  # prompts are packed in another way
            yield unpack(db.execute(sa.select(schema.blobs.c.data).where(schema.blobs.c.hash == name)).scalar_one())


def _first_format_flaws(db: sa.Connection) -> Iterator[tuple[str, str]]:
    options = cache(lambda: flaws.Options(_frozen_shards(db)))
    first_format, places = records.c.format == 1, schema.locations
    old = sa.select(*jobs.c["key", "spec", "definition"]).where(
        jobs.c.key.in_(sa.select(records.c.job).where(first_format))
    )
    for key, spec, definition in db.execute(old).all():
        stored = db.execute(sa.select(*records.c["text", "statistics"]).where(records.c.job == key, first_format)).all()
        result = flaws.FirstFormatResult(
            definition,
            spec["dtype"],
            [each for text, _ in stored for each in flaws.instances_in(text)],
            [unpack(statistics) for _, statistics in stored],
            db.scalars(sa.select(places.c.location).where(places.c.fingerprint == spec["model"])).all(),
            options,
        )
        corrected = sa.select(jobs.c.key).where(jobs.c.key == digest(spec | {"corrected": True}))
        if flaw := result.flaw or (db.scalar(corrected) and "a later release found a fault in it"):
            yield key, flaw


def _failed_replies(db: sa.Connection) -> Iterator[tuple[str, str]]:
    """Keeps those replies from being reused, and yields the jobs that were scored on one."""
    for key in db.scalars(sa.select(jobs.c.key).where(jobs.c.spec["backend"].as_string().in_(flaws.SERVED))).all():
        for name, token in db.execute(sa.select(*responses.c["key", "token"]).where(responses.c.job == key)).all():
            batch = (responses.c.key == name) & (responses.c.token == token)
            questions, data = db.execute(sa.select(*responses.c["questions", "data"]).where(batch)).one()
            if (kept := flaws.without_failed_replies(questions, data)) != questions:
                db.execute(responses.update().where(batch).values(questions=kept))
        if any(map(flaws.has_failed_reply, db.scalars(sa.select(records.c.text).where(records.c.job == key)).all())):
            yield key, flaws.FAILED_REPLY


def _flaws_in_statistics(db: sa.Connection) -> Iterator[tuple[str, str]]:
    protocol, headline = jobs.c.spec["protocol"].as_string(), jobs.c.summary["metric"].as_string()
    shards = sa.select(jobs.c.key, protocol, headline, records.c.statistics).join_from(records, jobs)
    for key, name, metric, packed in db.execute(shards.execution_options(yield_per=100)):
        if flaws.has_cut_prompt(name, statistics := unpack(packed)):
            yield key, flaws.CUT_PROMPT
        elif flaws.has_partial_pass(metric, statistics):
            yield key, flaws.PARTIAL_PASS


def _mark(db: sa.Connection, key: str, flaw: str) -> None:
    db.execute(jobs.update().where(jobs.c.key == key).values(flaw=flaw))
    for run_id, stored in db.execute(sa.select(runs.c.id, runs.c.run).where(runs.c.job == key)).all():
        marked = flaws.noted(RUN.validate_python(stored), flaw)
        db.execute(runs.update().where(runs.c.id == run_id).values(run=asdict(marked)))
    publications.request_again(db, runs.c.job == key)


def _clear_secrets(db: sa.Connection) -> bool:
    found = False
    for table, names in _MAY_HOLD_SECRETS.items():
        for row in db.execute(sa.select(*table.primary_key, *(table.c[name] for name in names))).mappings().all():
            cleared = {name: secrets.cleared(row[name]) for name in names}
            if any(cleared[name] != row[name] for name in names):
                found, this = True, sa.and_(*(column == row[column.name] for column in table.primary_key))
                db.execute(table.update().where(this).values(cleared))
                if table in (runs, jobs):
                    publications.request_again(db, this if table is runs else runs.c.job == row["key"])
    return found
