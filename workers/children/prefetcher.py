"""The process for a device's next model, which imports torch and fetches its files while the present one is asked."""

import time

import psutil

from evalq.scheduler.ledger import leases
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.workers import Profile
from evalq.settings import Settings
from evalq.workers.children.child import Child
from evalq.workers.children.messages import ReadAhead

_POLL_SECONDS = 2
_SPARE_BYTES = 2 << 30  # a process that has imported torch takes 0.4 GiB, or more in a build for CUDA


class ModelPrefetcher:
    def __init__(self, settings: Settings, ledger: Ledger, profile: Profile) -> None:
        self._settings, self._ledger, self._profile = settings, ledger, profile
        self._child: Child | None = None
        self._model, self._polled = "", time.monotonic()

    def start_if_needed(self, loaded: str) -> None:
        """Call it every so often while the model with the key `loaded` works."""
        if self._child or time.monotonic() - self._polled < _POLL_SECONDS:
            return
        self._polled = time.monotonic()
        ref = leases.next_model(self._ledger, self._profile, loaded)
        if ref and psutil.virtual_memory().available > _SPARE_BYTES:
            order = ReadAhead(ref, leases.locations_of(self._ledger, ref.fingerprint))
            self._child, self._model = Child(self._settings, "device", self._profile.kind), ref.key
            self._child.hang_up(self._child.send(order))

    def take(self, model: str) -> Child | None:
        """Its process, if that was started for `model`. Another might be busy with a long download, and is ended."""
        child, self._child, self._polled = self._child, None, time.monotonic()
        if child and not (child.alive and model == self._model):
            child.close()
            return None
        return child
