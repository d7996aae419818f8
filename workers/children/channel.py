"""A child process's end of the socket to its worker. The child can be killed at any moment."""

import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from evalq import processes
from evalq.errors import CannotLoadError, EvalqError, RetryLaterError, UnusableModelError, describe, redact
from evalq.workers.children.messages import Failure, Progress

_REPORT_SECONDS = 0.25
Tell = Callable[[object], None]
"""Sends a message that belongs to the call at hand."""


class Channel:
    def __init__(self) -> None:
        processes.die_with_parent()
        # Slurm and Ctrl-C signal every process. The worker decides, or this one's death would count as a crash.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        self._connection, self._lock = Connection(int(sys.argv[1])), threading.Lock()
        self._reported, self._waiting = 0.0, False
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def serve(self, handle: Callable[[Any, Tell], object]) -> NoReturn:
        """Reply to each call with what `handle` gives, or a `Failure`. One that goes `beside` others gets a thread."""
        in_turn: queue.SimpleQueue[tuple[int, object]] = queue.SimpleQueue()

        def reply(call: int, message: object) -> None:
            tell = partial(self.send, call=call)
            try:
                tell(handle(message, tell))
            except Exception as error:
                tell(_failure(error))

        def listen() -> None:
            try:
                while True:
                    call, message = self._connection.recv()
                    if getattr(message, "beside", False):
                        threading.Thread(target=reply, args=(call, message), daemon=True).start()
                    else:
                        in_turn.put((call, message))
            except (EOFError, OSError):
                processes.exit_now(0)
            finally:
                traceback.print_exc()
                processes.exit_now(1)

        threading.Thread(target=listen, daemon=True).start()
        while True:
            reply(*in_turn.get())

    def send(self, message: object, call: int | None = None) -> None:
        """Without a `call`, it is for all that are open."""
        with self._lock:
            self._waiting = False
            self._connection.send((call, message))

    def progress(self, share: float) -> None:
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self.send(Progress(share))

    def waiting(self, waiting: bool) -> None:
        self._waiting = waiting

    def _keep_alive(self) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            with self._lock:
                if self._waiting:
                    self._connection.send((None, Progress()))


def _failure(error: Exception) -> Failure:
    if isinstance(error, CannotLoadError):
        return Failure("missing" if error.missing else "unsuitable", describe(error))
    if isinstance(error, RetryLaterError):
        return Failure("later", describe(error), error.seconds)
    if isinstance(error, UnusableModelError):
        return Failure("unusable", describe(error))
    if error.__cause__ or not isinstance(error, EvalqError):
        print(redact(traceback.format_exc()), file=sys.stderr)
    return Failure("permanent" if isinstance(error, EvalqError) else "crash", describe(error))
