"""Errors for users: each message names the cause and the next step."""

import difflib
import os
import re
from collections.abc import Iterable

_SECRET_VARIABLE = re.compile(
    r"(?i)(TOKEN|PASSWORD|SECRET|_KEY|APIKEY|KEY_ID|CONNECTION_STRING|WEBHOOK|NOTIFY)(_URL)?$"
)
_SECRET_PARAMETER = re.compile(r"(?i)(?<=[?&])([\w-]*(?:password|token|key|sig|signature|credential))=[^\s&]*")
_SECRET_OPTION = re.compile(r"(--(?:hf[-_]token|api[-_]key)[ =]+)(?!-)\S+")


class EvalqError(Exception):
    """The root of every error that evalq expects and can explain."""


class InputError(EvalqError):
    """An option, a file or a model cannot be used as given."""


class UnavailableError(EvalqError):
    """Data is not available here and now. A suite goes on without it."""


class ServiceError(EvalqError):
    """The ledger, the broker or MLflow does not answer."""


class ModelError(EvalqError):
    """A model cannot be evaluated, and another try would not help."""


class UnusableModelError(ModelError):
    """None of a model's jobs can go on, as when a server refuses the key."""


class ScorerError(EvalqError):
    """A scorer cannot score an instance."""


class CannotLoadError(EvalqError):
    """A worker cannot load a model that another worker might. The message continues "The worker ..."."""

    def __init__(self, reason: str, missing: bool = False) -> None:
        super().__init__(reason)
        self.missing = missing
        """No location has the model's files, as opposed to a failed download or a device that is too small."""


class RetryLaterError(EvalqError):
    """A model cannot answer now, as when its server is down. Its jobs pause, and use up no attempt."""

    def __init__(self, reason: str, seconds: float) -> None:
        super().__init__(reason)
        self.seconds = seconds


class TooLargeError(ModelError):
    """A model does not fit its device. A worker with more memory may run it."""


class DivergedError(ModelError):
    """A model's logits are not numbers."""

    _CAUSE = "The model gives NaN or infinite logits"

    def __init__(self, *, in_float32: bool = False) -> None:
        rest = ": evaluate an earlier one" if in_float32 else ", or overflows in this dtype: try --dtype float32"
        super().__init__(f"{self._CAUSE}, so it has no score. The checkpoint has diverged{rest}.")

    @classmethod
    def is_told_by(cls, text: str | None) -> bool:
        """The ledger keeps an error's text and not its class."""
        return text is not None and text.startswith(cls._CAUSE)


def suggest(word: str, known: Iterable[str], otherwise: str) -> str:
    """Ask about the closest known word, or fall back on `otherwise`."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f'Did you mean "{by_folded[close[0]]}"?' if close else otherwise


def redact(text: str) -> str:
    """Hide logins and signatures in URLs, tokens in commands, and the values of variables that hold secrets."""
    secrets = [value for name, value in os.environ.items() if len(value) >= 8 and _SECRET_VARIABLE.search(name)]
    for value in sorted(secrets, key=len, reverse=True):  # one may hold another
        text = text.replace(value, "***")
    text = re.sub(r"(?<=://)[^\s/:@]+@", "***@", re.sub(r"(?<=://)([^\s/:@]*):\S*@", r"\1:***@", text))
    return _SECRET_OPTION.sub(r"\1***", _SECRET_PARAMETER.sub(r"\1=***", text))


def describe(error: BaseException) -> str:
    """One line about any error, safe to store and to print."""
    text = " ".join(str(error).split())
    return redact(text) if isinstance(error, EvalqError) else redact(f"{type(error).__name__}: {text}")[:400]
