"""Where one submission looks for data, and what it has learnt about the network."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from evalq.errors import UnavailableError

_PROBE_SECONDS = 3.0


class OfflineError(UnavailableError):
    """A host does not answer, so nothing on it can be had."""


@dataclass
class Sources:
    cache: Path
    data: Path | None = None
    """The user's data folder, which comes before any download."""
    timeout: float = 30.0
    """Seconds of silence after which a download is given up."""
    openml_server: str | None = None
    say: Callable[[str], None] = lambda message: None
    down: dict[str, str] = field(default_factory=dict)
    """Hosts that did not answer, with the reason. None is asked twice."""
    _up: set[str] = field(default_factory=set)

    def reach(self, url: str) -> None:
        """Raise `OfflineError` unless the host of `url` answers within a few seconds."""
        import requests

        parts, host = urlsplit(url), _host(url)
        if host not in self._up and host not in self.down:
            try:
                requests.head(f"{parts.scheme}://{parts.netloc}/", timeout=(_PROBE_SECONDS, min(self.timeout, 10)))
                self._up.add(host)
            except requests.RequestException:
                self.give_up(url, f"{host} cannot be reached")
        if host in self.down:
            raise OfflineError(self.down[host])

    def give_up(self, url: str, reason: str) -> None:
        self.down[_host(url)] = reason


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Give a file to write that takes the name `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".part-") as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)


def signature(path: Path) -> list[str | int]:
    """Changes whenever the file's content may have."""
    status = path.stat()
    return [os.fspath(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
