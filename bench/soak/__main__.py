"""Strikes a running queue with seeded random faults. It exits 1 if anything is lost, wrong or stored twice.

It needs root, to mount the disk that it fills, and libfaketime. SIGUSR1 ends a seed's faults early.
"""

import argparse
import math
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.soak import check, site, work
from bench.soak.faults import Faults
from bench.soak.work import Commands, Stream
from evalq.results.tracking.client import QUIET_AND_QUICK
from evalq.scheduler.ledger.database import Ledger
from tests.support import costless
from tests.support.servers import MissingProgramError
from tests.support.stand_in_server import Scripted
from tests.support.user import User

PATIENCE = 240
"""Seconds without a commit, after which the queue counts as stuck."""


@dataclass(frozen=True)
class Undisturbed:
    printed: dict[str, list[object]]
    outcomes: check.Outcomes
    archive: Path


def run_undisturbed(folder: Path, environment: dict[str, str]) -> Undisturbed:
    with User(folder, environment) as user, work.model_server() as server:
        work.write_task(folder)
        printed = work.undisturbed(user, Commands(folder, server), folder / "results.zip")
        with Ledger(f"sqlite:///{user.home}/ledger.db") as ledger:
            outcomes = check.outcomes(ledger, f"sqlite:///{user.home}/mlflow.db")
    return Undisturbed(printed, outcomes, folder / "results.zip")


def commits_so_far(place: site.Site) -> Iterator[int]:
    """Ends if the queue is stuck."""
    commits, moved = 0, time.monotonic()
    while time.monotonic() - moved < PATIENCE:
        time.sleep(0.3)
        if (now := place.commits()) > commits:
            commits, moved = now, time.monotonic()
        yield commits


def strike(place: site.Site, faults: Faults, count: int, seed: int, stop: threading.Event) -> Counter[str]:
    """Each kind has a thread of its own, so faults overlap. Gives the number of each that struck.

    Pauses are counted in commits. So a slow machine gets as many faults a job, and no fault hides a stuck queue.
    """
    struck, commits = Counter(dict.fromkeys(faults.schedule(), 0)), 0

    def repeat(name: str, pause: float, fault: Callable[[random.Random], bool]) -> None:
        rng = random.Random(f"{seed} {name}")
        due = rng.expovariate(1 / pause)
        while not stop.wait(rng.uniform(0.1, 0.5)):
            with suppress(psutil.NoSuchProcess):
                if commits > due and fault(rng):
                    struck[name] += 1
                    due = commits + rng.expovariate(1 / pause)

    with ThreadPoolExecutor(len(struck)) as pool:
        threads = [pool.submit(repeat, name, *each) for name, each in faults.schedule().items()]
        try:
            for now in commits_so_far(place):
                commits = now
                if stop.is_set() or struck.total() >= count or any(thread.done() for thread in threads):
                    break
        finally:
            stop.set()
    for thread in threads:
        thread.result()
    return struck


def soak(place: site.Site, server: Scripted, right: Undisturbed, count: int, seed: int) -> tuple[Counter, list[str]]:
    user, stop, started = place.user, threading.Event(), time.monotonic()
    work.write_task(user.folder)
    commands = Commands(user.folder, server)
    streams = {name: Stream(place, getattr(commands, name), right.printed[name], stop) for name in Stream.NAMES}
    faults = Faults(place, streams, server, right.archive)
    for stream in streams.values():
        stream.start()
    signal.signal(signal.SIGUSR1, lambda *_: stop.set())
    struck = strike(place, faults, count, seed, stop)
    print(f"  {struck.total()} faults in {time.monotonic() - started:.0f} s: {dict(struck)}", flush=True)

    ended = any(not any(each.is_alive() for each in streams.values()) for _ in commits_so_far(place))
    problems = [wrong for stream in streams.values() for wrong in stream.wrong]
    if not ended:
        problems.append("the work does not end:\n" + "".join(user.run("status")))
    else:
        imported = user.json("import", right.archive)  # it also waits until MLflow has everything
        if imported["already_there"]:
            problems.append(f"a killed import left {imported['already_there']} results behind")
        mlflow = user.environment.get("MLFLOW_TRACKING_URI", f"sqlite:///{user.home}/mlflow.db")
        found = check.outcomes(place.ledger, mlflow)
        models = 1 + sum(stream.batch * (2 if name == "gate" else 1) for name, stream in streams.items())
        problems += check.differences(found, right.outcomes, models)
        print(f"  {sum(map(len, found.values()))} jobs; attempts cut short: {dict(check.cut_short(place.ledger))}")
    for error, times in sum((stream.errors for stream in streams.values()), Counter()).items():
        print(f"  {times} × {error}")
        problems += [error] if "error: " not in error else []
    return struck, [*problems, *check.failures(place.ledger)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100, help="in all, shared among the seeds")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], help="an even one runs in a home")
    parser.add_argument("--keep", action="store_true", help="keep the logs, also if nothing fails")
    given = parser.parse_args()
    os.environ.update(QUIET_AND_QUICK)
    folder = Path(tempfile.mkdtemp(prefix="evalq-soak-"))
    folder.chmod(0o755)  # for PostgreSQL's user
    environment = costless.ENVIRONMENT | {"EVALQ_DATA": str(costless.lambada(folder / "data", 1024))}
    environment |= {"EVALQ_CONCURRENCY": "8", "PYTHONDONTWRITEBYTECODE": ""}  # thousands of processes start
    right, total, failed = run_undisturbed(folder / "undisturbed", environment), Counter[str](), False
    for at, seed in enumerate(given.seeds):
        count = math.ceil((given.faults - total.total()) / (len(given.seeds) - at))
        print(f"seed {seed}, {'on a cluster' if seed % 2 else 'in a home'}", flush=True)
        opened = site.opened(folder / str(seed), environment, cluster=bool(seed % 2), megabytes=256 + count // 2)
        with work.model_server() as server, opened as place:
            struck, problems = soak(place, server, right, count, seed)
        print("\n".join(f"  FAILED: {each}" for each in problems) or "  nothing is lost, wrong or doubled", flush=True)
        total, failed = total + struck, failed or bool(problems)
    print(f"{total.total()} faults: {dict(total)}")
    if failed or given.keep:
        print(f"The commands' output and the logs are kept in {folder}.")
    else:
        shutil.rmtree(folder)
    sys.exit(failed)


if __name__ == "__main__":
    try:
        main()
    except MissingProgramError as error:
        sys.exit(f"The soak {error}.")
