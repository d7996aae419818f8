"""Answers a benchmark's requests from a server: as token ids where it takes them, or else as text."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from evalq.errors import RetryLaterError, UnusableModelError
from evalq.tasks.prompting.conversations.calls import own_parser
from evalq.tasks.requests import (
    Conversation,
    Generate,
    Generated,
    Request,
    RequestFailedError,
    Response,
    Score,
    Scored,
    Unscored,
)
from evalq.workers.backends.served.client import Client
from evalq.workers.backends.served.failures import BlockedError, RefusedRequestError
from evalq.workers.backends.served.generation import Written, generate
from evalq.workers.backends.served.logprobs import TokenLogprobs, summed, text_logprobs
from evalq.workers.backends.served.probe import Features, description_in, listed_models
from evalq.workers.backends.served.reader import ServedReader
from evalq.workers.backends.served.slots import RequestSlots
from evalq.workers.backends.served.text_prompts import CutCheck, TextPrompt, cut_in_silence, fitted, transcript
from evalq.workers.engine.tokenizing.chat import end_of_turn
from evalq.workers.engine.tokenizing.rows import RowMaker, TokenRow

_CHECK_SECONDS = 1


@dataclass(frozen=True)
class _Work:
    name: str
    computed: int


class ServedModel(ServedReader):
    """Fulfils the `Model` protocol. After a `RetryLaterError` the same call goes on where it was."""

    def __init__(self, client: Client, slots: RequestSlots, features: Features, tokenizer: Any = None) -> None:
        super().__init__(features, tokenizer, client)
        self._client, self._slots = client, slots
        client.canary = features.canary
        features.configure(client)
        self._call_parser, self._checking = own_parser(tokenizer), threading.Lock()
        self.on_room: Callable[[], bool] = lambda: False
        # A fine-tuned model often ends its turns with a token that its config does not list.
        end = end_of_turn(tokenizer) if tokenizer is not None and features.completions == "extended" else None
        self._end_tokens = () if end is None else (end,)
        self.on_progress: Callable[[float], None] = lambda share: None
        self._logprobs = TokenLogprobs(client, self._tokenizer) if self._tokenizer else None
        fields = {str: features.completions, Conversation: features.chat}
        self._cut_checks = {kind: CutCheck(client, each) for kind, each in fields.items() if each}
        self._kept: dict[tuple[Request, int, bool], Response] = {}
        """Responses of calls that an outage has interrupted, so that none is paid for twice."""

    def close(self) -> None:
        self._client.close()
        self._slots.close()

    @property
    def asked(self) -> int:
        return self._client.tokens["prompt"]

    @property
    def written(self) -> int:
        return self._client.tokens["output"]

    @property
    def path(self) -> _Work:
        return _Work("server", self.asked - self._client.tokens["cached"] + self.written)

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        responses = dict(self.stream(requests, window=window, keep_start=keep_start))
        return [responses[at] for at in range(len(requests))]

    def stream(
        self, requests: Sequence[Request], *, window: int, keep_start: bool = True
    ) -> Iterator[tuple[int, Response]]:
        """Responses come in groups, each after a check that the server still has the model and cuts no prompt."""
        window, places = min(window, self.length), defaultdict(list)
        for at, request in enumerate(requests):
            places[request].append(at)
        yield from ((at, Unscored()) for at, request in enumerate(requests) if not self.can_answer(request))
        distinct, halt = list(filter(self.can_answer, places)), threading.Event()
        finished = deque(request for request in distinct if (request, window, keep_start) in self._kept)

        def answer_each(group: Iterable[Request]) -> None:
            with self._client.until(halt):
                for request in group:
                    self._kept[request, window, keep_start] = self._answer(request, window, keep_start)
                    finished.append(request)

        def checked() -> Iterator[tuple[int, Response]]:
            ready = [finished.popleft() for _ in range(len(finished))]
            with self._checking:
                self._check_server()
            yield from ((at, self._kept[each, window, keep_start]) for each in ready for at in places[each])

        todo = [request for request in distinct if (request, window, keep_start) not in self._kept]
        # llama-server caches a prompt in the slot that read it, so the requests on one prompt go one after another.
        groups = groupby(todo, _context_of if self._features.slots else id)
        calls, passed_on = [partial(answer_each, list(group)) for _, group in groups], time.monotonic()
        try:
            for _ in self._slots.run(calls, halt, self.on_room):
                self.on_progress(0)
                if finished and time.monotonic() - passed_on > _CHECK_SECONDS:
                    yield from checked()
                    passed_on = time.monotonic()
            yield from checked()
        except RetryLaterError:
            distinct = []  # they stay kept
            raise
        except RequestFailedError:
            yield from checked()  # the others are paid for
            raise
        finally:
            halt.set()
            for request in distinct:
                self._kept.pop((request, window, keep_start), None)

    def _answer(self, request: Request, window: int, keep_start: bool) -> Response:
        try:
            return self._response(request, window, keep_start)
        except BlockedError as error:
            return Generated("", None, finish_reason="blocked", blocked_because=str(error))
        except RefusedRequestError as error:
            raise RequestFailedError(str(error), request) from None

    def _prompt_tokens(self, written: Written) -> int | None:
        """The server's count. A reply from another model than the probe's ends the job."""
        if written.model and self._features.answers_as and written.model not in self._features.answers_as:
            raise self._changed(f"its replies now come from {str(written.model)[:80]}")
        return written.prompt_tokens

    def _changed(self, sign: str) -> UnusableModelError:
        return UnusableModelError(
            f"{self._client.url} serves another model than it did at first ({sign}). Restore that one and submit "
            "again, or submit this one under a new @TAG."
        )

    def _check_server(self) -> None:
        for check in self._cut_checks.values():
            check.run()
        client, before = self._client, self._features.description
        if (
            before
            and (models := listed_models(client))
            and description_in(models, self._features.adapter or client.model) != before
        ):
            raise self._changed("its list of models has changed")

    def _response(self, request: Request, window: int, keep_start: bool) -> Response:
        features = self._features
        as_messages = isinstance(request, Generate) and request.conversation and not features.renders_chat
        with self._client.reading():
            if as_messages or not (self._tokenizer and features.takes_tokens):
                return self._from_text(request, window)
            with self._tokenizing:
                rows = RowMaker(self._tokenizer, window, keep_start).rows(0, request)
            return self._generated(request, rows[0]) if isinstance(request, Generate) else self._scored(request, rows)

    def _generated(self, request: Generate, row: TokenRow) -> Generated:
        request, fields = replace(request, max_tokens=row.new_tokens), self._features.completions
        assert fields
        response, written = generate(
            self._client, request, row.tokens, fields, row.truncated, self._end_tokens, self._call_parser
        )
        if (read := self._prompt_tokens(written)) is not None and read < len(row.tokens):
            raise cut_in_silence(self._client, read)
        return response

    def _scored(self, request: Request, rows: list[TokenRow]) -> Scored:
        read = getattr(self._logprobs, str(self._features.dialect))
        scores = [score for row in rows for score in read(row.tokens[: row.first_wanted + 1], row.targets)]
        return summed(scores, truncated=any(row.truncated for row in rows), predicts=isinstance(request, Score))

    def _from_text(self, request: Request, window: int) -> Response:
        def count(prompt: TextPrompt) -> int:
            return self.count((transcript(prompt),))

        response: Response
        if isinstance(request, Generate):
            whole = request.conversation or "".join(request.context)
            prompt = fitted(whole, window - (request.reserve if request.reserve < window else window // 2), count)
            request = replace(request, max_tokens=max(1, min(request.max_tokens, window - count(prompt))))
            fields = self._features.chat if request.conversation else self._features.completions
            assert fields
            response, written = generate(self._client, request, prompt, fields, prompt != whole)
            read = self._prompt_tokens(written)
        else:
            assert isinstance(request, Score)
            whole = "".join(request.context)
            context = transcript(fitted(whole, window + 1 - count(request.continuation), count))
            scores, read = text_logprobs(self._client, context, request.continuation)
            prompt, response = context + request.continuation, summed(scores, truncated=context != whole)
        if read and self._features.counts:
            self._cut_checks[type(prompt)].note(prompt, read)
        return response


def _context_of(request: Request) -> object:
    return request.context if isinstance(request, Score | Generate) else request
