"""The process that holds a model and asks it. When it ends, it takes its device's memory with it."""

import json
import sys
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from evalq.scheduler.models.refs import DEFAULT_BACKEND
from evalq.workers.backends import backend_named
from evalq.workers.backends.base import Setup
from evalq.workers.children import spinning
from evalq.workers.children.asking import Asker
from evalq.workers.children.channel import Channel, Tell
from evalq.workers.children.messages import AskJudge, AskModel, LoadModel, Progress, ReadAhead, Room
from evalq.workers.logs import log_to_stderr


def main(channel: Channel, setup: Setup) -> None:
    asker: Asker

    def on_room() -> bool:
        channel.send(Room())
        return False

    def handle(order: ReadAhead | LoadModel | AskModel | AskJudge, tell: Tell) -> object:
        nonlocal asker
        if isinstance(order, AskModel | AskJudge):
            return asker.answer(order, tell)
        if isinstance(order, ReadAhead):
            channel.waiting(True)
            with suppress(Exception):  # it comes again with the load, which can report it
                backend_named(order.ref.backend, setup.backends).read_ahead(order.locations, setup)
            return Progress()
        backend = backend_named(order.ref.backend, setup.backends)
        loaded = backend.load(order.ref, order.locations, replace(setup, api_key=order.api_key), channel.waiting)
        loaded.environment.update({f"{name}_version": version(name) for name in ("evalq", "sacrebleu")})
        model: Any = loaded.model
        model.on_progress, asker = channel.progress, Asker(loaded)
        if hasattr(model, "stream"):
            model.on_room = on_room
        return True

    if setup.device != "none":
        with suppress(Exception):  # it comes again with the first load, which can report it
            spinning.shorten_if_busy()
            backend_named(DEFAULT_BACKEND, setup.backends).prepare(setup)
    channel.serve(handle)


if __name__ == "__main__":
    log_to_stderr()
    main(Channel(), Setup(**json.loads(sys.argv[2])))
