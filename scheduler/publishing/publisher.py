"""Makes MLflow match the ledger, one leased publication at a time. It runs as a process of its own (`publisher`)."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from filelock import Timeout

from evalq import processes
from evalq.errors import ServiceError
from evalq.results.reports.html.pages import comparison_page
from evalq.results.statistics.headlines import suite_scores
from evalq.results.tracking import runs, views
from evalq.results.tracking.tracker import Tracker
from evalq.results.verdicts import wording
from evalq.results.verdicts.verdict import Comparison
from evalq.scheduler.ledger import publications, records, series
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.publications import Publication
from evalq.scheduler.publishing.deletions import hide_deleted
from evalq.scheduler.publishing.launcher import publisher_lock, refill_if_lost
from evalq.scheduler.publishing.remedies import explain
from evalq.settings import Settings

_GROUPS: dict[str, records.Group] = {"job": "id", "summary": "summary", "series": "series"}


def comparison_html(ledger: Ledger, comparison: Comparison) -> str:
    flips = [
        wording.flips(cell, records.instances(ledger, cell.base_key), records.instances(ledger, cell.new_key))
        for cell in comparison.cells
        if cell.base_key and cell.new_key and cell.interval and cell.base_key != cell.new_key
    ]
    return comparison_page(comparison, flips)


class Publishing:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger

    @cached_property
    def tracker(self) -> Tracker:
        refill_if_lost(self._settings, self._ledger)
        return Tracker(self._settings.mlflow_uri, self._settings.home / "artifacts")

    def publish_one(self) -> bool:
        """False if nothing was due. After an error, the publication stays due."""
        publication = publications.claim(self._ledger, self._settings.destination)
        if publication is None:
            return False
        try:
            with self._renewing(publication):
                published = self._publish(publication)
        except Exception as error:  # MLflow raises its own errors, its HTTP library's and its database's
            publications.postpone(self._ledger, publication, explain(error, self._settings))
        else:
            publications.finish(self._ledger, publication, published)
        return True

    @contextmanager
    def _renewing(self, publication: Publication) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(publications.LEASE_SECONDS / 4):
                with suppress(ServiceError):
                    publications.renew(self._ledger, publication)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _publish(self, publication: Publication) -> dict[str, Any] | None:
        experiment = self.tracker.experiment(publication.experiment)
        if publication.kind == "leaderboard":
            return self._leaderboard(publication.leaderboard, experiment)
        if not records.is_shown(self._ledger, _GROUPS[publication.kind], publication.subject):
            self.tracker.remove(experiment, publication.subject)
            return None
        content = {"job": self._job, "summary": self._summary, "series": self._series}[publication.kind](
            publication.subject
        )
        if content is None:  # it is being run again
            return None
        identity = {
            "evalq.id": publication.subject,
            "evalq.kind": publication.kind,
            "evalq.board": publication.leaderboard,
        }
        run_id = self.tracker.put(experiment, identity, content, partial(publications.renew, self._ledger, publication))
        pages = "ml" if self._settings.on_databricks else "#"
        return {"run_id": run_id, "path": f"/{pages}/experiments/{experiment}/runs/{run_id}"}

    def _leaderboard(self, leaderboard: str, experiment: str) -> dict[str, str] | None:
        """Saves its views, and gives their paths."""
        if not (found := records.leaderboard_cells(self._ledger, leaderboard)):
            return None
        if self._settings.on_databricks:  # it has a UI of its own
            return {"experiment": f"/ml/experiments/{experiment}"}
        cells = {
            result.run.cell: views.ScoredCell(result.summary.metric, count, in_series, bool(result.summary.left_out))
            for result, count, in_series in found
        }
        saved = views.views(leaderboard, cells, suite_scores(result for result, _, _ in found))
        present = self.tracker.experiment_tags(experiment)
        if views.is_unlisted(present, saved[0]):  # its runs may lack what these views show
            publications.request_shown(self._ledger, leaderboard, *views.widest(cells))
        tags = views.experiment_tags(present, experiment, saved, found[0][0].run.leaderboard, time.time())
        self.tracker.tag_experiment(experiment, dict(tags.items() - present.items()))
        hide_deleted(self._settings, self._ledger, self.tracker.deleted_runs)  # spares the next command the question
        return {view.title: view.path(experiment) for view in saved}

    def _job(self, subject: str) -> runs.RunContent | None:
        result = records.results_in(self._ledger, "id", [subject]).get(subject)
        if result is None:
            return None
        instances = partial(records.instances, self._ledger, result.run.key)
        return runs.job_run(records.with_clean(self._ledger, result), instances)

    def _summary(self, subject: str) -> runs.RunContent:
        latest = {result.run.cell: result for result in records.results_in(self._ledger, "summary", [subject]).values()}
        results = [records.with_clean(self._ledger, result) for result in latest.values()]
        pages, tags = {}, {}
        if judged := series.verdict_on(self._ledger, subject):
            comparison, when = judged
            pages = {"comparison.html": partial(comparison_html, self._ledger, comparison)}
            tags = {"evalq.verdict": comparison.verdict, "evalq.judged": runs.date(when)}
        return runs.summary_run(records.any_run(self._ledger, subject), results, pages, tags)

    def _series(self, subject: str) -> runs.RunContent | None:
        results = list(records.results_in(self._ledger, "series", [subject]).values())
        weights = {result.run.step: result.run.fingerprint for result in results}  # a step that was trained again
        latest = {(r.run.step, r.run.cell): r for r in results if r.run.fingerprint == weights[r.run.step]}
        return runs.series_run(list(latest.values())) if latest else None


def main(check: bool) -> None:
    stop, settings = processes.stop_signal(), Settings.load()
    if check:
        with suppress(ServiceError), Ledger(settings.ledger_url) as ledger:
            refill_if_lost(settings, ledger)
        try:
            Tracker(settings.mlflow_uri, settings.home / "artifacts").try_writing(settings.experiment)
        except Exception as error:
            print(explain(error, settings))
        return
    lock = publisher_lock(settings)
    with suppress(Timeout):
        lock.acquire(timeout=1)
    with Ledger(settings.ledger_url) as ledger:
        publishing = Publishing(settings, ledger)
        # It gets ready while the first job runs, and an error comes again when it matters.
        with suppress(Exception), processes.importing(without=("pandas",)):
            _ = publishing.tracker
        pause = 0.0
        while not stop.wait(pause):
            try:
                pause = 0 if publishing.publish_one() else min(max(pause * 1.02, 0.1), 1)
            except ServiceError:
                pause = 1


if __name__ == "__main__":
    main(check=sys.argv[1:] == ["check"])
    processes.exit_now(0)
