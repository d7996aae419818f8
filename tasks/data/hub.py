"""Single files of Hugging Face data sets. The client resumes, retries, and locks its cache between processes."""

import json
from pathlib import Path

from filelock import FileLock

from evalq.errors import UnavailableError, describe
from evalq.tasks.data.sources import OfflineError, Sources, written_whole
from evalq.tasks.packing import digest

_NO_ACCESS = "it does not exist, or is private or gated; check its name and HF_TOKEN"
_REASONS = {
    401: f"{_NO_ACCESS} (401)",
    403: f"{_NO_ACCESS} (403)",
    404: "the hub has no such file (404)",
    429: "the hub's rate limit was hit (429); try again later",
}


def _reach_hub(sources: Sources) -> None:
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        raise OfflineError("HF_HUB_OFFLINE forbids downloads")
    sources.reach(constants.ENDPOINT)


def _causes(error: BaseException) -> list[BaseException]:
    """The error and its causes, down to the one that holds the hub's response."""
    causes = [error]
    while causes[-1].__cause__ and not hasattr(causes[-1], "response"):
        causes.append(causes[-1].__cause__)
    return causes


def http_status(error: BaseException) -> int | None:
    return getattr(getattr(_causes(error)[-1], "response", None), "status_code", None)


def _refusal(sources: Sources, what: str, error: BaseException) -> UnavailableError:
    """The client has tried for minutes by now, so a rate limit or silence is not waited out again for the next file."""
    from huggingface_hub import constants

    status = http_status(error)
    reason = _REASONS.get(status or 0, f"the hub answered {status}" if status else describe(error))
    if status == 429 or any("Timeout" in type(cause).__name__ for cause in _causes(error)):
        sources.give_up(constants.ENDPOINT, reason if status else "the hub has stopped answering")
    return UnavailableError(f"{what} could not be downloaded: {reason}")


def hub_file(sources: Sources, repository: str, file: str) -> Path:
    """The local path of `file` in `repository`, written as `id@revision`."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    name, _, revision = repository.partition("@")
    cached = try_to_load_from_cache(name, file, revision=revision, repo_type="dataset")
    if isinstance(cached, str):
        return Path(cached)
    _reach_hub(sources)
    sources.say(f"downloading {name}/{file}")
    try:
        return Path(hf_hub_download(name, file, repo_type="dataset", revision=revision, etag_timeout=sources.timeout))
    except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
        raise _refusal(sources, f"{name}/{file}", error) from error


def hub_listing(sources: Sources, repository: str) -> tuple[str, list[str]]:
    """`id` or `id@revision` as `id@commit`, and its files. The first answer is kept, which pins it for this home."""
    from huggingface_hub import HfApi

    name, _, revision = repository.partition("@")
    path = sources.cache / "listings" / f"{digest(repository)[:16]}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            _reach_hub(sources)
            try:
                info = HfApi().dataset_info(name, revision=revision or None, timeout=sources.timeout)
            except Exception as error:
                raise _refusal(sources, name, error) from error
            with written_whole(path) as part:
                part.write_text(json.dumps([info.sha, [file.rfilename for file in info.siblings or []]]))
    commit, files = json.loads(path.read_text())
    return f"{name}@{commit}", files
