"""Tells a child that hangs from one that is slow, or that waits for a busy machine."""

import time

from evalq.scheduler.ledger.leases import Lease
from evalq.settings import Settings
from evalq.workers.children.child import Child
from evalq.workers.children.messages import Failure


class Watchdog:
    """A model must be heard from now and then. A scorer's limit for one output is in processor time."""

    def __init__(self, settings: Settings, lease: Lease, child: Child) -> None:
        self._settings, self._child = settings, child
        self._is_users = lease.answered and bool(lease.definition.get("scorer", {}).get("source"))
        self._what, self._scoring = "scorer" if lease.answered else "model", False
        self._heard = self._polled = time.monotonic()
        self._used: float | None = None
        self._slept = 0.0

    def hear(self, *, scoring: bool) -> None:
        self._heard = self._polled = time.monotonic()
        self._scoring, self._used, self._slept = scoring, None, 0.0

    def poll(self) -> Failure | None:
        now, limit = time.monotonic(), self._settings.scorer_seconds
        if self._is_users and self._scoring:
            used, sleeps = self._child.activity()
            self._used = used if self._used is None else self._used
            self._slept, self._polled = self._slept + sleeps * min(now - self._polled, 1), now
            if used - self._used > limit:
                return Failure("permanent", f"it took over {limit:g} seconds of processor time (EVALQ_SCORER_SECONDS)")
            if self._slept > limit:
                return Failure("crash", f"it waited for over {limit:g} seconds (EVALQ_SCORER_SECONDS)")
        if now - self._heard > self._settings.watchdog_seconds:
            return Failure(
                "crash", f"the {self._what} made no progress for {self._settings.watchdog_seconds:g} seconds"
            )
        return None
