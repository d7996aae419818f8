"""Answers a benchmark's requests from a server: as token ids where it takes them, or else as text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from evalq.errors import RetryLaterError, UnusableModelError
from evalq.tasks.requests import Conversation, Generate, Generated, Request, Response, Score, Scored, Unscored
from evalq.workers.backends.served.client import Client
from evalq.workers.backends.served.generation import generate
from evalq.workers.backends.served.logprobs import TokenLogprobs, summed, text_logprobs
from evalq.workers.backends.served.probe import Features, description_in, listed_models
from evalq.workers.backends.served.reader import ServedReader
from evalq.workers.backends.served.slots import RequestSlots
from evalq.workers.backends.served.text_prompts import CutCheck, TextPrompt, cut_in_silence, fitted, transcript
from evalq.workers.engine.tokenizing.chat import end_of_turn
from evalq.workers.engine.tokenizing.rows import RowMaker, TokenRow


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
        window, distinct = min(window, self.length), dict.fromkeys(filter(self.can_answer, requests))

        def answer_each(group: Iterable[Request]) -> None:
            for request in group:
                self._kept[request, window, keep_start] = self._response(request, window, keep_start)

        todo = [request for request in distinct if (request, window, keep_start) not in self._kept]
        # llama-server caches a prompt in the slot that read it, so the requests on one prompt go one after another.
        key = _context_of if self._features.slots else id
        calls = [partial(answer_each, list(group)) for _, group in groupby(todo, key)]
        try:
            with self._client.batch() as halt:
                self._slots.run(calls, halt, self.on_progress)
            self._check_server()
        except RetryLaterError:
            raise
        except Exception:
            self._kept = {}
            raise
        responses = {request: self._kept.pop((request, window, keep_start)) for request in distinct}
        return [responses.get(request, Unscored()) for request in requests]

    def _check_server(self) -> None:
        for check in self._cut_checks.values():
            check.run()
        client, before = self._client, self._features.description
        if before and (models := listed_models(client)) and description_in(models, client.model) != before:
            raise UnusableModelError(f"{client.url} serves another model than it did at first. Submit it again.")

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
        response, read = generate(self._client, request, row.tokens, fields, row.truncated, self._end_tokens)
        if read is not None and read < len(row.tokens):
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
            response, read = generate(self._client, request, prompt, fields, prompt != whole)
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
