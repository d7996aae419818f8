"""The rows of one split of a text benchmark."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalq.errors import UnavailableError, redact

Row = dict[str, Any]


class FormOnlyError(UnavailableError):
    """The data is handed out on request and cannot be downloaded."""


@dataclass(frozen=True)
class Rows:
    rows: list[Row]
    origin: str
    partial: str | None = None
    """How the number of rows differs from the published one."""
    notes: tuple[str, ...] = ()
    paths: tuple[Path, ...] = ()
    """The user's own files that they were read from."""

    def __post_init__(self) -> None:
        """Both are stored and shown, and a URL in them may hold a password."""
        object.__setattr__(self, "origin", redact(self.origin))
        object.__setattr__(self, "notes", tuple(map(redact, self.notes)))


@dataclass(frozen=True)
class Format:
    """How a benchmark that its authors publish in several files is downloaded and joined."""

    files: Callable[[str], list[str]]
    """From a split's `file`, the files under its `url`."""
    read: Callable[[list[Path]], Iterable[Row]]
    reads_copies: bool = False
    """`read` also takes the files in a data folder, which are otherwise read as plain rows."""
