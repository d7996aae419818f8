"""Files that are published at a plain URL."""

from pathlib import Path, PurePosixPath

import requests
from filelock import FileLock
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from evalq.errors import UnavailableError, describe
from evalq.tasks.data.sources import Sources, written_whole
from evalq.tasks.packing import digest


def web_file(sources: Sources, url: str) -> Path:
    path = sources.cache / "web" / (digest(url)[:16] + PurePosixPath(url).suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            sources.reach(url)
            sources.say(f"downloading {url}")
            try:
                _download(url, path, sources.timeout)
            except requests.RequestException as error:
                if isinstance(error, requests.Timeout):
                    sources.give_up(url, f"the server of {url} has stopped answering")
                raise UnavailableError(f"{url} could not be downloaded: {describe(error)}") from error
    return path


@retry(
    retry=retry_if_exception_type((requests.ConnectionError, requests.exceptions.ChunkedEncodingError)),
    stop=stop_after_attempt(3),
    wait=wait_fixed(1),
    reraise=True,
)
def _download(url: str, path: Path, timeout: float) -> None:
    with requests.get(url, stream=True, timeout=timeout) as reply, written_whole(path) as part:
        reply.raise_for_status()
        with part.open("wb") as file:
            file.writelines(reply.iter_content(1 << 20))
