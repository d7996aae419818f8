"""What every call of the API starts from: the ledger, the data sources and the log."""

import logging
from collections.abc import Callable

from evalq.errors import InputError
from evalq.scheduler.ledger.database import Ledger
from evalq.settings import Settings
from evalq.tasks.data.sources import Sources

Say = Callable[[str], None]

log, warn = logging.getLogger("evalq").info, logging.getLogger("evalq").warning


def ledger_of(settings: Settings) -> Ledger:
    return Ledger(settings.ledger_url, patience=max(settings.lease_seconds, 30))


def sources_of(settings: Settings, say: Say = log) -> Sources:
    if settings.data and not settings.data.is_dir():
        raise InputError(f"EVALQ_DATA names {settings.data}, which is no folder. Correct it, or unset it.")
    return Sources(settings.cache, settings.data, settings.download_timeout, settings.openml_server, say)
