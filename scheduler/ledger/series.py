"""The memory of `watch`: the checkpoints it has seen, each cell's baseline, and alerts not yet delivered."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass

import sqlalchemy as sa
from pydantic import TypeAdapter

from evalq.results.compare import Comparison
from evalq.scheduler.ledger import publications
from evalq.scheduler.ledger.database import NOW, Ledger, replace_rows, upsert
from evalq.scheduler.ledger.schema import alerts, baselines, checkpoints
from evalq.tasks.packing import digest

_COMPARISON = TypeAdapter(Comparison)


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
    ledger: Ledger, seen: Seen, comparison: Comparison, series: str, moved: Mapping[str, str], *, alert: bool
) -> bool:
    """Record the verdict, the baselines that it moves and its alert, all at once. False if it has a verdict."""
    with ledger.write() as db:
        first = checkpoints.update().where(seen.row, checkpoints.c.judged.is_(None))
        if not db.execute(first.values(judged=NOW, comparison=asdict(comparison))).rowcount:
            return False
        _move(db, series, moved)
        if alert:
            _alert(db, seen, comparison)
        if seen.summary:
            publications.request_summary(db, seen.summary)
    return True


def refuse(ledger: Ledger, seen: Seen, comparison: Comparison, *, alert: bool) -> bool:
    """Record a checkpoint that cannot be submitted. False if another watcher was first."""
    with ledger.write() as db:
        first = _insert(db, asdict(seen) | {"judged": NOW, "comparison": asdict(comparison)})
        if first and alert:
            _alert(db, seen, comparison)
    return first


def _alert(db: sa.Connection, seen: Seen, comparison: Comparison) -> None:
    row = {"id": digest([seen.watch, seen.name, seen.signature])[:16], "watch": seen.watch, "step": seen.step}
    db.execute(alerts.insert().values(**row, summary=seen.summary, comparison=asdict(comparison)))


def verdict_on(ledger: Ledger, summary: str) -> tuple[Comparison, float] | None:
    """The latest, with its time."""
    query = sa.select(checkpoints.c.comparison, checkpoints.c.judged).where(checkpoints.c.summary == summary)
    with ledger.read() as db:
        row = db.execute(
            query.where(checkpoints.c.comparison.is_not(None)).order_by(checkpoints.c.judged.desc())
        ).first()
    return (_COMPARISON.validate_python(row.comparison), row.judged) if row else None


def baselines_of(ledger: Ledger, series: str, cells: Collection[str]) -> dict[str, str]:
    """Each cell's baseline, as a run id."""
    query = sa.select(baselines.c.cell, baselines.c.run).where(baselines.c.series == series)
    with ledger.read() as db:
        return dict(db.execute(query.where(baselines.c.cell.in_(cells))).all())


def move_baselines(ledger: Ledger, series: str, moved: Mapping[str, str]) -> None:
    with ledger.write() as db:
        _move(db, series, moved)


def _move(db: sa.Connection, series: str, moved: Mapping[str, str]) -> None:
    replace_rows(db, baselines, [{"series": series, "cell": cell, "run": moved[cell]} for cell in sorted(moved)])


def claim_alert(ledger: Ledger, watch: str, seconds: float) -> Alert | None:
    """The earliest alert that is not delivered. Nobody else gets it for `seconds`."""
    due = sa.select(alerts).where(alerts.c.watch == watch, alerts.c.delivered.is_(None), alerts.c.until < NOW)
    with ledger.write() as db:
        row = db.execute(due.order_by(alerts.c.step).limit(1).with_for_update(skip_locked=True)).first()
        if row is None:
            return None
        db.execute(alerts.update().where(alerts.c.id == row.id).values(until=NOW + seconds))
    return Alert(row.id, row.step, row.summary, _COMPARISON.validate_python(row.comparison))


def settle_alert(ledger: Ledger, alert: Alert, *, delivered: bool) -> None:
    with ledger.write() as db:
        db.execute(
            alerts.update().where(alerts.c.id == alert.id).values({"delivered": NOW} if delivered else {"until": 0})
        )
