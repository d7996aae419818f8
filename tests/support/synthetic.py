"""Jobs for a ledger, made and worked off in this process, with no worker."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from evalq.results.records.storage import store
from evalq.scheduler.ledger import leases, responses, submissions
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.leases import Lease
from evalq.scheduler.ledger.workers import Profile
from evalq.scheduler.models.locations import Files, Location
from evalq.scheduler.models.refs import Capability, ModelRef, Naming, ResolvedModel
from evalq.scheduler.queue.jobs import VERSION, Job
from evalq.scheduler.queue.plan import FrozenTask, jobs_for
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.records import Outcome
from evalq.workers.backends.base import LoadedModel
from evalq.workers.children.asking import Asker
from evalq.workers.children.messages import AskJudge, AskModel, Output
from evalq.workers.children.scorer_process import run_scorer
from evalq.workers.runtime import stages
from tests.support import costless

WORKER = Profile("one", "host", 0, "cpu", VERSION, code_execution=True)


def model(name: str, weights: str | None = None, trust: bool = False) -> ResolvedModel:
    files = Files(f"/models/{name}", ("model.safetensors",), weights or name)
    location = Location("elsewhere", files, files)
    ref = ModelRef(location.fingerprint, "float32", trust)
    return ResolvedModel(Naming(name, files.origin), ref, location, frozenset(get_args(Capability)))


@cache
def cells(shards: int, ks: tuple[int, ...] = (0,), size: int = 2) -> list[FrozenTask]:
    with tempfile.TemporaryDirectory() as folder:
        sources = Sources(Path(folder), costless.lambada(Path(folder), shards * size))
        frozen = replace(BENCHMARKS["lambada"], shard_size=size).freeze(sources, ks, Conditions())
    return [FrozenTask("lambada", ("--task", "lambada"), Conditions(), each) for each in frozen]


def submit(ledger: Ledger, model: ResolvedModel, work: Sequence[FrozenTask], **options: Any) -> tuple[str, list[Job]]:
    jobs = jobs_for(model, work, flags=(), tags={})
    to_ask = responses.to_ask(ledger, jobs, rerun=options.get("rerun", False))
    destination = options.pop("destination", "home")
    order = submissions.Order(jobs, [model.location], "evalq", destination, to_ask=to_ask, **options)
    return submissions.add(ledger, order)[0], jobs


def answer(ledger: Ledger, lease: Lease, model: Any = None) -> bool:
    """Commit the responses or the judgments that a shard lacks, from the costless model or from `model`."""
    (order, _), finished, answered = stages.next_order(ledger, lease), [], None
    if isinstance(order, AskJudge if lease.judging else AskModel):
        answered = Asker(LoadedModel(model or costless.Costless({}), {"device": "cpu"})).answer(order, finished.append)
    if outputs := [message for message in finished if isinstance(message, Output)]:
        leases.commit_outputs(ledger, lease, stages.written(outputs))
    if lease.slices > 1:
        return leases.commit_slice(ledger, lease)
    return leases.commit_responses(ledger, lease, None if lease.judging else answered)


def score_all(ledger: Ledger, scorer: Callable[[Lease], Outcome] | None = None) -> None:
    while lease := leases.claim(ledger, WORKER, 60, "scorer"):
        order, stored = stages.next_order(ledger, lease)
        leases.commit_records(ledger, lease, store(scorer(lease)) if scorer else run_scorer(order, id), stored)


def finish(ledger: Ledger, lease: Lease, model: Any = None) -> bool:
    committed = answer(ledger, lease, model)
    score_all(ledger)
    return committed


def work_off(ledger: Ledger, load: Callable[[Lease], Any] = lambda lease: None) -> int:
    """Gives the number of shards that went to a model. `load` gives that model, if it is not the costless one."""
    count = 0
    while lease := leases.claim(ledger, WORKER, 60) or leases.claim(ledger, WORKER, 60, "cpu"):
        count += answer(ledger, lease, load(lease))
    score_all(ledger)
    return count
