"""What a leaderboard shows: the current result of every model in every cell, and the runs that hold them."""

from collections import defaultdict
from dataclasses import dataclass

import sqlalchemy as sa

from evalq.results.records.choose import Grid, choose
from evalq.results.records.scores import Result
from evalq.scheduler.ledger import inventory, records
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.schema import checkpoints, entries, jobs, runs, submissions
from evalq.scheduler.models import names


def current_grid(ledger: Ledger, among: sa.ColumnElement[bool] | None = None) -> Grid:
    """The results of each name's latest weights, as `choose` picks them. `among` is a condition on `runs`."""
    models = names.current(inventory.known(ledger))
    by_model: dict[str, list[Result]] = {model.name: [] for model in models}
    for result in records.results_of(ledger, models, among=among).values():
        by_model[result.run.model].append(result)
    return choose(by_model, in_common=False)


@dataclass(frozen=True)
class Board:
    """One experiment's part of the ledger."""

    grid: Grid
    as_of: float
    """The time of the latest submission that it knows of."""
    jobs: dict[tuple[str, str], str]
    """Run ids, by model and job key."""
    judged: dict[str, str]
    """By model, the summary that holds the latest verdict of `watch` on its present weights."""
    curves: dict[tuple[str, int], list[str]]
    """By cell, for each training run the series that has the most steps."""


def board(ledger: Ledger, leaderboard: str) -> Board:
    on_it = runs.c.leaderboard == leaderboard
    shown = sa.select(*runs.c["id", "model", "fingerprint", "job", "summary", "series", "benchmark", "k", "submitted"])
    shown = shown.add_columns(runs.c.run["series"].as_string().label("name")).join_from(runs, jobs)
    verdicts = sa.select(checkpoints.c.summary).where(checkpoints.c.judged.is_not(None)).order_by(checkpoints.c.judged)
    with ledger.read() as db:
        as_of = db.scalar(sa.select(sa.func.max(runs.c.submitted)).where(on_it)) or 0
        rows = db.execute(shown.where(on_it, records.DONE, ~runs.c.hidden).order_by(*runs.c["submitted", "id"])).all()
        summaries = db.scalars(verdicts).all()
    grid = current_grid(ledger, on_it)
    weights = {(model, result.run.fingerprint) for by_model in grid.values() for model, result in by_model.items()}
    model_of = {row.summary: row.model for row in rows if (row.model, row.fingerprint) in weights}
    steps: dict[tuple[str, int, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row in (row for row in reversed(rows) if row.series):
        steps[row.benchmark, row.k, row.name][row.series].add(row.model)
    curves = defaultdict(list)
    for (benchmark, k, _), by_series in steps.items():
        curves[benchmark, k].append(max(by_series.items(), key=lambda pair: len(pair[1]))[0])
    judged = {model_of[summary]: summary for summary in summaries if summary in model_of}
    return Board(grid, as_of, {(row.model, row.job): row.id for row in rows}, judged, dict(curves))


def in_order_of_arrival(ledger: Ledger, leaderboard: str) -> list[tuple[str, str]]:
    """Each ("model", name) and ("series", name) of an experiment, in the order in which they were first submitted."""
    first = sa.func.min(sa.func.coalesce(submissions.c.created, runs.c.submitted))
    named = sa.select(runs.c.id, runs.c.run["series"].as_string().label("name")).subquery()
    joined = (
        runs.join(named, named.c.id == runs.c.id).outerjoin(entries, entries.c.run == runs.c.id).outerjoin(submissions)
    )
    query = sa.select(runs.c.model, named.c.name).select_from(joined).where(runs.c.leaderboard == leaderboard)
    with ledger.read() as db:
        rows = db.execute(query.group_by(runs.c.model, named.c.name).order_by(first, runs.c.model)).all()
    return list(dict.fromkeys(each for model, name in rows for each in (("model", model), ("series", name)) if each[1]))
