"""Makes MLflow match the ledger, one leased publication at a time. It runs as a process of its own (`publisher`)."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from filelock import Timeout

from evalq import processes
from evalq.errors import ServiceError
from evalq.results.tracking import runs
from evalq.results.tracking.content import COLOUR, RunContent
from evalq.results.tracking.tracker import Tracker
from evalq.scheduler.ledger import publications, records, series
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.publications import Publication
from evalq.scheduler.publishing.comparisons import comparison_html
from evalq.scheduler.publishing.deletions import hide_deleted
from evalq.scheduler.publishing.launcher import publisher_lock, refill_if_lost
from evalq.scheduler.publishing.leaderboard import FORMAT, colours, publish_leaderboard
from evalq.scheduler.publishing.remedies import explain
from evalq.settings import Settings

_GROUPS: dict[str, records.Group] = {"job": "id", "summary": "summary", "series": "series"}
_LOOK_SECONDS, _ASK_SECONDS = 3, 30
"""Between two searches for deleted runs: in a file that is only read if it has changed, and on a server."""


class Publishing:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._looked = time.monotonic()
        self._colours: dict[tuple[str, str, str], str] = {}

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

    def notice_deletions(self) -> None:
        """Now and then, hides what somebody has deleted in MLflow, so that it leaves the leaderboard."""
        if time.monotonic() - self._looked > (_ASK_SECONDS if self._settings.mlflow_is_served else _LOOK_SECONDS):
            with suppress(Exception):  # MLflow may be down, which the next publication reports
                hide_deleted(self._settings, self._ledger, self.tracker.deleted_runs)
            self._looked = time.monotonic()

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
        allowed = partial(publications.renew, self._ledger, publication)
        if publication.kind == "leaderboard":
            return self._leaderboard(publication.subject, experiment, allowed)
        if not records.is_shown(self._ledger, _GROUPS[publication.kind], publication.subject):
            self.tracker.remove(experiment, publication.subject)
            return None
        content = {"job": self._job, "summary": self._summary, "series": self._series}[publication.kind](
            publication.subject
        )
        if content is None:  # it is being run again
            return None
        identity = {"evalq.id": publication.subject, "evalq.kind": publication.kind}
        group = "series" if publication.kind == "series" else "model"
        named = publication.leaderboard, group, content.params[group]
        if named not in self._colours:
            found = colours(self._ledger, publication.leaderboard, group)
            self._colours |= {(publication.leaderboard, group, name): colour for name, colour in found.items()}
        identity |= {COLOUR: self._colours[named]} if named in self._colours else {}
        run_id = self.tracker.put(experiment, identity, content, allowed)
        return {"run_id": run_id, "path": "/" + self.tracker.page(experiment, run_id).lstrip("/"), "format": FORMAT}

    def _leaderboard(self, leaderboard: str, experiment: str, allowed: Callable[[], bool]) -> dict[str, Any] | None:
        hide = partial(hide_deleted, self._settings, self._ledger, self.tracker.deleted_runs)
        hide()
        self._colours.clear()  # they shift when a model is forgotten
        published = publish_leaderboard(self._settings, self._ledger, self.tracker, leaderboard, experiment, allowed)
        hide()  # spares the next command the question
        return published

    def _job(self, subject: str) -> RunContent | None:
        result = records.results_in(self._ledger, "id", [subject]).get(subject)
        if result is None:
            return None
        instances = partial(records.instances, self._ledger, result.run.key)
        return runs.job_run(records.with_clean(self._ledger, result), instances)

    def _summary(self, subject: str) -> RunContent:
        latest = {result.run.cell: result for result in records.results_in(self._ledger, "summary", [subject]).values()}
        results = [records.with_clean(self._ledger, result) for result in latest.values()]
        run, judged = records.any_run(self._ledger, subject), series.verdict_on(self._ledger, subject)
        return runs.summary_run(run, results, judged, partial(comparison_html, self._ledger))

    def _series(self, subject: str) -> RunContent | None:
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
                if pause:
                    publishing.notice_deletions()
                pause = 0 if publishing.publish_one() else min(max(pause * 1.02, 0.1), 1)
            except ServiceError:
                pause = 1


if __name__ == "__main__":
    main(check=sys.argv[1:] == ["check"])
    processes.exit_now(0)
