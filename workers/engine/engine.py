"""Answers requests, of one caller or of several threads together, and recovers if memory runs out."""

import logging
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any

import torch

from evalq.errors import DivergedError, ModelError
from evalq.tasks.requests import Request, Response
from evalq.workers.engine.decoding.loop import InferenceLoop
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.decoding.stream import Stream
from evalq.workers.engine.hardware import memory
from evalq.workers.engine.loading.reader import RequestEncoder
from evalq.workers.engine.paths.base import Budget, ForwardPath
from evalq.workers.engine.tokenizing.rows import TokenRow

_log = logging.getLogger(__name__)

_NEXT_STREAM_SECONDS = 5  # how long decoding waits for a stream that `on_room` has announced


class Engine(RequestEncoder):
    """A loaded transformers model. It implements the `Model` and `StreamingModel` protocols.

    It has no thread of its own. Of the callers that wait for a response, one runs the model for all of them.
    """

    def __init__(self, model: Any, tokenizer: Any, path: ForwardPath, budget: Budget, steering: Steering) -> None:
        super().__init__(model.config, tokenizer, model.generation_config)
        self.path, self.budget, self.steering = path, budget, steering
        self.on_progress: Callable[[float], None] = lambda share: None
        """Called after each forward pass."""
        self.on_room: Callable[[], bool] = lambda: False
        self._vocabulary = len(model.get_input_embeddings().weight)
        self._in_float32 = model.dtype == torch.float32
        self._changed = threading.Condition()
        self._streams: list[Stream] = []
        self._opened, self._is_driven = 0, False
        self._loop: InferenceLoop | None = None
        self._first: Stream | None = None
        """The earliest stream when the loop was made."""
        self._alone = False
        """After an error, `_first` runs by itself to its end."""

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        responses = dict(self._responses(self._new_stream(requests, window, keep_start)))
        return [responses[at] for at in range(len(requests))]

    def stream(
        self, requests: Sequence[Request], *, window: int, keep_start: bool = True
    ) -> Generator[tuple[int, Response], None, None]:
        stream = self._new_stream(requests, window, keep_start)
        stream.tells_of_room = True
        yield from self._responses(stream)

    def _new_stream(self, requests: Sequence[Request], window: int, keep_start: bool) -> Stream:
        rows = self.rows(requests, window, keep_start)
        self._check_vocabulary(rows)
        stream = Stream(requests, rows, self.tokenizer, self.steering)
        stream.waiting = self.path.order(stream.unfinished(), self.budget)
        return stream

    def _check_vocabulary(self, rows: Sequence[TokenRow]) -> None:
        """Refuses a token that the model lacks. On a GPU it would end in an assertion that kills the process."""
        highest = max((max(part) for row in rows for part in (row.source, row.tokens, row.targets) if part), default=0)
        if highest >= self._vocabulary:
            raise ModelError(
                f"The tokenizer gives the token {self.tokenizer.decode([highest], keep_special=True)!r}, for which the "
                "model has no embedding. Name the --tokenizer that the model was trained with."
            )

    def _responses(self, stream: Stream) -> Generator[tuple[int, Response], None, None]:
        with self._changed:
            self._streams, self._opened = [*self._streams, stream], self._opened + 1
            self._changed.notify_all()
        try:
            while stream.is_active or stream.finished:
                if stream.finished:
                    yield stream.finished.popleft()
                else:
                    self._wait_or_drive(stream)
            if stream.error:
                raise stream.error
        finally:
            with self._changed:
                stream.closed, self._streams = True, [other for other in self._streams if other is not stream]
                if not self._streams:
                    self._loop = self._first = None
                    self.path.reset(self.budget)

    def _wait_or_drive(self, stream: Stream) -> None:
        """Returns when the stream has something to tell."""

        def has_news() -> bool:
            return bool(stream.finished) or not stream.is_active

        with self._changed:
            self._changed.wait_for(lambda: has_news() or not self._is_driven)
            if has_news():
                return
            self._is_driven = True
        try:
            while not has_news():
                self._advance()
                with self._changed:
                    self._changed.notify_all()
        finally:
            with self._changed:
                self._is_driven = False
                self._changed.notify_all()

    def _advance(self) -> None:
        """One prefill or one step, for the streams that are open."""
        streams = [stream for stream in self._streams if stream.is_active]
        if not self._loop or (streams[0] is not self._first and (self._alone or not self._loop.running)):
            # Nothing is carried over, so a stream that runs alone depends on its own requests alone.
            self._loop, self._first = InferenceLoop(self.path, self.budget, self._report), streams[0]
            self._alone = False
            memory.trim()
        loop, served = self._loop, streams[:1] if self._alone else streams
        try:
            with torch.inference_mode():
                loop.advance(served, lambda: self._tell_of_room(loop))
            self._tell_of_room(loop)
            return
        except DivergedError:
            budget = loop.budget
            if len(served) == 1:  # or else it may be another stream's input that gives NaN
                served[0].error = DivergedError(in_float32=self._in_float32)
        except Exception as error:
            budget = self._after(error, loop.budget, served)
        except BaseException:
            self._restart(streams, loop.budget)
            raise
        self._restart(streams, budget)

    def _after(self, error: Exception, budget: Budget, served: Sequence[Stream]) -> Budget:
        """The budget with which to go on after an error. It fails the streams that cannot."""
        if not memory.ran_out(error):
            for stream in served:
                stream.error = error
        elif smaller := budget.halved():
            _log.info("Memory ran out, so the shard goes on with half the budget: %s", smaller)
            return smaller
        else:
            other = ", or try --dtype bfloat16" if self._in_float32 else ""
            served[0].error = ModelError(
                f"The device runs out of memory on a single request. Lower --max-length{other}."
            )
        return budget

    def _restart(self, streams: Sequence[Stream], budget: Budget) -> None:
        """Empties the cache. What was scored or written is kept, and the earliest stream goes on alone."""
        self._loop, self._first, self._alone = InferenceLoop(self.path, budget, self._report), streams[0], True
        torch.cuda.empty_cache()
        for stream in streams:
            stream.waiting = self.path.order(stream.unfinished(), budget)

    def _report(self) -> None:
        self.on_progress(0)

    def _tell_of_room(self, loop: InferenceLoop) -> None:
        """Calls `on_room` if it is time. Decoding waits for the next stream, so that no batch depends on a race."""
        streams, opened = self._streams, self._opened
        stream = next((stream for stream in streams if stream.tells_of_room), None)
        if not stream or any(each.waiting and each.is_active for each in streams):
            return
        if loop.running and (self._alone or not self.path.has_room):
            return
        stream.tells_of_room = False
        if self.on_room() and loop.running:
            with self._changed:
                self._changed.wait_for(lambda: self._opened > opened, _NEXT_STREAM_SECONDS)
