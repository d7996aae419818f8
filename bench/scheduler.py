"""The scheduler alone, on PostgreSQL and Redis, with a model that costs nothing."""

import argparse
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import sqlalchemy as sa

from evalq.scheduler.ledger import leases, schema
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.overview import overview
from evalq.scheduler.models import inspection
from evalq.scheduler.models.refs import ResolvedModel
from evalq.settings import Settings
from evalq.submitting.submission import Submission
from evalq.workers.backends.base import ModelOptions
from evalq.workers.gpus.devices import Device
from evalq.workers.runtime.worker_pool import Supervisor
from tests.support import costless, synthetic
from tests.support.servers import Servers, until


@contextmanager
def workers(settings: Settings, ledger: Ledger, count: int) -> Iterator[None]:
    stop, devices = threading.Event(), dict.fromkeys(Device("cpu", f"cpu{at}") for at in range(count))
    thread = threading.Thread(target=Supervisor(settings).run, args=(devices, stop))
    thread.start()
    try:
        until(lambda: len(overview(ledger).workers) == count, 300)
        time.sleep(count / 4)  # their models' processes are still importing
        yield
    finally:
        stop.set()
        thread.join()


def _model(settings: Settings, name: str, **behaviour: object) -> ResolvedModel:
    folder = str(costless.checkpoint(settings.home / name, nonce=name, **behaviour))
    return costless.CostlessBackend().resolve(folder, inspection.naming(folder), ModelOptions(settings.cache))


def _drained(ledger: Ledger) -> None:
    while leases.pending_work(ledger, synthetic.WORKER):
        time.sleep(0.5)


def throughput(settings: Settings, ledger: Ledger, count: int = 32, jobs: int = 100, shards: int = 100) -> None:
    journal = settings.home / "journal"
    own, work = _model(settings, "wide", journal=journal), synthetic.cells(shards, tuple(range(jobs)), 1)
    with workers(settings, ledger, count):
        synthetic.submit(ledger, own, work)
        started, busy = time.monotonic(), psutil.cpu_times()
        _drained(ledger)
        seconds, after = time.monotonic() - started, psutil.cpu_times()
    with ledger.read() as db:
        stored, once = db.execute(sa.text("SELECT count(*), count(DISTINCT (job, number)) FROM records")).one()
    runs = [line.split() for line in journal.read_text().splitlines() if line.startswith("start")]
    cpu = after.user + after.system - busy.user - busy.system
    active = len({run[-1] for run in runs})
    print(f"{active} workers ran {len(runs):,} shards and stored {stored:,}, {stored - once} twice")
    print(f"per shard: {1000 * seconds / stored:.1f} ms by the clock, {1000 * cpu / stored:.1f} ms of CPU")


def _median_ms(call: Callable[[], object]) -> float:
    def once() -> float:
        started = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - started)

    return statistics.median(once() for _ in range(100))


def _copy_finished(ledger: Ledger, first: int, last: int) -> None:
    """Copies of the one finished job, with all of its rows, under other keys."""
    renamed = {
        schema.jobs: ("key",), schema.records: ("job",), schema.runs: ("id", "job", "summary"),
        schema.submissions: ("id",), schema.entries: ("submission", "run", "job"), schema.publications: ("subject",),
    }  # fmt: skip
    with ledger.write() as db:
        for table, names in renamed.items():
            changed = {name: f"'copy' || {name} || i" for name in names} | {
                "requests": "0",
                "finished": "0",
                "created": "0",
            }
            columns = ", ".join(changed.get(column.name, f'"{column.name}"') for column in table.columns)
            source = f"CREATE TABLE IF NOT EXISTS seed_{table.name} AS SELECT * FROM {table.name}"
            db.execute(sa.text(source))
            copies = f"SELECT {columns} FROM seed_{table.name}, generate_series({first}, {last}) i"
            db.execute(sa.text(f"INSERT INTO {table.name} {copies}"))
        db.execute(sa.text("ANALYZE"))


def history(settings: Settings, ledger: Ledger) -> None:
    synthetic.submit(ledger, synthetic.model("old"), synthetic.cells(1))
    synthetic.work_off(ledger)
    _copy_finished(ledger, 1, 999)
    submission, _ = synthetic.submit(ledger, synthetic.model("new"), synthetic.cells(10, tuple(range(77))))

    def claim() -> None:
        lease = leases.claim(ledger, synthetic.WORKER, 60)
        assert lease
        leases.hand_back(ledger, lease)

    def status() -> None:
        Submission(submission, settings).status()
        overview(ledger)

    for stored in (1000, 100_000):
        if stored > 1000:
            _copy_finished(ledger, 1000, stored - 1)
        print(f"{stored:,} jobs: claim and hand back {_median_ms(claim):.1f} ms, status {_median_ms(status):.1f} ms")


def memory(settings: Settings, ledger: Ledger) -> None:
    with workers(settings, ledger, 1):
        worker = psutil.Process(overview(ledger).workers[0].pid)
        for count in range(1, 22):
            synthetic.submit(ledger, _model(settings, f"model{count}"), synthetic.cells(1, tuple(range(10)), 256))
            _drained(ledger)
            if count in (1, 2, 11, 21):
                own, child = (process.memory_info().rss / 2**20 for process in (worker, *worker.children()))
                print(f"{10 * count} jobs, {count - 1} model changes: worker {own:.1f} MiB, child {child:.1f} MiB")


if __name__ == "__main__":
    parts = {"throughput": throughput, "history": history, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with Servers(("postgres", "redis")) as servers, tempfile.TemporaryDirectory() as scratch:
        for name in [only] if only else parts:
            os.environ |= servers.environment | costless.ENVIRONMENT
            os.environ |= {"EVALQ_HOME": scratch, "EVALQ_DATABASE_URL": servers.new_database()}
            with Ledger(os.environ["EVALQ_DATABASE_URL"]) as opened:
                parts[name](Settings.load(), opened)
