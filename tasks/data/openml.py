"""OpenML tasks as Parquet files in the cache.

The `openml` client has no time-outs, no locks and global settings, so it runs in a process of its own, under a lock,
and with a deadline. Only complete files reach the cache.
"""

import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenacity import retry, retry_if_exception_type, retry_if_not_exception_type, stop_after_attempt, wait_exponential

from evalq import processes
from evalq.errors import UnavailableError, describe
from evalq.locks import locked
from evalq.tasks.data.sources import OfflineError, Sources, written_whole
from evalq.tasks.packing import digest

_DATABASE_IS_BUSY = 107  # one of OpenML's error codes
_TABLE_TIMEOUTS = 40  # a whole table may take this many times as long as a task's description


class _TimedOutError(OfflineError):
    """The client passed its deadline, which is too long a wait to repeat."""


_WORTH_RETRYING = retry_if_exception_type(OfflineError) & retry_if_not_exception_type(_TimedOutError)


def openml_task(sources: Sources, task: int) -> tuple[Path, str, bool]:
    """A task's table, its target, and whether that is a number."""
    folder = sources.cache / "openml" / (digest(sources.openml_server)[:12] if sources.openml_server else "default")
    about = folder / f"{task}.json"
    with locked(folder / "download.lock"):
        if not about.exists():
            with sources.asking("openml", tries=2):  # one large table may time out on a sound server
                sources.say(f"downloading OpenML task {task}")
                with tempfile.TemporaryDirectory(dir=folder) as cache:  # the client keeps three copies of a table
                    _fetch(sources, task, about, cache)
    stored = json.loads(about.read_text())
    return about.with_suffix(".parquet"), stored["target"], stored["regression"]


@retry(retry=_WORTH_RETRYING, stop=stop_after_attempt(3), wait=wait_exponential(), reraise=True)
def _fetch(sources: Sources, task: int, about: Path, cache: str) -> None:
    pool: Any = processes.pool(1)

    def within(seconds: float | None, step: Callable[..., None], *arguments: object) -> None:
        pool.submit(step, *arguments).result(seconds)

    try:
        within(None, _configure, cache, sources.openml_server)
        within(sources.timeout, _describe, task)
        within(_TABLE_TIMEOUTS * sources.timeout, _download, task, about)
    except TimeoutError:
        pool.shutdown(kill_workers=True)
        raise _TimedOutError("OpenML does not answer (it timed out)") from None
    except BrokenExecutor as error:
        raise UnavailableError(f"OpenML task {task}: the client died. Check the memory left") from error


def _configure(cache: str, server: str | None) -> None:
    os.environ["OPENML_CACHE_DIR"] = cache  # or importing it makes a folder in the user's home
    import openml

    logging.disable()
    openml.config.set_retry_policy("human", n_retries=1)
    openml.config.server = server or openml.config.server
    openml.config.set_root_cache_directory(cache)


@contextmanager
def _client_errors(task: int) -> Iterator[None]:
    """Turn the client's errors into evalq's, so that whatever is wrong with one task does not stop the rest."""
    import openml
    import requests

    try:
        yield
    except Exception as error:
        # A gateway's page for 502, 503 or 504 is not in OpenML's own form of an error.
        foreign = type(error) is openml.exceptions.OpenMLServerError or error.args == ("oml:error",)
        if foreign or isinstance(error, requests.RequestException) or getattr(error, "code", 0) == _DATABASE_IS_BUSY:
            raise OfflineError(f"OpenML does not answer ({describe(error)})") from None
        raise UnavailableError(f"OpenML task {task}: {describe(error)}") from None


def _describe(task: int) -> None:
    """Put the task's description in the client's cache."""
    import openml

    with _client_errors(task):
        if not getattr(openml.tasks.get_task(task, download_splits=False), "target_name", None):
            raise ValueError("it has no target, so it is neither classification nor regression")


def _download(number: int, about: Path) -> None:
    import openml

    with _client_errors(number):
        task = openml.tasks.get_task(number, download_splits=False)
        dataset = openml.datasets.get_dataset(task.dataset_id, download_data=True)
        sparse = dataset.format.lower() == "sparse_arff" and not dataset.parquet_file
        frame = _from_sparse_arff(dataset) if sparse else dataset.get_data()[0]
        frame.to_parquet(about.with_suffix(".parquet"), index=False)
    regression = isinstance(task, openml.tasks.OpenMLRegressionTask)
    with written_whole(about) as part:
        part.write_text(json.dumps({"target": task.target_name, "regression": regression}))


def _from_sparse_arff(dataset: Any) -> Any:
    """The table without its id and ignored columns. The client's own reader of this format fails with pandas 3."""
    import arff
    import pandas

    with Path(dataset.data_file).open(encoding="utf-8") as file:
        parsed = arff.load(file)
    kinds = dict(parsed["attributes"])
    frame = pandas.DataFrame(parsed["data"], columns=list(kinds))
    frame = frame.astype({name: "float32" for name, kind in kinds.items() if isinstance(kind, str)})
    return frame.drop(columns=[dataset.row_id_attribute, *(dataset.ignore_attribute or ())], errors="ignore")
