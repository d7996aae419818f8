"""The worker's end of a child process, which holds a model or a scorer. No call here blocks for long."""

import json
import os
import queue
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection

import psutil

from evalq import processes
from evalq.scheduler.models.locations import Location
from evalq.scheduler.queue.jobs import Lane
from evalq.settings import Settings
from evalq.tasks.scorers.execution import UNSANDBOXED
from evalq.workers.backends.base import Setup
from evalq.workers.children.messages import Failure

# Secrets that a model's code must not see, and what would make transformers join a training job.
_WITHHELD = (
    "EVALQ_",
    "MLFLOW_",
    "DATABRICKS_",
    "POSTGRES_",
    "REDIS_",
    "PGPASSWORD",
    "OPENAI_API_KEY",
    "OPENAI_ADMIN_KEY",
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "ACCELERATE_",
)
# All that a scorer gets, besides the variables that its task names.
_FOR_SCORERS = {"PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH"}
_FOR_SCORERS |= {"OMP_NUM_THREADS", "NLTK_DATA", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_OFFLINE", "SSL_CERT_FILE"}
_PREFIXES_FOR_SCORERS = ("PYTHON", "LC_")


def _environment(lane: Lane, named: Sequence[str]) -> dict[str, str]:
    def is_passed(name: str) -> bool:
        if lane != "scorer":
            return not name.startswith(_WITHHELD)
        return (
            name in _FOR_SCORERS
            or name.startswith(_PREFIXES_FOR_SCORERS)
            or (name in named and not name.startswith("EVALQ_"))
        )

    return {name: value for name, value in os.environ.items() if is_passed(name)}


class Child:
    def __init__(self, settings: Settings, lane: Lane, device: str, variables: Sequence[str] = ()) -> None:
        """`variables` are those of the environment that a scorer's task names."""
        self.variables = tuple(variables)
        self.holds = ""
        """The key of the model or the scorer that it has loaded."""
        self.fingerprint: str | None = None
        self.location: Location | None = None
        """Of the served model that it holds."""
        self._what = "scorer" if lane == "scorer" else "model"
        device = device if lane == "device" else "none"
        setup = Setup(
            device=device,
            cache=str(settings.cache),
            backends=settings.backends,
            plain_path=settings.plain_path,
            vllm=settings.vllm,
            concurrency=settings.concurrency,
            model_cache_gb=settings.model_cache_gb,
        )
        environment = _environment(lane, variables)
        environment |= {} if lane == "device" else {"CUDA_VISIBLE_DEVICES": ""}
        environment |= {UNSANDBOXED: "True"} if lane == "scorer" and settings.unsandboxed_code else {}
        ours, theirs = socket.socketpair()
        with theirs:
            module, descriptor = f"evalq.workers.children.{self._what}_process", theirs.fileno()
            arguments = str(descriptor), json.dumps({} if lane == "scorer" else vars(setup))
            self._process = processes.start(module, *arguments, env=environment, pass_fds=[descriptor])
        self._connection = Connection(ours.detach())
        self._inboxes: dict[int, queue.SimpleQueue[object]] = {}
        self._calls, self._lock, self._closed = count(), threading.Lock(), False
        self._end: Failure | None = None
        self._threads = [threading.Thread(target=self._listen, daemon=True)]
        self._threads[0].start()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._deliver(*self._connection.recv())
        code = self._process.wait()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with code {code}"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        self._end = Failure("interrupted" if self._closed else "crash", f"the {self._what}'s process {how}{hint}")
        self._deliver(None, self._end)

    def _deliver(self, call: int | None, message: object) -> None:
        with self._lock:
            for number, inbox in self._inboxes.items():
                if call in (None, number):
                    inbox.put(message)

    def send(self, message: object) -> int:
        """Open a call, and return its number for `receive` and `hang_up`."""

        def send() -> None:
            while earlier:  # so that messages stay whole and in order
                earlier.pop().join()
            with suppress(OSError):  # the listener reports its death
                self._connection.send((call, message))

        with self._lock:
            call, earlier = next(self._calls), self._threads[1:]
            self._inboxes[call] = queue.SimpleQueue()
            if self._end:
                self._inboxes[call].put(self._end)
            self._threads[1:] = [threading.Thread(target=send, daemon=True)]
            self._threads[1].start()
        return call

    def receive(self, call: int, seconds: float) -> object | None:
        try:
            return self._inboxes[call].get(timeout=seconds)
        except queue.Empty:
            return None

    def hang_up(self, call: int) -> None:
        with self._lock:
            del self._inboxes[call]

    def activity(self) -> tuple[float, bool]:
        """The processor seconds that it has used, and whether it sleeps with no program of its own to wait for."""
        try:
            process = psutil.Process(self._process.pid)
            return sum(process.cpu_times()[:2]), process.status() == psutil.STATUS_SLEEPING and not process.children()
        except psutil.Error:
            return 0.0, False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        processes.stop(self._process, 10)
        for thread in self._threads:
            thread.join(1)
        self._connection.close()
