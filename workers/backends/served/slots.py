"""Runs calls side by side, within a limit that all of a host's processes share.

A worker has two shards of a served model under way. As the first runs out of requests, the second takes its slots one
by one, so the server never waits for a shard's last answers, and never gets more than the limit.
"""

import fcntl
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path


class RequestSlots:
    """Each is a lock on one byte of a file, which the system frees if its process dies."""

    def __init__(self, count: int, path: Path | None = None) -> None:
        self._file = path.open("ab") if path else tempfile.TemporaryFile()  # noqa: SIM115
        self._unheld = deque(range(count))

    def close(self) -> None:
        self._file.close()

    def _take(self) -> int | None:
        for _ in range(len(self._unheld)):
            try:
                slot = self._unheld.popleft()
            except IndexError:  # another thread was first
                return None
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
                return slot
            except (BlockingIOError, PermissionError):
                self._unheld.append(slot)
        return None

    def run(
        self, calls: Sequence[Callable[[], object]], halt: threading.Event, on_room: Callable[[], object]
    ) -> Iterator[None]:
        """Yields now and then while it waits. `on_room` is told once when every call has started.

        The first error sets `halt` and is raised, without waiting for the calls that are under way.
        """
        queue, done, errors = deque(calls), list[object](), list[Exception]()

        def work(slot: int) -> None:
            try:
                while not halt.is_set() and (call := _next(queue)):
                    done.append(call())
            except Exception as error:
                errors.append(error)
            finally:
                if not self._file.closed:
                    fcntl.lockf(self._file, fcntl.LOCK_UN, 1, slot)
                self._unheld.append(slot)
                if errors or len(done) == len(calls):
                    halt.set()

        told = False
        while len(done) < len(calls) and not errors:
            if not (queue or told):
                told = True
                on_room()
            if queue and (slot := self._take()) is not None:
                threading.Thread(target=work, args=(slot,), name="slot", daemon=True).start()
            else:
                yield
                halt.wait(0.01 if queue and self._unheld else 0.2)
        halt.set()
        if errors:
            raise errors[0]


def _next(queue: deque[Callable[[], object]]) -> Callable[[], object] | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
