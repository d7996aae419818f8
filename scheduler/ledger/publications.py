"""What MLflow has yet to be told. A job's publication is due from the commit of its last shard."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from evalq.scheduler.ledger.database import NOW, Ledger, lasts, upsert
from evalq.scheduler.ledger.schema import jobs, runs
from evalq.scheduler.ledger.schema import publications as table
from evalq.scheduler.queue.jobs import State
from evalq.scheduler.queue.run_ids import RunIds

KINDS = ("job", "summary", "series", "leaderboard")
LEASE_SECONDS = 12
_PAUSE_SECONDS = 4

_joined = runs.join(jobs)
_READY = (table.c.requests > 0) & sa.case(
    # A job's run is written when the job is done, and deleted when the ledger has it no more.
    (
        table.c.kind == "job",
        ~sa.exists().select_from(_joined).where(runs.c.id == table.c.subject, jobs.c.summary.is_(None)),
    ),
    # A summary is built once, when the model's last job has ended.
    (
        table.c.kind == "summary",
        ~sa.exists().select_from(_joined).where(runs.c.summary == table.c.subject, jobs.c.state == State.QUEUED),
    ),
    else_=sa.true(),
)
_ONE_MORE = {"requests": table.c.requests + 1}


@dataclass(frozen=True)
class Publication:
    destination: str
    subject: str
    kind: str
    experiment: str
    leaderboard: str
    next: str | None
    requests: int
    token: str

    @property
    def held(self) -> sa.ColumnElement[bool]:
        return _one(self.destination, self.subject) & (table.c.token == self.token)


def _one(destination: str, subject: str | None) -> sa.ColumnElement[bool]:
    return (table.c.destination == destination) & (table.c.subject == subject)


def request(db: sa.Connection, destination: str, experiment: str, ids: Sequence[RunIds]) -> None:
    """Ask for the jobs' runs. Those that MLflow already holds cost one search each."""
    rows: dict[tuple[int, str], dict[str, Any]] = {}
    for publication in ids:
        chain = [(kind, getattr(publication, kind)) for kind in KINDS if getattr(publication, kind)]
        for (kind, subject), following in zip(chain, [*(s for _, s in chain[1:]), None], strict=True):
            row = {
                "subject": subject,
                "kind": kind,
                "leaderboard": publication.leaderboard,
                "next": following,
                "requests": int(kind == "job"),
            }
            rows[KINDS.index(kind), subject] = row | {"destination": destination, "experiment": experiment}
    insert = upsert(db, table)
    again = {
        "requests": table.c.requests + insert.excluded.requests,
        "until": sa.case((table.c.token.is_(None), 0), else_=table.c.until),
        "error": None,
    }
    if rows:
        statement = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=again)
        db.execute(statement, [rows[key] for key in sorted(rows)])


def request_again(db: sa.Connection, of_runs: sa.ColumnElement[bool]) -> None:
    db.execute(table.update().where(table.c.subject.in_(sa.select(runs.c.id).where(of_runs))).values(_ONE_MORE))


def request_all(ledger: Ledger, destination: str) -> None:
    """Ask again for all that was published, as MLflow's store is gone."""
    lost = (table.c.destination == destination) & table.c.published.is_not(None)
    with ledger.read() as db:
        if not db.scalar(sa.select(sa.exists().where(lost))):  # spares a new home the write lock
            return
    with ledger.write() as db:
        db.execute(table.update().where(lost).values(**_ONE_MORE, published=None))


def request_summary(db: sa.Connection, summary: str) -> None:
    db.execute(table.update().where(table.c.subject == summary).values(_ONE_MORE))


def request_subjects(ledger: Ledger, destination: str, subjects: Collection[str]) -> None:
    with ledger.write() as db:
        db.execute(
            table.update().where(table.c.destination == destination, table.c.subject.in_(subjects)).values(_ONE_MORE)
        )


def _due(destination: str) -> sa.Select[str]:
    rank = sa.case({kind: at for at, kind in enumerate(KINDS)}, value=table.c.kind)
    taken = lasts(table.c.until - LEASE_SECONDS, table.c.until)
    free = sa.select(table.c.subject).where(table.c.destination == destination, ~taken, _READY)
    return free.order_by(rank, table.c.until, table.c.subject).limit(1)


def first_due(ledger: Ledger, destination: str) -> str | None:
    with ledger.read() as db:
        return db.scalar(_due(destination))


def claim(ledger: Ledger, destination: str) -> Publication | None:
    if first_due(ledger, destination) is None:  # spares an idle publisher the write lock
        return None
    with ledger.write() as db:
        subject = db.scalar(_due(destination).with_for_update(skip_locked=True, of=table))
        taken = (
            table.update()
            .where(_one(destination, subject))
            .values(token=secrets.token_hex(8), until=NOW + LEASE_SECONDS, error=None)
        )
        row = db.execute(taken.returning(*(table.c[name] for name in Publication.__annotations__))).first()
    return Publication(*row) if row else None


def renew(ledger: Ledger, publication: Publication) -> bool:
    with ledger.write() as db:
        return bool(db.execute(table.update().where(publication.held).values(until=NOW + LEASE_SECONDS)).rowcount)


def finish(ledger: Ledger, publication: Publication, published: dict[str, Any] | None) -> None:
    done = {"requests": table.c.requests - publication.requests, "token": None, "until": 0, "error": None}
    with ledger.write() as db:
        held = db.execute(table.update().where(publication.held).values(**done, published=published)).rowcount
        # A publisher that lost its lease may have left a second run behind, so the subject is looked at again.
        db.execute(
            table.update()
            .where(_one(publication.destination, publication.next if held else publication.subject))
            .values(_ONE_MORE)
        )


def postpone(ledger: Ledger, publication: Publication, error: str) -> None:
    paused = table.update().where(publication.held).values(token=None, until=NOW + _PAUSE_SECONDS, error=error)
    with ledger.write() as db:
        if not db.execute(paused).rowcount:  # its lease was lost, as in `finish`
            db.execute(table.update().where(_one(publication.destination, publication.subject)).values(_ONE_MORE))


def backlog(ledger: Ledger, destination: str, leaderboards: Collection[str] | None = None) -> list[str | None]:
    """For each publication that is due or under way, the error after which it pauses."""
    query = sa.select(table.c.error).where(table.c.destination == destination, _READY)
    with ledger.read() as db:
        return list(db.scalars(query if leaderboards is None else query.where(table.c.leaderboard.in_(leaderboards))))


def published(ledger: Ledger, destination: str, subjects: Collection[str]) -> dict[str, dict[str, Any]]:
    query = sa.select(table.c.subject, table.c.published).where(table.c.destination == destination)
    with ledger.read() as db:
        return {subject: found for subject, found in db.execute(query.where(table.c.subject.in_(subjects))) if found}


def experiments(ledger: Ledger, destination: str) -> list[str]:
    """Returns the names of the experiments in which anything was published."""
    query = sa.select(table.c.experiment).where(table.c.destination == destination, table.c.published.is_not(None))
    with ledger.read() as db:
        return list(db.scalars(query.distinct()))


def hide_deleted(ledger: Ledger, destination: str, run_ids: Collection[str]) -> bool:
    """Hides the results whose job, summary or model run is among these deleted runs. Returns whether any were.

    What was asked for after the deletion is passed over. The runs and the leaderboard that show them fall due.
    """
    if not run_ids:
        return False
    shown = sa.select(table.c.subject, table.c.published["run_id"].as_string())
    with ledger.read() as db:
        settled = db.execute(shown.where(table.c.destination == destination, table.c.requests == 0))
        subjects = [subject for subject, run_id in settled if run_id in run_ids]
        deleted = sa.or_(runs.c.id.in_(subjects), runs.c.summary.in_(subjects), *_of_rows(db, destination, run_ids))
        due = sa.select(table.c.subject).where(table.c.destination == destination, table.c.requests > 0)
        coming = runs.c.id.in_(due) & jobs.c.state.in_([State.QUEUED, State.DONE])
        resubmitted = sa.select(runs.c.summary).join_from(runs, jobs).where(coming).correlate(None)
        gone = sa.select(*runs.c["id", "summary"]).where(~runs.c.hidden, deleted, runs.c.summary.not_in(resubmitted))
        rows = db.execute(gone).all()
    if rows:
        with ledger.write() as db:
            db.execute(runs.update().where(runs.c.id.in_([row.id for row in rows])).values(hidden=True))
            db.execute(table.update().where(table.c.subject.in_({row.summary for row in rows})).values(_ONE_MORE))
    return bool(rows)


def _of_rows(db: sa.Connection, destination: str, run_ids: Collection[str]) -> Iterator[sa.ColumnElement[bool]]:
    """For each deleted row of a leaderboard, a condition on its model's runs, unless that was submitted again."""
    boards = sa.select(table.c.subject, table.c.published).where(
        table.c.destination == destination, table.c.kind == "leaderboard", table.c.published.is_not(None)
    )
    for leaderboard, found in db.execute(boards).all():
        for model in (model for model, run_id in found.get("rows", {}).items() if run_id in run_ids):
            theirs = (runs.c.leaderboard == leaderboard) & (runs.c.model == model)
            if not db.scalar(sa.select(sa.exists().where(theirs, runs.c.submitted > found["as_of"]))):
                yield theirs
