"""The process that holds a model and asks it. When it ends, it takes its device's memory with it."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any, cast

from evalq.errors import ModelError
from evalq.results.records.exchanges import Answered, Batch
from evalq.results.records.scores import Cost
from evalq.scheduler.models.refs import DEFAULT_BACKEND
from evalq.tasks.evaluation import ask, question_keys
from evalq.tasks.packing import unpack
from evalq.tasks.requests import Model
from evalq.workers.backends import backend_named
from evalq.workers.backends.base import LoadedModel, Setup
from evalq.workers.children import spinning
from evalq.workers.children.channel import Channel
from evalq.workers.children.messages import AskModel, Failure, LoadModel, Progress, ReadAhead

_CHANGED = Failure("interrupted", "the model changed while it was in use")


class _Timed:
    """A model that counts the time spent in its methods."""

    def __init__(self, model: Model) -> None:
        self.seconds, self._model = 0.0, model

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._model, name)

        def timed(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            try:
                return found(*arguments, **options)
            finally:
                self.seconds += time.perf_counter() - start

        return timed if callable(found) else found


def answer(loaded: LoadedModel, order: AskModel, on_progress: Callable[[float], None]) -> Answered | Failure:
    model, shard = loaded.model, unpack(order.blob)
    model.on_progress = on_progress
    timed, asked, computed, written = _Timed(model), model.asked, model.path.computed, getattr(model, "written", 0)
    try:
        exchanges = ask(order.definition, shard, order.positions, cast(Model, timed))
    except ModelError:
        if loaded.unchanged():
            raise
        return _CHANGED
    keys = list(question_keys(order.definition, shard))
    batch = Batch.of({keys[at]: exchange for at, exchange in exchanges.items()})
    cost = Cost(
        timed.seconds,
        model.asked - asked,
        model.path.computed - computed,
        model.path.name,
        getattr(model, "written", 0) - written,
    )
    return Answered(batch, cost, loaded.environment) if loaded.unchanged() else _CHANGED


def main(channel: Channel, setup: Setup) -> None:
    loaded: LoadedModel

    def handle(order: ReadAhead | LoadModel | AskModel) -> object:
        nonlocal loaded
        if isinstance(order, AskModel):
            return answer(loaded, order, channel.progress)
        if isinstance(order, ReadAhead):
            channel.waiting(True)
            with suppress(Exception):  # it comes again with the load, which can report it
                backend_named(order.ref.backend, setup.backends).read_ahead(order.locations, setup)
            return Progress()
        backend = backend_named(order.ref.backend, setup.backends)
        loaded = backend.load(order.ref, order.locations, replace(setup, api_key=order.api_key), channel.waiting)
        loaded.environment.update({f"{name}_version": version(name) for name in ("evalq", "sacrebleu")})
        return True

    if setup.device != "none":
        with suppress(Exception):  # it comes again with the first load, which can report it
            spinning.shorten_if_busy()
            backend_named(DEFAULT_BACKEND, setup.backends).prepare(setup)
    channel.serve(handle)


if __name__ == "__main__":
    main(Channel(), Setup(**json.loads(sys.argv[2])))
