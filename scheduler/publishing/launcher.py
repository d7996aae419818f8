"""Starts and ends the publisher, a process that keeps MLflow's settings, imports and time-outs to itself."""

import subprocess
import time
from contextlib import nullcontext, suppress
from typing import Self

from filelock import FileLock, Timeout

from evalq import processes
from evalq.results.tracking.sqlite_file import is_missing, store_file
from evalq.scheduler.ledger import publications
from evalq.scheduler.ledger.database import Ledger
from evalq.settings import Settings

_MODULE = "evalq.scheduler.publishing.publisher"
_MAX_DEATHS = 3


def publisher_lock(settings: Settings) -> FileLock:
    """The lock that one publisher of a home holds, which only spares the memory of a second one."""
    return FileLock(settings.home / f"publisher-{settings.destination}.lock", timeout=0)


def refill_if_lost(settings: Settings, ledger: Ledger) -> None:
    """Asks for every run again if the SQLite store was deleted or emptied."""
    if (path := store_file(settings.mlflow_uri)) and is_missing(path):
        publications.request_all(ledger, settings.destination)


class Publisher:
    """A handle on the publisher's process."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._process: processes.Process | None = None
        self._polled = 0.0
        self._deaths = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            processes.stop(self._process, 1)

    @property
    def keeps_failing(self) -> bool:
        """Whether it has died so often that nobody should wait for it. A worker may still start it again."""
        return self._deaths >= _MAX_DEATHS

    def start(self) -> None:
        """Start it, or start it again if it has died."""
        if self._process and self._process.poll() is None:
            return
        if self._process:
            self._deaths += 1
            processes.stop(self._process, 0)
        with self._settings.log("publisher") as log:
            self._process = processes.start(_MODULE, env=self._settings.environment(), stdout=log, stderr=log)

    def start_if_needed(self, ledger: Ledger) -> None:
        """Start it if a publication is due. In a home, the publisher of a waiting `submit` is enough."""
        if time.monotonic() - self._polled < 1:
            return
        self._polled = time.monotonic()
        if publications.first_due(ledger, self._settings.destination) is None:
            return
        with suppress(Timeout), publisher_lock(self._settings) if self._settings.embedded else nullcontext():
            self.start()

    def is_finished(self, ledger: Ledger) -> bool:
        """Whether every publication that is due has been tried. Until then, see to it that somebody is at it."""
        untried = None in publications.backlog(ledger, self._settings.destination)
        if untried:
            self.start_if_needed(ledger)
        return not untried or self.keeps_failing


def try_writing(settings: Settings) -> str | None:
    """Why a run cannot be written to MLflow, or None if it can."""
    with (
        settings.log("publisher") as log,
        processes.start(_MODULE, "check", env=settings.environment(), stdout=subprocess.PIPE, stderr=log) as check,
    ):
        assert check.stdout
        said = check.stdout.read().decode(errors="replace").strip()
        return said or (f"the check ended with code {check.returncode}; see {log.name}" if check.wait() else None)
