"""Publishes an experiment's leaderboard: its rows, its saved views and the links in its description."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from evalq.results.display import colour
from evalq.results.reports.report import Report
from evalq.results.tracking import views
from evalq.results.tracking.leaderboard import Published, rows
from evalq.results.tracking.tracker import Tracker
from evalq.scheduler.ledger import current, publications, series
from evalq.scheduler.ledger.database import Ledger
from evalq.settings import Settings

FORMAT = 2
"""Of what a published run holds. Runs of an earlier one are published again if a view needs it."""


def colours(ledger: Ledger, leaderboard: str, kind: str) -> dict[str, str]:
    """A colour for each model or each series. The UI would pick one for each run, by a hash of its id."""
    listed = current.in_order_of_arrival(ledger, leaderboard)
    return {name: colour(at) for at, (of_kind, name) in enumerate(listed) if of_kind == kind}


def publish_leaderboard(
    settings: Settings, ledger: Ledger, tracker: Tracker, leaderboard: str, experiment: str, allowed: Callable[[], bool]
) -> dict[str, Any] | None:
    """Gives what the ledger keeps of it: the views' paths, the rows' run ids, and the time that it reflects."""
    board = current.board(ledger, leaderboard)
    report = Report(tuple(dict.fromkeys(model for by_model in board.grid.values() for model in by_model)), board.grid)
    jobs = {(model, result.run.cell): board.jobs.get((model, result.run.key), "") for model, result in report.results}
    subjects = {*jobs.values(), *board.judged.values(), *(each for ids in board.curves.values() for each in ids)}
    found = publications.published(ledger, settings.destination, subjects)
    pages = {subject: tracker.page(experiment, each["run_id"]) for subject, each in found.items()}
    published = {
        model: Published(
            {cell: pages[jobs[model, cell]] for cell in board.grid if jobs.get((model, cell)) in pages},
            (judged[0], pages[summary])
            if (summary := board.judged.get(model, "")) in pages and (judged := series.verdict_on(ledger, summary))
            else None,
        )
        for model in report.models
    }
    wanted = rows(report, published)
    run_ids = tracker.put_rows(experiment, wanted, colours(ledger, leaderboard, "model"), allowed)
    if not wanted:
        return None
    kept = {"rows": run_ids, "as_of": board.as_of}
    if settings.on_databricks:  # it has a UI of its own
        return kept | {"links": {"experiment": f"/ml/experiments/{experiment}"}}

    outputs = {cell: [jobs[model, cell] for model in models] for cell, models in views.side_by_side(report).items()}
    if old := [job for ids in outputs.values() for job in ids if job in found and found[job].get("format") != FORMAT]:
        publications.request_subjects(ledger, settings.destination, old)
    saved = views.views(report, wanted.values(), _run_ids(outputs, found), _run_ids(board.curves, found))
    present = tracker.experiment_tags(experiment)
    tags = views.experiment_tags(present, experiment, saved, time.time())
    tracker.tag_experiment(experiment, dict(tags.items() - present.items()))
    return kept | {"links": {view.title: view.path(experiment) for view in saved if not view.title[-1].isdigit()}}


def _run_ids(
    subjects: Mapping[views.Cell, list[str]], found: Mapping[str, Mapping[str, Any]]
) -> dict[views.Cell, list[str]]:
    return {cell: [found[each]["run_id"] for each in listed if each in found] for cell, listed in subjects.items()}
