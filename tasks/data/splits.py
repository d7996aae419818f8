"""The rows of a text benchmark: from the data folder if they are there, else from where they are published."""

import json
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Protocol

from evalq.errors import InputError, UnavailableError, describe
from evalq.tasks.data.sources import Sources

Row = dict[str, Any]


class FormOnlyError(UnavailableError):
    """The data is handed out on request and cannot be downloaded."""


@dataclass(frozen=True)
class Rows:
    rows: list[Row]
    origin: str
    partial: str | None
    """How the number of rows differs from the published one."""


class Split(Protocol):
    def __hash__(self) -> int: ...

    def read(self, sources: Sources) -> Rows: ...


def _local(rows: list[Row], path: Path, published: int | None) -> Rows:
    if not rows:
        raise InputError(f"{path} holds no rows. Fill it, or remove it.")
    differs = published not in (None, len(rows))
    note = f"the local copy has {len(rows):,} rows, the published split {published:,}" if differs else None
    return Rows(rows, str(path), note)


@dataclass(frozen=True)
class HubSplit:
    local: str
    """Its path in the data folder."""
    repository: str
    file: str
    size: int | None

    def read(self, sources: Sources) -> Rows:
        from evalq.tasks.data.text import read_json_lines

        if sources.data and (path := sources.data / self.local).exists():
            return _local(list(read_json_lines(path)), path, self.size)
        try:
            return self._download(sources)
        except UnavailableError as error:
            raise UnavailableError(
                f"{error}. Run `evalq tasks --fetch` where the hub can be reached, or put the rows of "
                f"{self.repository.partition('@')[0]} in $EVALQ_DATA/{self.local}."
            ) from error

    def _download(self, sources: Sources) -> Rows:
        import pyarrow
        import pyarrow.parquet

        from evalq.tasks.data.hub import hub_file

        path = hub_file(sources, self.repository, self.file)
        try:
            rows = pyarrow.parquet.ParquetFile(path).read().to_pylist()
        except (pyarrow.ArrowException, OSError) as error:
            raise UnavailableError(f"{path} is damaged ({describe(error)}); delete it") from error
        if self.size not in (None, len(rows)):
            raise UnavailableError(f"{path} has {len(rows):,} rows instead of {self.size:,}; delete it")
        return Rows(rows, f"{self.repository}/{self.file}", None)


@dataclass(frozen=True)
class FormSplit:
    """A CSV file that users request from its authors and put in the data folder under its own name."""

    folder: str
    pattern: str
    form: str
    size: int

    def read(self, sources: Sources) -> Rows:
        from evalq.tasks.data.files import read_table

        places = [sources.data / self.folder, sources.data] if sources.data else []
        path = next((path for place in places for path in sorted(place.glob(self.pattern))), None)
        if path is None:
            raise FormOnlyError(
                f"its authors hand it out by form ({self.form}). Put {self.pattern} in $EVALQ_DATA/{self.folder}/."
            )
        return _local(read_table(path).to_pylist(), path, self.size)


@dataclass(frozen=True)
class SampleSplit:
    """A slice of one of the samples that the package carries."""

    name: str
    start: int = 0
    stop: int | None = None

    def read(self, sources: Sources) -> Rows:
        samples = json.loads((resources.files("evalq.tasks") / "samples.json").read_text(encoding="utf-8"))
        return Rows(samples[self.name][self.start : self.stop], "samples.json", None)
