"""Files that are published at a plain URL."""

from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from evalq.errors import UnavailableError, describe
from evalq.tasks.data.sources import OfflineError, Sources
from evalq.tasks.packing import digest


def web_file(sources: Sources, url: str, sha256: str | None = None, *, offline: bool = False) -> Path:
    """The local copy of a URL. A download that does not have `sha256` never reaches the cache."""
    import pooch

    path = sources.cache / "web" / ((sha256 or digest(url))[:16] + PurePosixPath(url).suffix)
    if not path.exists():
        if offline:
            raise UnavailableError("it is not in the cache")
        pooch.get_logger().setLevel("WARNING")
        files = pooch.create(path.parent, "", registry={path.name: sha256}, urls={path.name: url}, retry_if_failed=2)
        with sources.asking(urlsplit(url).netloc):
            sources.say(f"downloading {url}")
            try:
                files.fetch(path.name, downloader=pooch.HTTPDownloader(timeout=sources.timeout))
            except ValueError as error:
                raise UnavailableError(
                    f"it does not have the SHA-256 {sha256}" if sha256 else describe(error)
                ) from error
            except OSError as error:
                refused = getattr(getattr(error, "response", None), "status_code", 500) < 500
                raise (UnavailableError if refused else OfflineError)(describe(error)) from error
    return path
