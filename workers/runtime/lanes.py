"""One Celery worker on one device, with a thread for each lane and one that sends heartbeats and looks for work.

A message starts the device's lane at once. The ledger is polled as well, so work goes on while the broker is down.
"""

import logging
import os
import secrets
import socket
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module

from evalq import processes
from evalq.errors import ServiceError
from evalq.scheduler.ledger import leases, workers
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.queue import broker
from evalq.scheduler.queue.jobs import DEFAULT_QUEUE, VERSION, Lane
from evalq.settings import Settings
from evalq.tasks.scorers.execution import sandbox_problem
from evalq.workers.children.child import Child
from evalq.workers.runtime.heartbeat import Heartbeat
from evalq.workers.runtime.runner import Runner

_log = logging.getLogger(__name__)
IDLE, STOPPED = 0, 3
"""Exit codes."""


class Lanes:
    def __init__(
        self, settings: Settings, ledger: Ledger, profile: workers.Profile, stop: threading.Event, child: Child | None
    ) -> None:
        """`child` is the device's first, which has been started already."""
        self._settings, self._ledger, self._profile, self._stop = settings, ledger, profile, stop
        self._heartbeat, self._beaten = Heartbeat(settings.lease_seconds), 0.0
        # With two shards under way, a server has the requests of one while the other ends.
        lanes: tuple[Lane, ...] = (*profile.lanes, *(lane for lane in profile.lanes if lane == "cpu"))
        self._runners = [Runner(settings, ledger, profile, lane, self._heartbeat, stop) for lane in lanes]
        for runner in self._runners:
            runner.on_answered = self._runners[lanes.index("scorer")].wake.set
            runner.child = child if runner.lane == "device" else None
            warm = runner.lane == "scorer" and settings.embedded
            threading.Thread(target=self._serve, args=(runner, warm), daemon=True).start()

    def _serve(self, runner: Runner, warm: bool) -> None:
        try:
            if warm:
                runner.warm_up()
            while runner.wake.wait():
                runner.wake.clear()
                runner.drain()
        finally:  # a worker without one of its lanes is of no use, and the supervisor starts another
            self._stop.set()

    def on_message(self, job: str | None) -> None:
        """Returns when the first lane is idle again, so that further messages go to other workers."""
        first, *others = self._runners
        for runner in others:
            runner.wake.set()
        first.drain(job)

    def supervise(self, idle_seconds: float | None) -> int:
        """Until it is stopped, or has had no work for `idle_seconds`. Gives the exit code."""
        needed = time.monotonic()
        while not self._stop.is_set():
            try:
                if self._poll():
                    needed = time.monotonic()
                elif idle_seconds is not None and time.monotonic() - needed >= idle_seconds:
                    return IDLE
            except ServiceError as error:
                _log.warning("%s", error)
                self._heartbeat.missed()
                self._stop.wait(1)
            busy = any(runner.busy.locked() for runner in self._runners)
            self._stop.wait(1 if not self._settings.embedded else 0.5 if busy else 0.2)
        return STOPPED

    def _poll(self) -> bool:
        """Wake the lanes that can claim something. Gives whether any has unfinished work."""
        lease, device = self._settings.lease_seconds, next((r for r in self._runners if r.lane == "device"), None)
        if time.monotonic() - self._beaten > lease / 6:
            child = device.child if device else None
            workers.beat(self._ledger, self._profile, child.fingerprint if child else None, lease)
            self._beaten = time.monotonic()
        pending = leases.pending_work(self._ledger, self._profile, take_over=self._heartbeat.may_take_over)
        self._heartbeat.beat()
        for runner in (runner for runner in self._runners if pending.get(runner.lane)):
            runner.wake.set()
        # A home's worker that stays only for the other lanes gives its device's memory back.
        if device and self._settings.embedded and "device" not in pending and device.busy.acquire(blocking=False):
            device.unload()
            device.busy.release()
        # Work that it has declined counts too, or its supervisor would start it again and again.
        anybody = replace(self._profile, id="")
        return bool(pending or (self._settings.embedded and leases.pending_work(self._ledger, anybody)))

    def leave(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + 8
        for runner in self._runners:
            runner.busy.acquire(timeout=max(deadline - time.monotonic(), 0))  # it hands its shard back
            runner.unload()
        with suppress(ServiceError):
            workers.leave(self._ledger, self._profile.id)


def serve(
    settings: Settings,
    stop: threading.Event,
    child: Child | None,
    kind: str,
    name: str,
    queues: list[str],
    idle_seconds: float | None,
) -> int:
    host, served = socket.gethostname(), () if settings.embedded else tuple(queues)
    identity = f"{host}-{os.getpid()}-{secrets.token_hex(2)}"
    # A home's sandbox is tested at submit.
    tests_sandbox = settings.allow_code_execution and not (settings.embedded or settings.unsandboxed_code)
    if problem := (tests_sandbox and sandbox_problem()) or "":
        _log.warning("generated code is left to other workers. %s", problem)
    profile = workers.Profile(
        identity, host, os.getpid(), name, VERSION, served, host_id=processes.host_id(), kind=kind,
        # An embedded worker is the submitter's own.
        remote_code=settings.allow_remote_code or settings.embedded,
        code_execution=settings.allow_code_execution or settings.embedded,
        sandbox_problem=problem,
    )  # fmt: skip
    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(settings.ledger_url, patience=settings.lease_seconds))
        lanes = Lanes(settings, ledger, profile, stop, child)
        with processes.importing():
            app = stack.enter_context(broker.opened(settings))
            import_module("scipy.special")  # while the model loads, and not when its first job is summed up

        @app.task(name=broker.TASK)
        def job(key: str | None = None) -> None:
            lanes.on_message(key)

        def supervise_and_leave() -> None:
            code = 1
            try:
                code = lanes.supervise(idle_seconds)
            except Exception:
                _log.exception("the worker has failed")
            finally:
                lanes.leave()
                processes.exit_now(code)

        threading.Thread(target=supervise_and_leave, daemon=True).start()
        _log.info("ready on %s, for %s", name, ", ".join(served) or "every queue")
        names = [broker.celery_queue(queue) for queue in served or [DEFAULT_QUEUE]]
        quiet = {"without_heartbeat": True, "without_mingle": True, "without_gossip": True}
        app.WorkController(hostname=identity, pool_cls="solo", concurrency=1, queues=names, **quiet).start()
        if settings.embedded:  # Celery gives up on a broker.db that is damaged or on a full disk. The lanes go on.
            threading.Event().wait()
    return 1
