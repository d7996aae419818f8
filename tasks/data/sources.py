"""Where one submission looks for data, and what it has learnt about the network."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from evalq.disk import DiskFullError, is_full
from evalq.errors import UnavailableError


class OfflineError(UnavailableError):
    """A host does not answer, so nothing on it is available."""


@dataclass
class Sources:
    cache: Path
    data: Path | None = None
    """The user's data folder, which comes before any download."""
    timeout: float = 30.0
    """Seconds of silence after which a download is given up."""
    openml_server: str | None = None
    say: Callable[[str], None] = lambda message: None
    encoding: str | None = None
    """That of the files that are not in Unicode, if the user has named it."""
    _outages: dict[str, list[str]] = field(default_factory=dict)

    @contextmanager
    def asking(self, host: str, tries: int = 1) -> Iterator[None]:
        """Leave a host alone after `tries` outages in a row, since its client takes long over each."""
        if len(outages := self._outages.setdefault(host, [])) >= tries:
            raise OfflineError(outages[-1])
        try:
            yield
        except OfflineError as error:
            outages.append(str(error))
            raise
        outages.clear()


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give a file to write that takes the name `path` only once it is complete."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".part-") as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(path)
    except OSError as error:
        if is_full(error):
            raise DiskFullError(path.parent) from None
        raise


def signature(path: Path) -> list[str | int]:
    """A file's path, size and times, which change whenever its content may have."""
    status = path.stat()
    return [os.fspath(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
