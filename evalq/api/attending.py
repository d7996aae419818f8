"""What somebody who waits does meanwhile: keep a home's workers going, and publish to MLflow."""

import socket
import threading
import time
from collections.abc import Collection, Sequence
from typing import Self

from evalq.errors import ServiceError
from evalq.scheduler import processes
from evalq.scheduler.ledger import leases, publications
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.progress import Entry
from evalq.scheduler.locations import gone
from evalq.scheduler.publisher import MAX_DEATHS, Publisher
from evalq.settings import Settings
from evalq.workers.devices import Device
from evalq.workers.supervisor import ANY_WORK, start_detached

_MLFLOW_PATIENCE = 10  # seconds of errors before the rest is left to the next publisher
_FAILED_STARTS = 2
_supervisors: list[processes.Process] = []
"""Those that this process has started."""


def start_workers(settings: Settings, devices: Sequence[Device]) -> None:
    for device in devices:
        if process := start_detached(settings, device):
            threading.Thread(target=process.wait, daemon=True).start()  # or it would stay a zombie
            _supervisors[:] = [*_supervisors[-64:], process]


class Attendant:
    def __init__(self, settings: Settings, ledger: Ledger, devices: Sequence[Device]) -> None:
        self._settings, self._ledger, self._devices = settings, ledger, devices
        self._publisher = Publisher(settings)
        self._failed_before = self._failed_starts()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._publisher.__exit__()

    def _failed_starts(self) -> int:
        return sum(process.returncode == 1 for process in _supervisors)

    def tend(self, entries: Sequence[Entry]) -> None:
        """Call it every so often while any of `entries` has not ended."""
        if self._publisher.deaths < MAX_DEATHS:
            self._publisher.start()
        if self._devices and leases.outlook(self._ledger, ANY_WORK)[0]:
            if self._failed_starts() - self._failed_before >= _FAILED_STARTS:
                raise ServiceError(
                    f"The workers on {socket.gethostname()} keep failing as they start. The logs in "
                    f"{self._settings.home / 'logs'} say why. The jobs stay queued."
                )
            start_workers(self._settings, self._devices)
        for entry in (entry for entry in entries if entry.unseen):
            locations = leases.locations_of(self._ledger, entry.run.fingerprint)
            if all(
                each.vantage == processes.vantage() and not each.matches(self._settings.cache) for each in locations
            ):
                leases.give_up(self._ledger, entry.run.key, gone(locations))

    def publish(self, boards: Collection[str] | None) -> str | None:
        """Wait until MLflow is up to date. If it cannot be, give the reason."""
        failing_since = None
        while errors := publications.backlog(self._ledger, self._settings.destination, boards):
            if self._publisher.deaths >= MAX_DEATHS:
                return f"the publisher keeps failing; see {self._settings.home / 'logs'}"
            self._publisher.start()
            error = next(filter(None, errors), None)
            backlog = len(errors)
            if error is None or failing_since is None or backlog < failing_since[1]:
                failing_since = (time.monotonic(), backlog) if error else None
            elif time.monotonic() - failing_since[0] > _MLFLOW_PATIENCE:
                return error
            time.sleep(0.1)
        return None

    def see_workers_out(self) -> None:
        """So that the devices are free when the command ends, unless somebody else has work for them."""
        started = time.monotonic()
        while self._devices and not leases.outlook(self._ledger, ANY_WORK)[0]:
            waited = time.monotonic() - started
            ours = any(process.returncode is None for process in _supervisors)
            others = waited < 2 and any(device.has_worker(self._settings) for device in self._devices)
            if waited > 15 or not (ours or others):
                return
            time.sleep(0.05)
