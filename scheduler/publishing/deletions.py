"""Hides the results whose runs somebody has deleted in MLflow.

Every command that reads results looks for them. MLflow's client takes seconds to import, so a SQLite store is asked
only if its file has changed since the last time.
"""

import os
import subprocess
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from evalq import processes
from evalq.errors import ServiceError
from evalq.results.tracking.sqlite_file import check_store, is_missing, signature, store_file
from evalq.scheduler.ledger import publications
from evalq.scheduler.ledger.database import Ledger
from evalq.settings import Settings

Ask = Callable[[Collection[str]], set[str]]
"""Takes the names of experiments, and returns the ids of their deleted runs."""
_REQUEST_SECONDS, _PROCESS_SECONDS = 2, 60


def hide_deleted(settings: Settings, ledger: Ledger, ask: Ask | None = None) -> bool:
    """Returns whether any result was hidden. None is if MLflow does not answer."""
    path, seen = store_file(settings.mlflow_uri), settings.home / f"mlflow-{settings.destination}.seen"
    if ledger.read_only or (path and is_missing(path)):
        return False
    state = signature(path) if path else None
    if state and seen.exists() and seen.read_text() == state:
        return False
    if not (experiments := publications.experiments(ledger, settings.destination)):
        return False
    try:
        deleted = (ask or partial(_ask_in_child, settings))(experiments)
    except (subprocess.SubprocessError, ServiceError):
        return False
    hidden = publications.hide_deleted(ledger, settings.destination, deleted)
    if state:
        with suppress(OSError):  # the disk may be full
            seen.write_text(state)
    return hidden


def _ask_in_child(settings: Settings, experiments: Collection[str]) -> set[str]:
    """Keeps MLflow's imports and settings out of the caller's process, which may be a notebook."""
    check_store(settings.mlflow_uri)
    environment = {"MLFLOW_HTTP_REQUEST_TIMEOUT": str(_REQUEST_SECONDS), **os.environ}
    environment["MLFLOW_TRACKING_URI"] = settings.mlflow_uri
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with processes.start("evalq.results.tracking.deletions", *experiments, env=environment, **streams) as child:
        try:
            answer, _ = child.communicate(timeout=_PROCESS_SECONDS)
        finally:
            child.kill()
    if child.returncode:
        raise ServiceError("MLflow did not say which runs were deleted.")
    return set(answer.decode().split())
