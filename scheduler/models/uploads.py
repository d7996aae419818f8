"""Finds the checkpoints of a training run in object storage. Nothing is held: the bucket keeps them."""

import time
from collections.abc import Collection

from evalq.errors import InputError
from evalq.scheduler.models import buckets
from evalq.scheduler.models.checkpoints import Checkpoint
from evalq.scheduler.models.inspection import inspect, step_of
from evalq.scheduler.models.repositories import bucket_folder, state_of


class Uploads:
    """Takes the place of a `Holder`."""

    unheld = None

    def __init__(self, url: str, tokenizer: str | None) -> None:
        self._url, self._tokenizer = url, tokenizer
        self._looked: dict[str, tuple[str, float, str | None]] = {}
        """By name: its signature, when that was first seen, and its problem."""

    def _names(self) -> list[tuple[int, str]]:
        return sorted(
            (step, name) for name in buckets.listing(self._url)[1] if (step := step_of(name, bare=True)) is not None
        )

    def scan(self, known: Collection[tuple[str, str]], *, quick: bool = False) -> list[Checkpoint]:
        """In step order, the checkpoints whose name and signature are not `known`. A quick scan only holds files."""
        found = []
        for step, name in () if quick else self._names():
            url, files = bucket_folder(f"{self._url}/{name}")
            if (name, signature := state_of(files)[:16]) in known:
                continue
            if self._looked.get(name, ("",))[0] != signature:
                self._looked[name] = signature, time.time(), self._problem(url)
            _, first_seen, problem = self._looked[name]
            written = max((file.modified for file in files.values()), default=first_seen)
            found.append(Checkpoint(name, step, signature, url, time.time() - min(written, first_seen), problem))
        return found

    def _problem(self, url: str) -> str | None:
        try:
            inspect(url, self._tokenizer)
        except InputError as error:
            return str(error)
        return None

    def files_of(self, name: str) -> list[str]:
        url, files = bucket_folder(f"{self._url}/{name}")
        return [url] if files else []

    def last_written(self) -> tuple[float, str] | None:
        for _, name in self._names()[-1:]:
            return max(
                ((file.modified, name) for file in bucket_folder(f"{self._url}/{name}")[1].values()), default=None
            )
        return None

    def held(self) -> list[tuple[str, str]]:
        return []

    def keep(self, name: str, signature: str) -> None: ...

    def release(self, name: str, signature: str) -> None: ...
