"""What every call of the API starts from: the settings, the ledger, and the arguments that calls share."""

import logging
import os
from collections.abc import Callable, Iterable
from typing import Literal

from evalq.errors import InputError
from evalq.scheduler.ledger.database import Ledger
from evalq.settings import Settings
from evalq.tasks.data.sources import Sources

Name = str | os.PathLike[str]
Names = Name | Iterable[Name]
Ks = int | Iterable[int] | None
ProtocolName = Literal["fast", "paper", "harness"]
Say = Callable[[str], None]

log, warn = logging.getLogger("evalq").info, logging.getLogger("evalq").warning


def listed(names: Names) -> tuple[str, ...]:
    return tuple(os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names))


def listed_ks(k: Ks) -> tuple[int, ...] | None:
    return None if k is None else (k,) if isinstance(k, int) else tuple(k)


def ledger_of(settings: Settings) -> Ledger:
    return Ledger(settings.ledger_url, patience=max(settings.lease_seconds, 30))


def sources_of(settings: Settings, say: Say = log) -> Sources:
    if settings.data and not settings.data.is_dir():
        raise InputError(f"EVALQ_DATA names {settings.data}, which is no folder. Correct it, or unset it.")
    return Sources(settings.cache, settings.data, settings.download_timeout, settings.openml_server, say)
