"""The workers that are alive."""

from dataclasses import asdict, dataclass

import psutil
import sqlalchemy as sa
from pydantic import TypeAdapter

from evalq.processes import host_id
from evalq.scheduler.ledger.database import NOW, Ledger, clock, replace_rows
from evalq.scheduler.ledger.schema import declines, shards, workers
from evalq.scheduler.queue.jobs import Lane

_FORGET_SECONDS = 86_400


@dataclass(frozen=True)
class Profile:
    id: str
    host: str
    pid: int
    device: str
    version: int
    queues: tuple[str, ...] = ()
    """Empty for every queue."""
    remote_code: bool = False
    host_id: str = ""
    code_execution: bool = False
    kind: str = "cpu"
    """Of its device; "none" without one, and "scorer" if it runs no model at all."""
    sandbox_problem: str = ""
    """Why it cannot run generated code, if it cannot."""

    @property
    def lanes(self) -> tuple[Lane, ...]:
        return (
            ("scorer",)
            if self.kind == "scorer"
            else ("cpu", "scorer")
            if self.kind == "none"
            else ("device", "cpu", "scorer")
        )


PROFILE = TypeAdapter(Profile)


def beat(ledger: Ledger, worker: Profile, model: str | None, seconds: float) -> None:
    with ledger.write() as db:
        now = clock(db)
        row = {"id": worker.id, "profile": asdict(worker), "model": model, "seen": now, "until": now + seconds}
        replace_rows(db, workers, [row])


def leave(ledger: Ledger, worker: str) -> None:
    """Forget a worker, and free any shard that it still holds."""
    with ledger.write() as db:
        db.execute(
            shards.update().where(shards.c.worker == worker).values(token=None, worker=None, until=0, progress=0)
        )
        db.execute(declines.delete().where(declines.c.worker == worker))
        db.execute(workers.delete().where(workers.c.id == worker))


def forget_dead(ledger: Ledger) -> None:
    """Free the shards of this host's dead workers at once, without the wait for their leases to run out."""
    with ledger.read() as db:
        rows = db.execute(sa.select(workers.c.profile, workers.c.until + _FORGET_SECONDS < NOW)).all()
    for fields, forgotten in rows:
        worker = PROFILE.validate_python(fields)
        if forgotten or (worker.host_id == host_id() and not _runs(worker.pid)):
            leave(ledger, worker.id)


def _runs(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
