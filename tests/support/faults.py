"""A cluster on loopback, and the things that can go wrong with it. The tests and the soak share them."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import redis

from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.overview import Overview, overview
from tests.support import costless
from tests.support.servers import Servers, until
from tests.support.user import User

LEASE_SECONDS = 5


@dataclass
class Cluster:
    servers: Servers
    user: User
    rng: random.Random

    def overview(self) -> Overview:
        with Ledger(self.servers.environment["EVALQ_DATABASE_URL"]) as ledger:
            return overview(ledger)

    def a_worker(self) -> psutil.Process:
        """One that holds a shard, if any does."""
        pids = {process.pid: process for process in until(lambda: self.user.processes("evalq.workers.runtime.worker"))}
        busy = [worker.pid for worker in self.overview().workers if worker.shard and worker.pid in pids]
        return pids[self.rng.choice(busy or sorted(pids))]


@contextmanager
def cluster(folder: Path, workers: int, seed: int = 0, **settings: str) -> Iterator[Cluster]:
    quick = {"EVALQ_LEASE_SECONDS": str(LEASE_SECONDS), "EVALQ_VISIBILITY_SECONDS": "1", "EVALQ_WATCHDOG_SECONDS": "60"}
    data = {"EVALQ_DATA": str(costless.lambada(folder / "data", 1024))}
    with (
        Servers(**settings) as servers,
        User(folder, servers.environment | costless.ENVIRONMENT | quick | data) as user,
    ):
        running = Cluster(servers, user, random.Random(seed))
        for _ in range(workers):
            user.start("worker")
        until(lambda: len(running.overview().workers) == workers)
        yield running


def _kill_worker(cluster: Cluster) -> None:
    with suppress(psutil.NoSuchProcess):
        cluster.a_worker().kill()


def _kill_model(cluster: Cluster) -> None:
    with suppress(psutil.NoSuchProcess):
        for child in cluster.a_worker().children():
            child.kill()


def _kill_publishers(cluster: Cluster) -> None:
    for publisher in cluster.user.processes("evalq.scheduler.publishing.publisher")[:1]:
        with suppress(psutil.NoSuchProcess):
            publisher.kill()


def _freeze_worker(cluster: Cluster) -> None:
    with suppress(psutil.NoSuchProcess):
        worker = cluster.a_worker()
        worker.suspend()
        time.sleep(LEASE_SECONDS + 3)
        worker.resume()


def _restart(name: str, seconds: float) -> Callable[[Cluster], None]:
    def restart(cluster: Cluster) -> None:
        cluster.servers.running[name].stop()
        time.sleep(seconds)
        cluster.servers.running[name].start()

    return restart


def double_messages(cluster: Cluster) -> int:
    with redis.Redis.from_url(cluster.servers.environment["EVALQ_BROKER_URL"]) as broker:
        waiting = broker.lrange("evalq.default", 0, -1)
        for message in waiting:
            broker.lpush("evalq.default", message)
    return len(waiting)


FAULTS: dict[str, Callable[[Cluster], object]] = {
    "worker killed": _kill_worker,
    "model killed": _kill_model,
    "publisher killed": _kill_publishers,
    "worker frozen": _freeze_worker,
    "redis emptied": _restart("redis", 1),
    "postgres restarted": _restart("postgres", 2),
    "mlflow restarted": _restart("mlflow", 2),
    "messages doubled": double_messages,
}
