"""Requests to one server: many at once, repeated as the server asks, and with errors that say what to do."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx2
import openai
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from evalq.errors import RetryLaterError, describe
from evalq.workers.backends.served.failures import Json as Json
from evalq.workers.backends.served.failures import RefusedRequestError as RefusedRequestError
from evalq.workers.backends.served.failures import ServerFailure, check_written, explained

_PATIENCE = 5  # seconds without any answer after which a server counts as down, and then until the next try
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 60  # seconds; a server that asks for more has its job paused
_LONGEST_PAUSE = 86_400


class _Throttle:
    """Limits the requests in flight: to fewer when the server is busy, and slowly to more while it answers."""

    def __init__(self, most: int) -> None:
        self._most, self._limit, self._flying, self._changed = most, float(most), 0, threading.Condition()

    @contextmanager
    def slot(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._flying + 1 <= self._limit)
            self._flying += 1
        step = 0.2
        try:
            yield
        except ServerFailure as failure:
            step = -1 if failure.busy else 0
            raise
        finally:
            with self._changed:
                self._flying -= 1
                self._limit = min(max(self._limit + step, 4), self._most)
                self._changed.notify(2)


class Client:
    """A connection to one model of a server."""

    def __init__(
        self, url: str, model: str, key: str | None, *, concurrency: int = 1, tries: int = 12, use_proxy: bool = True
    ) -> None:
        """`tries` is for a request that fails while the server answers others."""
        self.url, self.model, self.root = url, model, url.removesuffix("/v1")
        self.canary: tuple[str, Json | None] = ("/models", None)
        """A request that a sound server answers. It tells the server's failure from a single request's."""
        self.tokens, self._counting = Counter[str](), threading.Lock()
        """As the server counted them: `prompt`, `cached` (a part of those) and `output`."""
        self._key, self._tries, self._use_proxy = key, tries, use_proxy
        self._certificates = httpx2.create_ssl_context()
        self._opened, self._idle = list[openai.OpenAI](), list[openai.OpenAI]()
        self._throttle, self._of_thread = _Throttle(concurrency), threading.local()
        self._answered = self._progressed = 0.0
        """When any request was last answered, and any but the canary."""
        self.always: Json = {}
        """Fields that every request gets. `never` has those that none may have."""
        self.never: tuple[str, ...] = ()

    def close(self) -> None:
        for connection in self._opened:
            connection.close()

    @contextmanager
    def _connection(self) -> Iterator[openai.OpenAI]:
        """One for each request in flight: a shared pool polls all of its sockets twice for every request."""
        try:
            connection = self._idle.pop()
        except IndexError:
            http = openai.DefaultHttpxClient(verify=self._certificates, trust_env=self._use_proxy)
            connection = openai.OpenAI(base_url=self.url, api_key=self._key or "none", max_retries=0, http_client=http)
            self._opened.append(connection)
        try:
            yield connection
        finally:
            self._idle.append(connection)

    @contextmanager
    def until(self, halt: threading.Event) -> Iterator[None]:
        """The repeats of the requests that this thread sends meanwhile end with `halt`."""
        self._of_thread.halt = halt
        try:
            yield
        finally:
            del self._of_thread.halt

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around code that picks a reply apart."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise RefusedRequestError(f"{self.url} answers in an unexpected form ({describe(error)}).") from None

    def send(self, path: str, body: Json | None = None, *, seconds: float = 600) -> Json:
        """POST `body` with the model's name, or GET without a body."""
        halt, failed, strikes = getattr(self._of_thread, "halt", threading.Event()), list[float](), 0
        backoff = wait_random_exponential(_FIRST_WAIT, max=3, min=_FIRST_WAIT / 2)

        def attempt() -> Json:
            with self._throttle.slot():
                if halt.is_set():
                    raise RetryLaterError("Another request has failed.", 0)
                reply, self._progressed = self._once(path, body, seconds), time.monotonic()
                return reply

        def pause(state: RetryCallState) -> float:
            """The seconds until the next try. It raises where the request, or the server, is not worth another."""
            nonlocal strikes
            failure = state.outcome and state.outcome.exception()
            assert isinstance(failure, ServerFailure)
            failed.append(time.monotonic())
            # A busy server turns requests away by chance. It is this request's fault only once no other gets through.
            suspect = not failure.busy or (len(failed) > 2 and self._progressed < failed[-2])
            if suspect and (len(failed) <= 2 or self._is_up()) and (strikes := strikes + 1) == self._tries:
                raise RefusedRequestError(f"{self.url} keeps failing on one request ({failure}).") from None
            silent = time.monotonic() - max(failed[0], self._answered)
            if failure.wait > _LONGEST_WAIT or (len(failed) > 2 and silent > _PATIENCE + 3 * failure.wait):
                later = min(max(failure.wait, _PATIENCE), _LONGEST_PAUSE)
                raise RetryLaterError(f"{self.url} does not answer ({failure}).", later) from None
            return max(failure.wait, backoff(state))

        def sleep(seconds: float) -> None:
            halt.wait(seconds)

        return Retrying(retry=retry_if_exception_type(ServerFailure), wait=pause, sleep=sleep)(attempt)

    def _is_up(self) -> bool:
        with suppress(ServerFailure, RefusedRequestError):
            return bool(self._once(*self.canary, 60))
        return False

    def _once(self, path: str, body: Json | None, seconds: float) -> Json:
        options: openai.RequestOptions = {"timeout": openai.Timeout(seconds, connect=5)}
        try:
            with self._connection() as connection:
                if body is None:
                    reply = connection.get(path, cast_to=object, options=options)
                else:
                    sent = {name: value for name, value in body.items() if name not in self.never}
                    reply = connection.post(
                        path, cast_to=object, body={"model": self.model} | self.always | sent, options=options
                    )
        except openai.APIStatusError as error:
            raise explained(error, self.url, bool(self._key), self._quoted) from None
        except (openai.APIConnectionError, ValueError) as error:  # the latter for JSON that breaks off
            cause = self._quoted(error.__cause__ or error)
            raise ServerFailure(cause, busy=isinstance(error, openai.APITimeoutError)) from None
        if not isinstance(reply, dict):
            raise ServerFailure("it answers with something other than JSON; check --base-url")
        with self.reading():
            ended = [choice.get("finish_reason") for choice in reply.get("choices") or ()]
            self._count(reply.get("usage") or reply.get("meta_info") or {})
        if reply.get("error") or "abort" in ended or "error" in ended:  # a failure that comes with a 200
            raise ServerFailure(self._quoted(reply.get("error") or "it broke off its answer"), busy=False)
        if body and path.endswith("/completions") and not body.keys() & {"echo", "prompt_logprobs", "logit_bias"}:
            with self.reading():
                check_written(reply)
        self._answered = time.monotonic()
        return reply

    def _count(self, usage: Json) -> None:
        cached = (usage.get("prompt_tokens_details") or usage).get("cached_tokens")
        with self._counting:
            self.tokens.update(
                prompt=usage.get("prompt_tokens") or 0, cached=cached or 0, output=usage.get("completion_tokens") or 0
            )

    def _quoted(self, said: object) -> str:
        text = str(said).replace(self._key, "***") if self._key else str(said)
        return " ".join(text.split())[:300].rstrip(".") or type(said).__name__
