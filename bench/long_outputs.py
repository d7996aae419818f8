"""How busy eight workers are on one job of 30 problems with 64 samples each, with a model that only waits.

An output's time is log-normal (sigma 1), cut at six times the median. "Working" is the share of the job's time, from
its first output's start to its last one's end, in which a worker has any output under way.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import evalq
from bench.scheduler import workers
from evalq.scheduler.ledger.database import Ledger
from evalq.settings import Settings
from tests.support import costless, waiting
from tests.support.servers import Servers

_WORKERS = 8


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    seconds = reached = 0.0
    for start, end in sorted(spans):
        seconds, reached = seconds + max(end - max(start, reached), 0), max(reached, end)
    return seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=16, help="the outputs that a worker writes at once")
    parser.add_argument("--seconds", type=float, default=2, help="of the median output")
    options = parser.parse_args()
    with Servers(("postgres", "redis")) as servers, tempfile.TemporaryDirectory() as scratch:
        os.environ |= servers.environment | waiting.ENVIRONMENT
        os.environ |= {"EVALQ_HOME": scratch, "EVALQ_DATABASE_URL": servers.new_database()}
        folder, journal = Path(scratch), Path(scratch, "journal")
        model = costless.checkpoint(
            folder / "model", slots=options.slots, output_seconds=options.seconds, journal=journal
        )
        with Ledger(os.environ["EVALQ_DATABASE_URL"]) as ledger, workers(Settings.load(), ledger, _WORKERS):
            submission = evalq.submit(model, task=waiting.problems(folder, 30, 64))
            while submission.status().jobs[0].state in ("queued", "running"):
                time.sleep(1)
        outputs = waiting.outputs_in(journal)
    whole = max(end for *_, end in outputs) - min(start for *_, start, _ in outputs)
    names = {worker for worker, *_ in outputs}
    working = sum(_covered((start, end) for worker, _, start, end in outputs if worker == name) for name in names)
    in_slots = sum(end - start for *_, start, end in outputs) / options.slots
    print(f"{len(outputs):,} outputs by {len(names)} workers in {whole:.0f} s")
    print(f"working: {working / _WORKERS / whole:.0%}; slots in use: {in_slots / _WORKERS / whole:.0%}")
