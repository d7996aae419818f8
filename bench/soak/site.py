"""Where the soak runs: a cluster or a home, on a disk that can be filled and with clocks that can be set."""

import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import sqlalchemy as sa

from evalq.errors import ServiceError
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.schema import attempts, shards, workers
from tests.support import costless
from tests.support.disk import Disk, small_disk
from tests.support.faults import LEASE_SECONDS
from tests.support.servers import MissingProgramError, Servers
from tests.support.user import User

WORKERS = 2
WORKER = ("worker", "--allow-code-execution")


class Clock:
    """The time of day for the processes that have its `environment`. The machine's own clock is never set."""

    def __init__(self, file: Path) -> None:
        if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):
            raise MissingProgramError("needs libfaketime")
        self._file, self._offset = file, 0
        self.environment = {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }
        self.jump(0)

    def jump(self, seconds: int) -> None:
        self._offset += seconds
        (part := self._file.with_suffix(".part")).write_text(f"{self._offset:+d}")
        part.replace(self._file)


@dataclass(frozen=True)
class Holder:
    """A live worker, and the shards that it holds."""

    process: psutil.Process
    shards: list[sa.Row]


@dataclass
class Site:
    user: User
    ledger: Ledger
    disk: Disk
    clocks: list[Clock]
    servers: Servers | None
    """None in a home."""
    supervisors: list[subprocess.Popen[bytes]] = field(default_factory=list)
    restarting: threading.Lock = field(default_factory=threading.Lock)
    closed: threading.Event = field(default_factory=threading.Event)
    _starting: threading.Lock = field(default_factory=threading.Lock)

    def start(self, *arguments: object, **environment: str) -> subprocess.Popen[bytes]:
        with self._starting:
            if self.closed.is_set():
                raise SystemExit  # ends the thread quietly
            return self.user.start(*arguments, **environment)

    def close(self) -> None:
        with self._starting:
            self.closed.set()

    def keep_cluster_up(self) -> None:
        """Start whatever has ended, as Compose does."""
        while not self.closed.wait(1):
            for server in self.servers.running.values():
                with self.restarting:
                    if not server.alive:
                        server.stop()
                        server.start(wait=False)
            self.supervisors = [each for each in self.supervisors if each.poll() is None]
            self.supervisors += [self.start(*WORKER) for _ in range(WORKERS - len(self.supervisors))]

    def rows(self, query: sa.Select) -> list[sa.Row]:
        """No rows while the ledger is down."""
        with suppress(ServiceError), self.ledger.read() as db:
            return list(db.execute(query))
        return []

    def commits(self) -> int:
        """Of responses or of records, so two for each shard."""
        return sum(count for (count,) in self.rows(sa.select(sa.func.count()).where(attempts.c.outcome == "done")))

    def holders(self) -> list[Holder]:
        columns = *shards.c["answered", "needs_gpu", "attempts", "crashes"], workers.c.profile["pid"].as_integer()
        held = self.rows(sa.select(*columns).join_from(shards, workers, shards.c.worker == workers.c.id))
        found = []
        for pid in sorted({row[-1] for row in held}):
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)).environ().get("PYTHON_STARTED_FOR") == str(self.user.folder):
                    found.append(Holder(process, [row for row in held if row[-1] == pid]))
        return found


@contextmanager
def opened(folder: Path, environment: dict[str, str], *, cluster: bool, megabytes: int) -> Iterator[Site]:
    """A cluster's PostgreSQL has a clock of its own, and shares the disk with MLflow and the workers."""
    with ExitStack() as stack:
        disk = stack.enter_context(small_disk(folder / "home", megabytes))
        clocks, servers = [Clock(folder / "clock")], None
        path = os.pathsep.join([str(Path(__file__).with_name("startup")), costless.ENVIRONMENT["PYTHONPATH"]])
        environment = environment | clocks[0].environment | {"PYTHONPATH": path}
        environment |= {"EVALQ_LEASE_SECONDS": str(LEASE_SECONDS), "EVALQ_VISIBILITY_SECONDS": "1"}
        if cluster:
            clocks.append(Clock(folder / "ledger-clock"))
            servers = stack.enter_context(Servers(inside=disk.folder, postgres_environment=clocks[1].environment))
            environment = servers.environment | environment
        user = stack.enter_context(User(folder, environment))
        ledger = stack.enter_context(Ledger(environment.get("EVALQ_DATABASE_URL", f"sqlite:///{user.home}/ledger.db")))
        site = Site(user, ledger, disk, clocks, servers)
        (logs := folder / "logs").mkdir()
        stack.callback(lambda: [shutil.copy(log, logs) for log in disk.folder.glob("*/*.log")])
        if cluster:
            (keeper := threading.Thread(target=site.keep_cluster_up)).start()
            stack.callback(keeper.join)
        stack.callback(site.close)
        yield site
