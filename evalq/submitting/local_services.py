"""The processes that a waiting command keeps running: a home's workers, and the publisher to MLflow."""

import json
import socket
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Self

import psutil

from evalq import processes
from evalq.disk import DiskFullError, full_disk
from evalq.errors import ServiceError
from evalq.home import Say, warn
from evalq.locks import suspects
from evalq.scheduler.ledger import leases, publications
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.progress import Entry
from evalq.scheduler.models import endpoints
from evalq.scheduler.models.locations import gone
from evalq.scheduler.publishing.launcher import Publisher, refill_if_lost
from evalq.settings import Settings
from evalq.submitting.stalls import Stall, StallReporter
from evalq.workers.gpus.devices import Device
from evalq.workers.runtime.supervisor import HOST, start_detached
from evalq.workers.runtime.suspended import Reaper
from evalq.workers.runtime.worker_pool import pending_lanes

_ALL_FAIL_SECONDS, _SOME_FAIL_SECONDS = 6, 60  # without progress, before the rest is left to the next publisher
_QUIET_SECONDS, _SILENT_SECONDS = 20, 600  # without progress or an error, before it is said, and before the wait ends
_WORKERS_TURN = 5  # seconds for which a cluster's publishing is left to its workers
_FAILED_STARTS = 2
_REPLACE_SECONDS = 30
_OUTAGE_SECONDS = 300
_supervisors: list[processes.Process] = []
"""The supervisors that this process has started."""


def start_workers(settings: Settings, ledger: Ledger, devices: Sequence[Device]) -> None:
    """Start workers on `devices` if any work needs one, or else one worker without a device, unless another runs.

    A server's key reaches a worker only through its environment, so each key has a worker of its own.
    """
    pending = pending_lanes(ledger) if devices else set()
    if "cpu" in pending and (key := endpoints.key_id(str(settings.home))):
        devices = [*(devices if "device" in pending else ()), replace(HOST, name=f"host-{key[:6]}")]
    elif devices and "device" not in pending:
        devices = [] if any(device.has_worker(settings) for device in devices) else [HOST]
    for device in devices:
        if process := start_detached(settings, device):
            threading.Thread(target=process.wait, daemon=True).start()  # or it would stay a zombie
            _supervisors[:] = [*_supervisors[-64:], process]


def replace_background_workers(settings: Settings, ledger: Ledger, devices: Sequence[Device]) -> None:
    """Restart the workers that a training run started at a lower priority, since a priority cannot be raised."""
    deadline = time.monotonic() + _REPLACE_SECONDS
    while (found := _in_background(settings, devices)) and time.monotonic() < deadline:
        for supervisor in found:
            with suppress(psutil.Error):
                supervisor.terminate()  # its worker hands its shard back
        time.sleep(0.05)
        start_workers(settings, ledger, devices)


def _in_background(settings: Settings, devices: Sequence[Device]) -> list[psutil.Process]:
    names, own, found = {device.name for device in (*devices, HOST)}, psutil.Process().nice(), []
    for process in psutil.process_iter() if devices else ():
        with suppress(psutil.Error):
            if process.nice() > own and "evalq.workers.runtime.supervisor" in (words := process.cmdline())[-2:-1]:
                ours = process.cwd() == str(settings.home.resolve()) and json.loads(words[-1])[1] in names
                found += [process] if ours else []
    return found


class LocalServices:
    def __init__(self, settings: Settings, ledger: Ledger, devices: Sequence[Device], say: Say = warn) -> None:
        self._settings, self._ledger, self._devices = settings, ledger, devices
        self._publisher = Publisher(settings)
        self._workers_publish = settings.destination == "cluster"
        self._failed_before, self._contact = self._failed_starts(), time.monotonic()
        self.stalls, self._reaper = StallReporter(settings, ledger, say), Reaper(settings, say)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._publisher.__exit__()

    def _failed_starts(self) -> int:
        return sum(process.returncode == 1 for process in _supervisors)

    @contextmanager
    def through_outages(self) -> Iterator[None]:
        """Wraps each poll of a wait, which then outlasts a full disk, and some minutes without a cluster's ledger."""
        try:
            yield
        except ServiceError as error:
            seconds = time.monotonic() - self._contact
            if not isinstance(error, DiskFullError) and (self._settings.embedded or seconds > _OUTAGE_SECONDS):
                raise
            self.stalls.tell(Stall(str(error), seconds))
        else:
            self._contact = time.monotonic()

    def keep_running(self, entries: Sequence[Entry]) -> None:
        """Call it every so often while any of `entries` has not ended."""
        self.stalls.poll(entries)
        self._reaper.poll()
        if not (self._publisher.keeps_failing or self._workers_publish):
            self._publisher.start()  # so that it is ready when the first job ends
        if self._devices and pending_lanes(self._ledger):
            if self._failed_starts() - self._failed_before >= _FAILED_STARTS:
                raise ServiceError(
                    f"The workers on {socket.gethostname()} keep failing as they start. The logs in "
                    f"{self._settings.home / 'logs'} say why. The jobs stay queued."
                )
            start_workers(self._settings, self._ledger, self._devices)
        for entry in (entry for entry in entries if entry.declined):
            locations = leases.locations_of(self._ledger, entry.run.fingerprint)
            if all(
                each.host_id == processes.host_id() and not each.matches(self._settings.cache) for each in locations
            ):
                leases.give_up(self._ledger, entry.run.key, gone(locations))

    def publish(self, leaderboards: Collection[str] | None) -> str | None:
        """Wait until MLflow is up to date. If it cannot be, give the reason."""
        refill_if_lost(self._settings, self._ledger)
        before, moved, home = None, time.monotonic(), self._settings.home
        while errors := publications.backlog(self._ledger, self._settings.destination, leaderboards):
            if len(errors) != before:
                before, moved = len(errors), time.monotonic()
            stalled = time.monotonic() - moved
            self._reaper.poll()
            if stalled > _ALL_FAIL_SECONDS and self._ledger.file and (full := full_disk(home)):
                return full
            if self._publisher.keeps_failing:
                return f"the publisher keeps failing; see {home / 'logs'}"
            if stalled > _SILENT_SECONDS:
                return f"the publisher is stuck; see {home / 'logs'}"
            if stalled > _QUIET_SECONDS and not any(errors):
                advice = suspects(home)
                if (
                    advice and stalled > _QUIET_SECONDS + 2 * self._settings.lease_seconds
                ):  # the reaper has had its turn
                    return advice
                advice = advice or f"The publisher's log is in {home / 'logs'}."
                self.stalls.tell(Stall(f"the jobs have ended, but MLflow does not have them yet. {advice}", stalled))
            if any(errors) and stalled > (_ALL_FAIL_SECONDS if all(errors) else _SOME_FAIL_SECONDS):
                return next(filter(None, errors))
            if stalled > _WORKERS_TURN or not self._workers_publish:
                self._publisher.start()
            time.sleep(0.05 if stalled < 2 else 0.2)
        return None

    def see_workers_out(self) -> None:
        """Wait for idle workers to leave, so that their devices are free when the command ends."""
        started = time.monotonic()
        while self._devices and not pending_lanes(self._ledger):
            waited = time.monotonic() - started
            ours = any(process.returncode is None for process in _supervisors)
            others = waited < 2 and any(device.has_worker(self._settings) for device in self._devices)
            if waited > 15 or not (ours or others):
                return
            time.sleep(0.05)
