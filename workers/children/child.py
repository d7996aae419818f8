"""The worker's end of a child process, which holds a model or a scorer. No call here blocks for long."""

import json
import os
import queue
import signal
import socket
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from evalq import processes
from evalq.scheduler.models.locations import Location
from evalq.scheduler.queue.jobs import Lane
from evalq.settings import Settings
from evalq.tasks.scorers.execution import UNSANDBOXED
from evalq.workers.backends.base import Setup
from evalq.workers.children.messages import Failure

# Secrets that a model's or a scorer's code must not see, and what would make transformers join a training job.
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


class Child:
    def __init__(self, settings: Settings, lane: Lane, device: str) -> None:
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
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
        environment |= {} if lane == "device" else {"CUDA_VISIBLE_DEVICES": ""}
        environment |= {UNSANDBOXED: "True"} if lane == "scorer" and settings.unsandboxed_code else {}
        ours, theirs = socket.socketpair()
        with theirs:
            module, descriptor = f"evalq.workers.children.{self._what}_process", theirs.fileno()
            arguments = str(descriptor), json.dumps(vars(setup))
            self._process = processes.start(module, *arguments, env=environment, pass_fds=[descriptor])
        self._connection = Connection(ours.detach())
        self._inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._threads = [threading.Thread(target=self._listen, daemon=True)]
        self._threads[0].start()

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._inbox.put(self._connection.recv())
        code = self._process.wait()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with code {code}"
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        self._inbox.put(Failure("crash", f"the {self._what}'s process {how}{hint}"))

    def send(self, message: object) -> None:
        earlier = self._threads[1:]

        def send() -> None:
            while earlier:  # so that messages stay whole and in order
                earlier.pop().join()
            with suppress(OSError):  # the listener reports its death
                self._connection.send(message)

        self._threads[1:] = [threading.Thread(target=send, daemon=True)]
        self._threads[1].start()

    def receive(self, seconds: float) -> object | None:
        try:
            return self._inbox.get(timeout=seconds)
        except queue.Empty:
            return None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        processes.stop(self._process, 10)
        for thread in self._threads:
            thread.join(1)
        self._connection.close()
