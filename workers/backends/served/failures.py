"""What a server's errors and endings mean: its own failure, a refusal, a filter, or a reply that counts."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from evalq.errors import DivergedError, ModelError, UnusableModelError
from evalq.tasks.requests import FinishReason

Json = dict[str, Any]
_BUSY = (408, 409, 429, 502, 503, 504, 529)
_NO_QUOTA = ("insufficient_quota", "billing_hard_limit", "spend limit", "spend cap", "usage limit", "credit balance")
_TOO_LONG = re.compile(r"context.(length|size|window)|max.model.len|too long")
_FILTERED = re.compile(
    r"(?i)content[_ ]?(filter|policy|management)|responsibleai|invalid_prompt|usage polic|data_?inspection_?failed|"
    r"content exists risk|prohibited_content|flagged|moderation|sensitive content"
)
_OUT_OF_TOKENS = re.compile(r"max_tokens or model output limit was reached")
_ENDINGS: dict[FinishReason, str] = {
    "eos": "stop eos eos_token end_turn stop_sequence complete end",
    "length": "length model_length max_tokens max_output_tokens model_context_window_exceeded",
    "tool_calls": "tool_calls tool_call function_call tool_use malformed_function_call",
    "blocked": "content_filter refusal safety recitation sensitive blocklist prohibited_content guardrail_intervened",
}
_BY_WORD = {word: ending for ending, words in _ENDINGS.items() for word in words.split()}


class RefusedRequestError(ModelError):
    """The server is up, and will not answer this request."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class BlockedError(RefusedRequestError):
    """The server's filter refuses a prompt. That is a result of its instance, and no fault."""


class OutOfTokensError(RefusedRequestError):
    """A hidden thought has reached the limit of tokens, which OpenAI reports as an error."""


class ServerFailure(Exception):
    """A request failed in a way that may pass."""

    def __init__(self, cause: str, *, busy: bool = False, wait: float = 0) -> None:
        super().__init__(cause)
        self.busy, self.wait = busy, wait


def ending_of(choice: Json) -> FinishReason | None:
    """None for any ending that is not known to be the model's own. Such a reply is never an answer."""
    reason = str(choice.get("finish_reason")).lower().partition(":")[0]
    message = choice.get("message")
    if (message or {}).get("refusal") or (not message and "text" not in choice and reason in ("none", "stop")):
        return "blocked"
    return _BY_WORD.get(reason)


def check_written(reply: Json) -> None:
    """Raise unless a reply to a request to write has a choice with a known ending."""
    if not reply.get("choices"):
        if _FILTERED.search(str(reply)) and re.search(r"'filtered': True|block", str(reply)):
            raise BlockedError("its prompt was filtered")
        raise ServerFailure("its reply has no choice")
    if ending_of(choice := reply["choices"][0]) is None:
        raise ServerFailure(f"it ended with the finish reason {str(choice.get('finish_reason'))[:60]}")


def _retry_after(headers: Mapping[str, str]) -> float:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return 0


def explained(error: openai.APIStatusError, url: str, has_key: bool, quoted: Callable[[object], str]) -> Exception:
    status, headers, body = error.status_code, error.response.headers, error.body
    said = body.get("message") or body.get("detail") or body if isinstance(body, dict) else body
    cause, wait = f"{status}: {quoted(said)}", _retry_after(headers)
    if status == 401:  # its text is left out, as it tends to show a part of the key
        problem = "refuses the key" if has_key else "wants a key"
        return UnusableModelError(f"{url} {problem}. Set OPENAI_API_KEY, and submit again.")
    if status == 402 or (not wait and any(words in str(body).lower() for words in _NO_QUOTA)):
        return UnusableModelError(f"The quota at {url} is spent ({cause}). Raise it, and submit again.")
    if "not JSON compliant" in cause:  # how Python's servers fail on a NaN
        return DivergedError()
    if (status in _BUSY or status == 500 or status > 501) and headers.get("x-should-retry") != "false":
        return ServerFailure(cause, busy=status in _BUSY, wait=wait)
    if _OUT_OF_TOKENS.search(str(body)):
        return OutOfTokensError(cause, status)
    if status in (400, 403, 451) and _FILTERED.search(str(body)):
        return BlockedError(cause, status)
    advice = " Give a --max-length that it can take." if _TOO_LONG.search(str(body)) else ""
    return RefusedRequestError(f"{url} refuses a request ({cause}).{advice}", status)
