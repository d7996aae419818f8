"""Whether a worker has been in touch with the ledger for long enough to take over leases that have run out."""

import time


class Heartbeat:
    """After an outage or a suspend every lease looks run out. Its owner gets some time to renew it first."""

    def __init__(self, lease_seconds: float) -> None:
        self._lease, self._since, self._last = lease_seconds, time.monotonic(), time.time()

    def beat(self) -> None:
        self._since, self._last = self._since if self._unbroken else time.monotonic(), time.time()

    def missed(self) -> None:
        self._since = time.monotonic()

    @property
    def _unbroken(self) -> bool:
        """By the time of day, since the monotonic clock stands still in a suspend."""
        return time.time() - self._last < max(self._lease / 2, 3)

    @property
    def may_take_over(self) -> bool:
        return self._unbroken and time.monotonic() - self._since > self._lease / 3
