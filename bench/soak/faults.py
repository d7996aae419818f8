"""The faults. Each looks for work in flight that it can hurt, and gives whether it found any and struck."""

import random
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
import redis
import sqlalchemy as sa

from bench.soak.site import Holder, Site
from bench.soak.work import Stream
from evalq.errors import ServiceError
from evalq.scheduler.ledger import leases, submissions
from evalq.scheduler.ledger.schema import entries, publications, runs
from tests.support.faults import LEASE_SECONDS, double_messages
from tests.support.stand_in_server import Scripted

_JUMPS = (10, 3600, 3 * 86_400)
_IMPORT_WRITES = 40
"""Fewer than the archive takes."""


class Faults:
    def __init__(self, site: Site, streams: dict[str, Stream], server: Scripted, archive: Path) -> None:
        self._site, self._streams, self._server, self._archive = site, streams, server, archive
        self._answering, self._asked = threading.Event(), 0.0
        self._answering.set()
        server.fault = self._take_time

    def schedule(self) -> dict[str, tuple[float, Callable[[random.Random], bool]]]:
        """Each kind, with its mean pause in commits."""
        anywhere = {
            "worker killed": (25, self.kill_worker),
            "worker frozen": (4, self.freeze_worker),
            "machine lost": (80, self.lose_machine),
            "model killed": (12, lambda rng: self.kill_child(rng, "model")),
            "scorer killed": (8, lambda rng: self.kill_child(rng, "scorer")),
            "publisher killed": (50, self.kill_publishers),
            "model server stalled": (1, self.stall_model_server),
            "model server restarted": (2, self.restart_model_server),
            "disk full": (3, self.fill_disk),
            "clock jumped": (2, self.jump_clock),
            "submit killed": (35, lambda rng: self.kill_command(rng, rng.choice(["checkpoints", "served"]))),
            "gate killed": (22, lambda rng: self.kill_command(rng, "gate")),
            "import killed": (18, self.kill_import),
            "cancelled": (60, self.cancel),
        }
        servers = {
            "redis emptied": (1, lambda rng: self.kill_server("redis")),
            "messages doubled": (2, self.double_messages),
            "postgres restarted": (7, lambda rng: self.kill_server("postgres")),
            "mlflow restarted": (70, lambda rng: self.kill_server("mlflow")),
        }
        return anywhere | (servers if self._site.servers else {})

    def _sturdy(self) -> list[Holder]:
        """A shard that has crashed or been lost too often fails its job by design, so one near that limit is spared."""
        return [
            holder
            for holder in self._site.holders()
            if all(s.crashes < leases.MAX_CRASHES - 2 and s.attempts < leases.MAX_ATTEMPTS / 2 for s in holder.shards)
        ]

    def kill_worker(self, rng: random.Random) -> bool:
        if holders := self._sturdy():
            rng.choice(holders).process.kill()
        return bool(holders)

    def freeze_worker(self, rng: random.Random) -> bool:
        if holders := self._sturdy():
            (worker := rng.choice(holders).process).suspend()
            time.sleep(rng.uniform(0.5, 1.6) * LEASE_SECONDS)
            with suppress(psutil.NoSuchProcess):
                worker.resume()
        return bool(holders)

    def lose_machine(self, rng: random.Random) -> bool:
        """A supervisor with all that it started. In a home, every process."""
        if not (holders := self._sturdy()):
            return False
        if not self._site.servers:
            _kill(self._site.user.processes())
            return True
        supervisor = rng.choice(holders).process.parent()
        if not supervisor or supervisor.pid not in [each.pid for each in self._site.supervisors]:
            return False
        _kill([supervisor, *supervisor.children(recursive=True)])
        return True

    def kill_child(self, rng: random.Random, kind: str) -> bool:
        busy = []
        for holder in self._sturdy():
            for child in holder.process.children():
                command = " ".join(child.cmdline())
                on_device = kind == "model" and '"device": "none"' not in command
                held = [s for s in holder.shards if s.answered == (kind == "scorer")]
                if f"{kind}_process" in command and any(s.answered or s.needs_gpu == on_device for s in held):
                    busy.append((holder, on_device, child))
        if busy:  # which of a worker's two served models has the shard cannot be seen, so both go
            chosen = rng.choice(busy)
            _kill([child for *lane, child in busy if tuple(lane) == chosen[:2]])
        return bool(busy)

    def _publishing(self) -> bool:
        return bool(self._site.rows(sa.select(publications.c.token).where(publications.c.token.is_not(None))))

    def kill_publishers(self, rng: random.Random) -> bool:
        return self._publishing() and _kill(self._site.user.processes("evalq.scheduler.publishing.publisher"))

    def _take_time(self, path: str, body: object) -> None:
        self._asked = time.monotonic()
        self._server.requests.clear()
        time.sleep(0.5)
        self._answering.wait()

    def _has_requests(self) -> bool:
        return time.monotonic() - self._asked < 0.4

    def stall_model_server(self, rng: random.Random) -> bool:
        if struck := self._has_requests():
            self._answering.clear()
            time.sleep(rng.uniform(0.2, 1.2) * LEASE_SECONDS)
            self._answering.set()
        return struck

    def restart_model_server(self, rng: random.Random) -> bool:
        if struck := self._has_requests():
            self._server.stop()
            time.sleep(rng.choice([0.2, 0.5, 1, 1, 2, 7]))  # after 5 seconds its jobs are paused
            self._server.start()
        return struck

    def fill_disk(self, rng: random.Random) -> bool:
        if struck := bool(self._site.holders()):
            self._site.disk.fill()
            time.sleep(rng.uniform(1, 3))
            self._site.disk.free()
        return struck

    def jump_clock(self, rng: random.Random) -> bool:
        if struck := bool(self._site.holders()):
            rng.choice(self._site.clocks).jump(rng.choice([-1, 1]) * rng.choice(_JUMPS))
            time.sleep(2)  # until every process has seen it
        return struck

    def _open_submissions(self, name: str) -> list[str]:
        pattern = {"checkpoints": "%.submit", "served": "served", "gate": "%.gate"}[name]
        of_batch = runs.c.model.like(f"{pattern}-{self._streams[name].batch}")
        query = sa.select(entries.c.submission).distinct().join_from(entries, runs).where(entries.c.wanted, of_batch)
        return [row.submission for row in self._site.rows(query)]

    def kill_command(self, rng: random.Random, name: str) -> bool:
        """While it has unfinished jobs. Every other time, its next try is also killed, as it writes to the ledger."""
        stream = self._streams[name]
        if not (self._open_submissions(name) and (process := stream.process) and process.poll() is None):
            return False
        stream.kill_after_writes = rng.choice([0, rng.randint(1, 12)])
        process.kill()
        return process.wait() == -signal.SIGKILL

    def kill_import(self, rng: random.Random) -> bool:
        writes = str(rng.randint(1, _IMPORT_WRITES))
        return self._site.start("import", self._archive, SOAK_KILL_AFTER_WRITES=writes).wait() == -signal.SIGKILL

    def cancel(self, rng: random.Random) -> bool:
        stopped = 0
        with suppress(ServiceError):
            for submission in self._open_submissions(rng.choice(Stream.NAMES)):
                stopped += submissions.cancel(self._site.ledger, submission)[0]
        return bool(stopped)

    def kill_server(self, name: str) -> bool:
        server = self._site.servers.running[name]
        if struck := server.alive and (self._publishing() if name == "mlflow" else bool(self._site.holders())):
            with self._site.restarting:
                server.stop()
        return struck

    def double_messages(self, rng: random.Random) -> bool:
        with suppress(redis.RedisError):
            return bool(double_messages(self._site))
        return False


def _kill(processes: list[psutil.Process]) -> bool:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return bool(processes)
