"""Ends a home's background processes that stay suspended. They keep their locks, so nothing else would replace them."""

import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from evalq.locks import suspended_in
from evalq.settings import Settings

_ROLES = {
    "evalq.workers.runtime.supervisor": "supervisor",
    "evalq.workers.runtime.worker": "worker",
    "evalq.scheduler.publishing.publisher": "publisher",
}
"""Each can be killed at any point. A user's own command is never among them."""


class Reaper:
    def __init__(self, settings: Settings, say: Callable[[str], None]) -> None:
        self._settings, self._say, self._polled = settings, say, time.monotonic()
        self._since: dict[psutil.Process, float] = {}

    def poll(self) -> None:
        """Kill the processes that have been suspended for the length of a lease. Call it often."""
        now, patience = time.monotonic(), self._settings.lease_seconds
        if not self._settings.embedded or now - self._polled < patience / 6:
            return
        self._polled = now
        self._since = {process: self._since.get(process, now) for process in suspended_in(self._settings.home)}
        for process in (process for process, since in self._since.items() if now - since >= patience):
            with suppress(psutil.Error):
                for role in filter(None, map(_ROLES.get, process.cmdline())):
                    process.kill()
                    self._say(f"the {role} (process {process.pid}) was suspended for {patience:g} s, so it is replaced")
