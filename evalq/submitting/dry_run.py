"""What a submission would reuse and compute. It queues nothing and loads no weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Unpack, cast

from evalq.home import ledger_of
from evalq.options import checked
from evalq.options.evaluation import SubmitOptions
from evalq.options.flags import Names, listed
from evalq.scheduler.queue.plan import Unavailable
from evalq.submitting.submitter import Submitter
from evalq.tasks.evaluation import ask
from evalq.tasks.packing import unpack
from evalq.tasks.requests import Generate, Model, Request, Response
from evalq.workers.backends import backend_named
from evalq.workers.backends.base import TokenCounter


@dataclass(frozen=True)
class Planned:
    key: str
    model: str
    benchmark: str
    k: int
    n: int
    reused: bool
    prompt_tokens: int
    computed_tokens: int
    """With shared prefixes, and without the tokens that the model will generate."""
    max_output_tokens: int = 0
    """What it would generate if every output ran to its limit."""


class _OutputLimits:
    """A token counter that also adds up the limits of the outputs that it is asked for."""

    def __init__(self, counter: TokenCounter) -> None:
        self.total, self._counter = 0, counter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._counter, name)

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        self.total += sum(min(request.max_tokens, window) for request in requests if isinstance(request, Generate))
        return self._counter.answer(requests, window=window, keep_start=keep_start)


def dry_run(model: Names, **options: Unpack[SubmitOptions]) -> tuple[list[Planned], list[Unavailable]]:
    """Takes the arguments of `submit`."""
    options = checked(SubmitOptions, options)
    submitter, planned = Submitter.of(options), []
    with ledger_of(submitter.settings) as ledger:
        models = submitter.named(listed(model), listed(options.get("name", ())), options.get("step"), ledger)
        order = submitter.order(ledger, models)
    by_name = {each.naming.name: each for each in models}

    @cache
    def counter_for(name: str) -> TokenCounter:
        return backend_named(by_name[name].ref.backend, submitter.settings.backends).token_counter(by_name[name])

    for job in order.jobs:
        key, run, shards = job.spec.key, job.run, job.frozen.shards
        todo, tokens = {at: order.to_ask.get((key, at)) for at in range(len(shards))}, (0, 0, 0)
        if any(todo.values()):
            limits = _OutputLimits(counter := counter_for(run.model))
            counter.asked = counter.computed = 0
            for at, positions in todo.items():
                if positions:
                    ask(job.frozen.definition, unpack(shards[at].blob.data), positions, cast(Model, limits))
            tokens = counter.asked, counter.computed, limits.total
        n, reused = sum(shard.size for shard in shards), all(positions is None for positions in todo.values())
        planned.append(Planned(key, run.model, run.benchmark, run.k, n, reused, *tokens))
    return planned, list(order.unavailable)
