"""Joins the leaderboards that earlier releases kept for each protocol, seed and limit into one for each experiment."""

import sqlalchemy as sa

from evalq.scheduler.ledger.schema import publications as table
from evalq.scheduler.ledger.schema import runs
from evalq.scheduler.queue.run_ids import leaderboard_id


def join_leaderboards(db: sa.Connection) -> None:
    """Job runs keep their ids, and are not published again. Series runs are, as their curves gain metrics."""
    boards = table.c.kind == "leaderboard"
    found = db.execute(sa.select(*table.c["destination", "experiment", "subject"]).where(boards)).all()
    db.execute(table.delete().where(boards))
    for _, experiment, old in found:
        new = leaderboard_id(experiment)
        for column in (runs.c.leaderboard, table.c.leaderboard, table.c.next):
            db.execute(column.table.update().where(column == old).values({column.name: new}))
    for destination, experiment in {(row.destination, row.experiment) for row in found}:
        row = {"destination": destination, "experiment": experiment, "kind": "leaderboard", "requests": 1}
        db.execute(
            table.insert().values(**row, subject=leaderboard_id(experiment), leaderboard=leaderboard_id(experiment))
        )
    db.execute(table.update().where(table.c.kind == "series").values(requests=table.c.requests + 1))
