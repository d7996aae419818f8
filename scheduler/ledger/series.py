"""The memory of `watch`: the checkpoints it has seen, each cell's baseline, and alerts not yet delivered."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import sqlalchemy as sa
from pydantic import TypeAdapter

from evalq.results.records.scores import Run
from evalq.results.verdicts.verdict import Comparison
from evalq.scheduler.ledger import publications
from evalq.scheduler.ledger.database import NOW, Ledger, lasts, replace_rows, upsert
from evalq.scheduler.ledger.records import DONE, RUN
from evalq.scheduler.ledger.schema import alerts, baselines, checkpoints, entries, jobs, runs, submissions
from evalq.tasks.packing import digest

_COMPARISON = TypeAdapter(Comparison)
_JUDGED = checkpoints.c.comparison.is_not(None) & checkpoints.c.judged.is_not(None)


@dataclass(frozen=True)
class Seen:
    watch: str
    name: str
    signature: str
    step: int
    fingerprint: str | None = None
    submission: str | None = None
    summary: str | None = None
    judged: float | None = None

    @property
    def row(self) -> sa.ColumnElement[bool]:
        return sa.and_(*(column == getattr(self, column.name) for column in checkpoints.primary_key))


@dataclass(frozen=True)
class Alert:
    id: str
    step: int
    summary: str | None
    comparison: Comparison
    title: str = ""
    """What happened, if the alert is no verdict."""


def seen_by(ledger: Ledger, watch: str) -> list[Seen]:
    """In step order."""
    query = sa.select(*(checkpoints.c[name] for name in Seen.__annotations__)).where(checkpoints.c.watch == watch)
    with ledger.read() as db:
        return [
            Seen(*row)
            for row in db.execute(query.order_by(checkpoints.c.step, checkpoints.c.name, checkpoints.c.signature))
        ]


def note(ledger: Ledger, seen: Seen) -> bool:
    """False if another watcher was first."""
    with ledger.write() as db:
        return _insert(db, asdict(seen))


def _insert(db: sa.Connection, row: dict[str, object]) -> bool:
    return (
        db.scalar(upsert(db, checkpoints).values(row).on_conflict_do_nothing().returning(checkpoints.c.name))
        is not None
    )


def judge(
    ledger: Ledger, seen: Seen, comparison: Comparison, series: str, moved: Mapping[str, str], channels: Sequence[str]
) -> bool:
    """Record the verdict, the baselines that it moves and its alerts, all at once. False if it has a verdict."""
    with ledger.write() as db:
        first = checkpoints.update().where(seen.row, checkpoints.c.judged.is_(None))
        if not db.execute(first.values(judged=NOW, comparison=asdict(comparison))).rowcount:
            return False
        _move(db, series, moved)
        _alert(db, seen, comparison, channels)
        if seen.summary:
            publications.request_summary(db, seen.summary)
    return True


def refuse(ledger: Ledger, seen: Seen, comparison: Comparison, channels: Sequence[str]) -> bool:
    """Record a checkpoint that cannot be submitted. False if another watcher was first."""
    with ledger.write() as db:
        first = _insert(db, asdict(seen) | {"judged": NOW, "comparison": asdict(comparison)})
        if first:
            _alert(db, seen, comparison, channels)
    return first


def lacking_data(ledger: Ledger, watch: str) -> dict[Seen, set[str]]:
    """In step order, the checkpoints that were judged without some benchmarks' data, with those benchmarks."""
    query = sa.select(submissions.c.id, submissions.c.unavailable).join_from(checkpoints, submissions)
    with ledger.read() as db:
        rows = db.execute(query.where(checkpoints.c.watch == watch, checkpoints.c.judged.is_not(None))).all()
    lacks = {name: {each["benchmark"] for each in listed if not each["skipped"]} for name, listed in rows}
    return {seen: lacks[seen.submission] for seen in seen_by(ledger, watch) if lacks.get(seen.submission)}


def judged_too_soon(ledger: Ledger, watch: str) -> list[Seen]:
    """In step order, the checkpoints with a `missing` cell whose job was cancelled, or has finished since."""
    late = (DONE & (jobs.c.finished > checkpoints.c.judged)) | (~DONE & (jobs.c.state == "cancelled"))
    jobs_of = sa.exists().select_from(entries.join(jobs)).where(entries.c.submission == checkpoints.c.submission, late)
    query = sa.select(*checkpoints.c["name", "signature", "comparison"]).where(
        checkpoints.c.watch == watch, _JUDGED, jobs_of
    )
    with ledger.read() as db:
        rows = db.execute(query).all()
    due = {
        (name, signature) for name, signature, stored in rows if any(c["verdict"] == "missing" for c in stored["cells"])
    }
    return [seen for seen in seen_by(ledger, watch) if (seen.name, seen.signature) in due]


def reopen(ledger: Ledger, seen: Seen, submission: str, summary: str | None, settled: Comparison | None) -> bool:
    """Have a checkpoint judged again, but for the cells in `settled`. False if another watcher was first."""
    first = checkpoints.update().where(seen.row, checkpoints.c.submission == seen.submission)
    values = {"judged": None, "submission": submission, "summary": summary, "comparison": settled and asdict(settled)}
    with ledger.write() as db:
        return bool(db.execute(first.values(values)).rowcount)


def comparison_of(ledger: Ledger, seen: Seen) -> Comparison | None:
    with ledger.read() as db:
        stored = db.scalar(sa.select(checkpoints.c.comparison).where(seen.row))
    return _COMPARISON.validate_python(stored) if stored else None


def verdicts_before(ledger: Ledger, watch: str, step: int, count: int) -> list[Comparison]:
    """The latest first."""
    query = sa.select(checkpoints.c.comparison).where(checkpoints.c.watch == watch, checkpoints.c.step < step, _JUDGED)
    with ledger.read() as db:
        stored = db.scalars(query.order_by(checkpoints.c.step.desc(), checkpoints.c.judged.desc()).limit(count)).all()
    return list(map(_COMPARISON.validate_python, stored))


def verdicts_after(ledger: Ledger, watch: str, step: int, before: int, count: int) -> list[Comparison]:
    """The first few between two steps, in step order."""
    between = (checkpoints.c.watch == watch) & (checkpoints.c.step > step) & (checkpoints.c.step < before)
    query = sa.select(checkpoints.c.comparison).where(between, _JUDGED).order_by(checkpoints.c.step).limit(count)
    with ledger.read() as db:
        return list(map(_COMPARISON.validate_python, db.scalars(query).all()))


def verdict_of_runs(ledger: Ledger, run_ids: Sequence[str]) -> Comparison | None:
    """The latest verdict on the checkpoint that has these runs."""
    summaries = sa.select(runs.c.summary).where(runs.c.id.in_(run_ids))
    query = sa.select(checkpoints.c.comparison).where(checkpoints.c.summary.in_(summaries), _JUDGED)
    with ledger.read() as db:
        stored = db.scalar(query.order_by(checkpoints.c.judged.desc()).limit(1))
    return _COMPARISON.validate_python(stored) if stored else None


def alert(ledger: Ledger, seen: Seen, comparison: Comparison, channels: Sequence[str], title: str = "") -> None:
    """Queue an alert that is no verdict. It is sent once for each `seen`, however often it is raised."""
    with ledger.write() as db:
        _alert(db, seen, comparison, channels, title)


def _alert(db: sa.Connection, seen: Seen, comparison: Comparison, channels: Sequence[str], title: str = "") -> None:
    """A channel is one destination of one watch. Each has a row, so that one that is down repeats nothing elsewhere."""
    for channel in channels:
        row = {"id": digest([channel, seen.name, seen.signature, seen.submission])[:16], "watch": channel}
        about = {"step": seen.step, "summary": seen.summary, "comparison": asdict(comparison) | {"title": title}}
        db.execute(upsert(db, alerts).values(row | about).on_conflict_do_nothing())


def verdict_on(ledger: Ledger, summary: str) -> tuple[Comparison, float] | None:
    """The latest verdict on a summary run, with its time."""
    query = sa.select(checkpoints.c.comparison, checkpoints.c.judged).where(checkpoints.c.summary == summary)
    with ledger.read() as db:
        row = db.execute(query.where(_JUDGED).order_by(checkpoints.c.judged.desc())).first()
    return (_COMPARISON.validate_python(row.comparison), row.judged) if row else None


def baselines_of(ledger: Ledger, series: str) -> dict[str, tuple[str, Run]]:
    """Each cell's baseline, with its run id."""
    query = sa.select(baselines.c.cell, runs.c.id, runs.c.run).join_from(baselines, runs)
    with ledger.read() as db:
        rows = db.execute(query.where(baselines.c.series == series)).all()
    return {cell: (run_id, RUN.validate_python(run)) for cell, run_id, run in rows}


def move_baselines(ledger: Ledger, series: str, moved: Mapping[str, str]) -> None:
    with ledger.write() as db:
        _move(db, series, moved)


def _move(db: sa.Connection, series: str, moved: Mapping[str, str]) -> None:
    replace_rows(db, baselines, [{"series": series, "cell": cell, "run": moved[cell]} for cell in sorted(moved)])


def claim_alert(ledger: Ledger, channel: str, seconds: float) -> Alert | None:
    """The earliest alert that is not delivered. Nobody else gets it for `seconds`."""
    taken = lasts(alerts.c.until - seconds, alerts.c.until)
    due = sa.select(alerts).where(alerts.c.watch == channel, alerts.c.delivered.is_(None), ~taken)
    with ledger.write() as db:
        row = db.execute(due.order_by(alerts.c.step).limit(1).with_for_update(skip_locked=True)).first()
        if row is None:
            return None
        db.execute(alerts.update().where(alerts.c.id == row.id).values(until=NOW + seconds))
    comparison = _COMPARISON.validate_python(row.comparison)
    return Alert(row.id, row.step, row.summary, comparison, row.comparison.get("title", ""))


def settle_alert(ledger: Ledger, alert: Alert, *, delivered: bool) -> None:
    with ledger.write() as db:
        db.execute(
            alerts.update().where(alerts.c.id == alert.id).values({"delivered": NOW} if delivered else {"until": 0})
        )
