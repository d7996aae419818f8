"""Commands on a ledger of 1,000 models and 20,000 jobs: 50 training runs of 20 checkpoints, each in 20 cells.

Every job has 1,024 instances. Start-up is the time of the same command in a home with two checkpoints of one cell.
"""

import resource
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from evalq.results.records import storage
from evalq.results.records.scores import Cost, Run
from evalq.results.records.summarize import summarize
from evalq.scheduler.ledger import transfer
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.queue.jobs import VERSION, JobSpec
from evalq.scheduler.transfer.exports import ExportedJob, ExportedRecords, ExportedRun
from evalq.tasks.conditions import Conditions
from evalq.tasks.packing import digest, unpack
from evalq.tasks.records import Instance, Outcome, Record
from tests.support import synthetic
from tests.support.user import User

COMMANDS = [("models",), ("best", "run0"), ("status",), ("report", "run0")]
_SHARDS, _SIZE, _REPEATS = 4, 256, 3


@cache
def _job_at(step: int) -> ExportedJob:
    """Without its key and its run. A later step is a little better."""
    rng, shards = np.random.default_rng(step), []
    for start in range(0, _SHARDS * _SIZE, _SIZE):
        records = []
        for at in range(start, start + _SIZE):
            right, logprob = bool(rng.random() < 0.3 + step / 100), -rng.exponential()
            sums = {"accuracy": float(right), "weight": 1, "gold_logprob": logprob, "logprob": logprob, "tokens": 1}
            records.append(Record(Instance(str(at), f"prompt {at}", "a", "b", right, logprob, 0), sums, str(at // 32)))
        shards.append(storage.store(Outcome(records)))
    common = {"format": storage.FORMAT, "cost": Cost(), "environment": {}, "finished": 1.0}
    return ExportedJob.model_construct(
        summary=summarize("accuracy", 0, [unpack(shard.statistics) for shard in shards], Cost(), {"device": "cpu"}),
        finished=1.0,
        records=[
            ExportedRecords(**vars(shard) | common | {"prompts": shard.prompts.hash, "number": number})
            for number, shard in enumerate(shards)
        ],
        prompts={shard.prompts.hash: shard.prompts.data for shard in shards},
    )


def _job(series: str, step: int, cell: int) -> ExportedJob:
    name, benchmark, k = f"{series}/checkpoint-{step}", f"task{cell // 2}", cell % 2
    spec = JobSpec(VERSION, digest(name), "float32", digest(cell), "fast", k, 0)
    run = Run(spec.key, name, spec.model, benchmark, k, Conditions(), spec.dtype, spec.data, source=f"/runs/{name}")
    named = ExportedRun(run=replace(run, series=series, step=step, tags={"mix": series}), submitted=time.time())
    return _job_at(step).model_copy(update={"spec": spec, "runs": [named]})


def fill(user: User, runs: int, steps: int, cells: int) -> None:
    user.home.mkdir()
    jobs = (_job(f"run{at}", step, cell) for at in range(runs) for step in range(steps) for cell in range(cells))
    with Ledger(f"sqlite:///{user.home}/ledger.db") as ledger:
        transfer.add(ledger, jobs, "evalq", "home")
        synthetic.submit(ledger, synthetic.model("latest"), synthetic.cells(1))
        synthetic.work_off(ledger)


def seconds(user: User, command: tuple[str, ...]) -> np.ndarray:
    """On the clock and on the CPU: the least of a few tries."""

    def now() -> np.ndarray:
        return np.array([time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])])

    tries = []
    for _ in range(_REPEATS):
        started = now()
        user.run(*command)
        tries.append(now() - started)
    return np.min(tries, axis=0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, User(Path(scratch, "a")) as small, User(Path(scratch, "b")) as large:
        fill(small, 1, 2, 1)
        fill(large, 50, 20, 20)
        for command in COMMANDS:
            start_up = seconds(small, command)
            clock, cpu = seconds(large, command) - start_up
            print(f"{' '.join(command)}: {clock:.2f} s ({cpu:.2f} s of CPU) beyond {start_up[0]:.2f} s of start-up")
