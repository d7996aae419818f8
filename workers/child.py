"""The process that holds the model. It can be killed at any moment, and takes its device's memory with it."""

import json
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

from evalq.errors import EvalqError, describe, redact
from evalq.scheduler import processes
from evalq.workers.evaluate import Evaluator, Setup
from evalq.workers.messages import Crashed, Evaluate, Load, Loaded, Progress, Refused

_REPORT_SECONDS = 0.25


class _Line:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._lock, self._reported = connection, threading.Lock(), 0.0
        self._waiting = False
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def send(self, message: object) -> None:
        self._waiting = False
        with self._lock:
            self._connection.send(message)

    def progress(self, share: float) -> None:
        if time.monotonic() - self._reported > _REPORT_SECONDS:
            self._reported = time.monotonic()
            self.send(Progress(share))

    def waiting(self, waiting: bool) -> None:
        self._waiting = waiting

    def _keep_alive(self) -> None:
        while True:
            time.sleep(_REPORT_SECONDS)
            if self._waiting:
                with self._lock:
                    self._connection.send(Progress(0))


def serve(connection: Connection, setup: Setup) -> None:
    line, evaluator = _Line(connection), None
    while True:
        try:
            evaluator = evaluator or Evaluator(setup, line.waiting)  # the slow imports, before there is any work
            match connection.recv():
                case Load() as order:
                    line.send(evaluator.load(order) or Loaded())
                case Evaluate() as order:
                    line.send(evaluator.evaluate(order, line.progress))
        except EOFError:
            return
        except EvalqError as error:
            line.send(Refused(describe(error)))
        except Exception as error:
            print(redact(traceback.format_exc()), file=sys.stderr)
            line.send(Crashed(describe(error)))
            return


if __name__ == "__main__":
    processes.die_with_parent()
    # Slurm and Ctrl-C signal every process. The worker decides, or this one's death would count as a crash.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    serve(Connection(int(sys.argv[1])), Setup(**json.loads(sys.argv[2])))
    processes.exit_now(0)
