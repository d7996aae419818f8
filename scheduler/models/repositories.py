"""A folder, a hub repository or a folder in a bucket: its file names, its JSON files, and a pin of its content."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import platformdirs

from evalq.errors import InputError, UnavailableError, describe
from evalq.scheduler.models import buckets, weights
from evalq.scheduler.models.locations import Files, Location, content_hash
from evalq.tasks.data.hub import http_status
from evalq.tasks.packing import digest

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@[\w./-]+)?")
_TIMEOUT = 10
NESTED = ("actor/model/huggingface", "actor/huggingface", "huggingface", "model/consolidated")
"""Where verl and NeMo AutoModel put the model in a checkpoint's folder."""


class NoAccessError(InputError):
    """The hub withholds a model whose commit is known. A worker's token may be granted it."""

    def __init__(self, message: str, origin: str, commit: str) -> None:
        super().__init__(message)
        self.files = Files(origin, (), _content(commit), commit)


def _content(commit: str) -> str:
    return digest(["commit", commit])


@dataclass(frozen=True)
class Repository:
    origin: str
    names: frozenset[str]
    path: Callable[[str], Path]
    commit: str | None = None

    def read(self, name: str) -> dict[str, Any]:
        return weights.read_json(self.path(name))

    def stored_types(self, name: str) -> set[str]:
        """The types of the tensors in a safetensors file. Of one on the hub, only the header is fetched."""
        if not self.commit:
            return weights.stored_types(self.path(name))
        from huggingface_hub import parse_safetensors_file_metadata, try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(self.origin, name, revision=self.commit), str):
            return weights.stored_types(Path(cached))
        try:
            return set(parse_safetensors_file_metadata(self.origin, name, revision=self.commit).parameter_count)
        except Exception as error:
            raise InputError(f"The dtype of {self.origin} cannot be read: {_cause(error)} Or give --dtype.") from error

    def check(self, names: Sequence[str]) -> None:
        for name in () if self.commit else names:
            weights.check_whole(self.path(name))

    def pin(self, names: Sequence[str], cache: Path) -> Files:
        if self.commit:
            return Files(self.origin, tuple(names), _content(self.commit), self.commit)
        try:
            return Files(self.origin, tuple(names), content_hash(Path(self.origin), names, cache))
        except OSError as error:
            raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None


ModelFiles = tuple[Repository, list[str]]
"""A repository, and those of its files that are loaded."""


@dataclass(frozen=True)
class BucketFolder(Repository):
    files: Mapping[str, buckets.StoredFile] = field(kw_only=True)

    def stored_types(self, name: str) -> set[str]:
        return buckets.tensor_types(f"{self.origin}/{name}", self.files[name].size)

    def check(self, names: Sequence[str]) -> None:
        for name in (name for name in names if name.endswith(".safetensors")):
            self.stored_types(name)

    def pin(self, names: Sequence[str], cache: Path) -> Files:
        versions = {name: self.files[name].version for name in names}
        return Files(self.origin, tuple(names), digest(versions), self.commit, versions)


def bucket_folder(url: str) -> tuple[str, dict[str, buckets.StoredFile]]:
    """As `model_folder`, with that folder's files."""
    files, folders = buckets.listing(url)
    if not files.keys() & {weights.CONFIG, weights.ADAPTER_CONFIG}:
        for inner in (inner for inner in NESTED if inner.partition("/")[0] in folders):
            if nested := buckets.listing(f"{url}/{inner}")[0]:
                return f"{url}/{inner}", nested
    return url, files


def state_of(files: Mapping[str, buckets.StoredFile]) -> str:
    """It changes with every file that a model may load, and with no optimizer state."""
    return digest({name: files[name].version for name in weights.may_be_loaded(files)})


def _small_files(url: str, versions: Mapping[str, str]) -> Path:
    """A folder with configs or a tokenizer from a bucket. It is named by their content, which seldom changes."""
    folder = platformdirs.user_cache_path("evalq") / "configs" / digest(dict(versions))[:32]
    for name in versions:
        buckets.fetch(f"{url}/{name}", folder / name)
    return folder


def _bucket(given: str) -> Repository:
    url, files = bucket_folder(given.rstrip("/"))
    if not files:
        raise InputError(f"{given} holds no files. Give the folder that has the model's {weights.CONFIG}.")

    def path(name: str) -> Path:
        return _small_files(url, {name: files[name].version}) / name

    return BucketFolder(url, frozenset(files), path, state_of(files), files=files)


def repository(given: str) -> Repository:
    if buckets.is_url(given):
        return _bucket(given)
    path = Path(given).expanduser()
    try:
        if given and path.is_dir():
            return _folder(model_folder(path).resolve())
        if given and path.exists():
            raise InputError(f"{given} is a file. Give the folder that holds the model and its {weights.CONFIG}.")
    except OSError as error:
        raise InputError(f"{given} cannot be read: {error.strerror}.") from None
    if not _HUB_ID.fullmatch(given):
        raise InputError(f'There is no folder "{given}", and it is no hub id such as openai-community/gpt2.')
    return _hub(given)


def model_folder(checkpoint: Path) -> Path:
    """The folder that holds a checkpoint's model: its own, unless the trainer nests it."""
    if (checkpoint / weights.CONFIG).exists() or (checkpoint / weights.ADAPTER_CONFIG).exists():
        return checkpoint
    return next((checkpoint / inner for inner in NESTED if (checkpoint / inner).is_dir()), checkpoint)


def _folder(path: Path) -> Repository:
    names = {child.name for child in path.iterdir()}
    raw = ["global_step*/*.pt", *(["../*.pt"] if path.name == "huggingface" else [])]  # DeepSpeed's, and verl's
    names |= {str(child.relative_to(path)) for pattern in raw for child in path.glob(pattern)}
    return Repository(str(path), frozenset(names), path.joinpath)


def _hub(given: str) -> Repository:
    from huggingface_hub import HfApi, hf_hub_download, try_to_load_from_cache

    name, _, revision = given.partition("@")
    try:
        info = HfApi().model_info(name, revision=revision or None, timeout=_TIMEOUT)
        commit, names = str(info.sha), {file.rfilename for file in info.siblings or ()}
    except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
        configs = (
            try_to_load_from_cache(name, f, revision=revision or None) for f in (weights.CONFIG, weights.ADAPTER_CONFIG)
        )
        cached = next((Path(found).parent for found in configs if isinstance(found, str)), None)
        if cached is None or http_status(error) in (401, 403, 404):
            message = f'There is no folder "{given}", and {_cause(error)}'
            raise _refusal(message, error, name, revision) from error
        commit, names = cached.name, {file.name for file in cached.iterdir()}

    def path(file: str) -> Path:
        try:
            return Path(hf_hub_download(name, file, revision=commit, etag_timeout=_TIMEOUT))
        except Exception as error:
            raise _refusal(f"{file} of {name} cannot be had: {_cause(error)}", error, name, commit) from error

    return Repository(name, frozenset(names), path, commit)


def _refusal(message: str, error: Exception, name: str, revision: str) -> InputError:
    withheld = http_status(error) in (401, 403) and re.fullmatch("[0-9a-f]{40}", revision)
    return NoAccessError(message, name, revision) if withheld else InputError(message)


def download(files: Files) -> str:
    """The local folder of `files`, fetched with this process's own HF_TOKEN."""
    if files.commit is None:
        return files.origin
    if files.versions:
        return str(_small_files(files.origin, {name: files.versions[name] for name in files.names}))
    from huggingface_hub import hf_hub_download

    try:
        paths = [hf_hub_download(files.origin, name, revision=files.commit) for name in files.names]
    except Exception as error:
        raise UnavailableError(f"{files.origin} cannot be downloaded: {_cause(error)}") from error
    return str(Path(paths[0]).parent)


def read_config(files: Files, name: str = weights.CONFIG) -> dict[str, Any]:
    """A JSON file of `files`, without downloading the rest."""
    return weights.read_json(Path(download(replace(files, names=(name,))), name))


def folders_to_load(location: Location, cache: Path, cache_bytes: float = math.inf) -> list[str]:
    """For each part of a model, a folder of links to the files that were hashed.

    transformers reads whatever it finds: an adapter beside merged weights, or a chat template that came later.
    """
    folders = []
    for files in location.parts:
        names = set(files.names)
        if files.versions:
            source = buckets.cached(files.origin, files.versions, files.copies(cache)[0].parent, cache_bytes)
        else:
            source = Path(download(files))
        if files is location.tokenizer:  # its class depends on the model's config, and it may share the model's code
            names |= set(location.model.names) if files.origin == location.model.origin else {weights.CONFIG}
        folder = cache / "links" / digest([str(source), sorted(names)])[:32]
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()  # or `upkeep` may take it for unused
        for name in names:
            with suppress(FileExistsError):
                (folder / name).symlink_to(source / name)
        folders.append(str(folder))
    return folders


def _cause(error: Exception) -> str:
    if (status := http_status(error)) in (401, 403, 404):
        return f"the hub does not offer it ({status}). Check its name; if it is gated or private, set HF_TOKEN."
    return f"the hub does not answer ({describe(error)[:120]}). Check the network, or give a folder."
