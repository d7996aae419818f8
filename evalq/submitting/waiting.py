"""The one loop that waits for jobs to end."""

import time
from collections.abc import Callable, Iterator, Sequence

from evalq.scheduler.ledger.progress import Entry
from evalq.submitting.local_services import LocalServices

POLL_SECONDS = 0.2
_SLOWEST_POLL = 5  # times POLL_SECONDS

OnProgress = Callable[[Sequence[Entry]], None]


def polls(services: LocalServices, read: Callable[[], list[Entry]]) -> Iterator[list[Entry]]:
    """Yields what `read` gives at each poll, until all of these jobs have ended. Meanwhile it keeps workers running.

    While the ledger does not answer, it yields the last entries again, so that its caller can give up.
    """
    started, entries, ended = time.monotonic(), list[Entry](), False
    while True:
        with services.through_outages():
            entries = read()
            if not (ended := all(entry.state.ended for entry in entries)):
                services.keep_running(entries)
        yield entries
        if ended:
            return
        # Polling takes a CPU from the model, so a long wait and a long list are polled less often.
        slowdown = min(1 + (time.monotonic() - started) / 20, _SLOWEST_POLL) + len(entries) / 100
        time.sleep(POLL_SECONDS * slowdown)
