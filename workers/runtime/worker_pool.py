"""Keeps one worker on each device, and a publisher beside them when there is something to publish."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from evalq import processes
from evalq.errors import ServiceError
from evalq.scheduler import upkeep
from evalq.scheduler.ledger import leases, workers
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.publishing.launcher import Publisher
from evalq.scheduler.queue import broker
from evalq.scheduler.queue.jobs import DEFAULT_QUEUE, VERSION, Lane
from evalq.settings import Settings
from evalq.workers.gpus.devices import CPU, Device, DeviceLock
from evalq.workers.runtime.supervisor import start_worker
from evalq.workers.runtime.suspended import Reaper

_log = logging.getLogger(__name__)
_FALSE_STARTS = 5


def pending_lanes(ledger: Ledger, device: Device = CPU) -> set[Lane]:
    """The lanes in which a home's worker on such a device would find work."""
    profile = workers.Profile("", "", 0, "", VERSION, remote_code=True, code_execution=True, kind=device.kind)
    return set(leases.pending_work(ledger, profile))


@dataclass
class _Slot:
    device: Device
    lock: DeviceLock | None
    process: processes.Process | None = None
    started: float = 0.0
    false_starts: int = 0
    idle: bool = False


class Supervisor:
    def __init__(
        self, settings: Settings, queues: Sequence[str] = (DEFAULT_QUEUE,), idle_seconds: float | None = None
    ) -> None:
        """With `idle_seconds`, a worker leaves when it has had nothing to do for that long."""
        self._settings, self._queues, self._idle_seconds = settings, queues, idle_seconds

    def run(
        self, locks: dict[Device, DeviceLock | None], stop: threading.Event, first: processes.Process | None = None
    ) -> None:
        """`first` is the first device's worker, if that has been started already."""
        slots, settings = [_Slot(device, lock) for device, lock in locks.items()], self._settings
        if first:
            slots[0].process, slots[0].started = first, time.monotonic()
        with ExitStack() as stack:
            ledger = stack.enter_context(Ledger(settings.ledger_url, patience=settings.lease_seconds))
            if settings.embedded:
                stack.callback(broker.clear_away, settings.home)  # a worker leaves without tidying
            publisher = stack.enter_context(Publisher(settings))
            stack.callback(self._stop_workers, slots)
            if first:
                with suppress(ServiceError):  # their leases run out anyway
                    workers.forget_dead(ledger)
            reaper = Reaper(settings, _log.warning)
            while not stop.is_set():
                reaper.poll()
                try:
                    for slot in slots:
                        self._restart_if_needed(slot, ledger)
                    upkeep.sweep_if_due(settings, ledger)
                    if not all(slot.idle for slot in slots):
                        publisher.start_if_needed(ledger)
                    elif publisher.is_finished(ledger):
                        return
                except ServiceError as error:
                    _log.warning("%s", error)
                    stop.wait(2)
                if self._idle_seconds is not None and all(slot.false_starts >= _FALSE_STARTS for slot in slots):
                    raise ServiceError("The workers keep failing as they start. The lines above say why.")
                stop.wait(0.1 if settings.embedded else 0.5)

    def _restart_if_needed(self, slot: _Slot, ledger: Ledger) -> None:
        if slot.process and (code := slot.process.poll()) is not None:
            slot.process, slot.idle = None, code == 0
            if not slot.idle:
                _log.warning("the worker on %s ended with code %d and is started again", slot.device.name, code)
                slot.false_starts = slot.false_starts + 1 if code == 1 and time.monotonic() - slot.started < 20 else 0
        if slot.process is None and self._settings.embedded and self._idle_seconds == 0:
            self._stay_if_needed(slot, ledger)
        elif self._settings.embedded and slot.device.gpus and slot.lock is None:  # two models would share a card
            slot.lock = slot.device.try_lock(self._settings)
            if slot.lock is None:
                return
        if slot.process is None and not slot.idle and time.monotonic() - slot.started > min(slot.false_starts, 10):
            workers.forget_dead(ledger)
            slot.started = time.monotonic()
            slot.process = start_worker(self._settings, slot.device, slot.lock, self._queues, self._idle_seconds)

    def _stay_if_needed(self, slot: _Slot, ledger: Ledger) -> None:
        """Keep the device while there is work for it.

        A `submit` that found the lock taken counts on its holder. So the lock goes before the last poll.
        """
        if slot.lock and not pending_lanes(ledger, slot.device):
            slot.lock.close()
            slot.lock = None
        if slot.lock is None and pending_lanes(ledger, slot.device):
            slot.lock = slot.device.try_lock(self._settings)
        slot.idle = slot.lock is None

    def _stop_workers(self, slots: list[_Slot]) -> None:
        running = [slot.process for slot in slots if slot.process]
        for process in running:
            process.terminate()
        for process in running:
            processes.stop(process, 10)
