"""Asks a loaded model about a shard, or a judge its questions. Each output is passed on as soon as it is finished."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, cast

from evalq.errors import ModelError
from evalq.results.records.exchanges import Answered, Batch, pack_output, unpack_output
from evalq.results.records.scores import Cost
from evalq.tasks.evaluation import ask, question_keys
from evalq.tasks.judging import ask as judging
from evalq.tasks.packing import digest, unpack
from evalq.tasks.requests import Generate, Generated, Model, Request, Response, Unscored
from evalq.workers.backends.base import LoadedModel
from evalq.workers.children.messages import AskJudge, AskModel, Failure, Output, Progress

_CHANGED = Failure("interrupted", "the model changed while it was in use")
_REPORTS = 50  # of one stream's progress
Tell = Callable[[object], None]


class _SliceDone(Exception):
    """A slice's outputs are all passed on, and it has no responses to give."""


class _Changed(Exception):
    pass


class Asker:
    """A loaded model that several threads may ask. Each piece of its work is counted once, for whoever takes it."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._lock, self._busy, self._since, self._seconds = loaded, threading.Lock(), 0, 0.0, 0.0
        self._taken = self._counters()

    def _counters(self) -> tuple[int, int, int]:
        model = self._loaded.model
        return model.asked, model.path.computed, getattr(model, "written", 0)

    def _tick(self, change: int) -> None:
        now = time.perf_counter()
        self._seconds += now - self._since if self._busy else 0
        self._busy, self._since = self._busy + change, now

    @contextmanager
    def timing(self) -> Iterator[None]:
        with self._lock:
            self._tick(1)
        try:
            yield
        finally:
            with self._lock:
                self._tick(-1)

    def _take_cost(self) -> Cost:
        with self._lock:
            self._tick(0)
            before, self._taken, seconds, self._seconds = self._taken, self._counters(), self._seconds, 0.0
            asked, computed, written = (now - earlier for now, earlier in zip(self._taken, before, strict=True))
        return Cost(seconds, asked, computed, self._loaded.model.path.name, written)

    def stream(self, requests: Sequence[Request], tell: Tell, **options: Any) -> Iterator[tuple[int, Response]]:
        model: Any = self._loaded.model
        with self.timing():
            if requests and hasattr(model, "stream"):
                with closing(model.stream(requests, **options)) as responses:
                    for done, response in enumerate(responses, 1):
                        yield response
                        if done % max(1, len(requests) // _REPORTS) == 0:
                            tell(Progress(done / len(requests)))
            elif requests:
                yield from enumerate(model.answer(requests, **options))

    def pass_on(self, key: str, output: Generated, tell: Tell) -> None:
        if not self._loaded.unchanged():
            raise _Changed
        tell(Output(key, pack_output(output), self._take_cost(), self._loaded.environment))

    def answer(self, order: AskModel | AskJudge, tell: Tell) -> Answered | Failure | bool:
        """The responses to a whole shard. True for a slice and for a judge, which only pass outputs on."""
        try:
            if isinstance(order, AskJudge):
                return self._judge(order, tell)
            shard, model = unpack(order.blob), _Resuming(self, self._loaded.model, order, tell)
            exchanges = ask(order.definition, shard, order.positions, cast(Model, model))
        except _SliceDone:
            return True
        except _Changed:
            return _CHANGED
        except ModelError:
            if self._loaded.unchanged():
                raise
            return _CHANGED
        keys = list(question_keys(order.definition, shard))
        batch = Batch.of({keys[at]: exchange for at, exchange in exchanges.items()})
        return Answered(batch, self._take_cost(), self._loaded.environment) if self._loaded.unchanged() else _CHANGED

    def _judge(self, order: AskJudge, tell: Tell) -> bool:
        model, temperature = self._loaded.model, self._loaded.steadiest_temperature
        for key, reply in judging.ask(
            model, lambda asked: self.stream(asked, tell, window=model.length), order.questions, temperature
        ):
            self.pass_on(key, reply, tell)
        return True


class _Resuming:
    """A model that is asked only for the outputs that are not stored, and of a slice only for that slice's."""

    def __init__(self, asker: Asker, model: Model, order: AskModel, tell: Tell) -> None:
        self._asker, self._model, self._order, self._tell = asker, model, order, tell

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._model, name)

        def timed(*arguments: Any, **options: Any) -> Any:
            with self._asker.timing():
                return found(*arguments, **options)

        return timed if callable(found) else found

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        order, responses = self._order, list[Response]([Unscored()] * len(requests))
        keys = {
            at: digest([repr(each), window, keep_start])[:32]
            for at, each in enumerate(requests)
            if isinstance(each, Generate)
        }
        mine = list(keys)[order.slice[0] :: order.slice[1]] if order.slice else range(len(requests))
        todo = [at for at in mine if keys.get(at) not in order.known]
        asked = [requests[at] for at in todo]
        for place, response in self._asker.stream(asked, self._tell, window=window, keep_start=keep_start):
            responses[at := todo[place]] = response
            if at in keys and isinstance(response, Generated):
                self._asker.pass_on(keys[at], response, self._tell)
        if order.slice:
            raise _SliceDone
        for at in (at for at, key in keys.items() if key in order.known):
            responses[at] = unpack_output(order.known[keys[at]])
        return responses
