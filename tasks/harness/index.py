"""The names of tasks, groups and tags in a folder of lm-eval's files, by the rules of lm-eval's own index."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import platformdirs

from evalq.errors import EvalqError, InputError
from evalq.tasks.data.sources import written_whole
from evalq.tasks.harness.configs import Config, Reader, listed
from evalq.tasks.harness.installed import VERSION, tasks_folder
from evalq.tasks.packing import digest


class Entry(NamedTuple):
    kind: Literal["task", "group", "tag"]
    file: str
    """Empty for a tag."""
    members: list[str]
    """The tasks that have the tag."""


Index = dict[str, Entry]


def is_group(config: Config) -> bool:
    return "group" in config and "class" not in config


def name_of(config: Config) -> str | None:
    name = config.get("group" if is_group(config) else "task")
    return name if isinstance(name, str) else None


def yaml_files(folder: Path) -> list[Path]:
    """Those under a folder, less those in hidden folders and in an environment's packages."""
    found = ((file, file.relative_to(folder).parts[:-1]) for file in folder.rglob("*.yaml"))
    kept = (file for file, parts in found if not any(part[0] == "." or part == "site-packages" for part in parts))
    return sorted(kept, key=Path.as_posix)


def of_folder(folder: Path, *, strict: bool = False) -> Index:
    """The first file with a name has it. Unless `strict`, files that cannot be read are passed over."""
    index, read = Index(), Reader()
    for file in yaml_files(folder):
        try:
            config = read(file) if not strict or _is_mapping(file) else {}
        except InputError:
            if strict:
                raise
            continue
        if (name := name_of(config)) is None or {"shape", "extends"} & config.keys():
            continue
        if name in index:
            if strict and index[name].file:
                raise InputError(f"{index[name].file} and {file} both define {name}. Rename one of them.")
            continue
        index[name] = Entry("group" if is_group(config) else "task", str(file), [])
        for tag in () if is_group(config) else listed(config.get("tag")):
            index.setdefault(str(tag), Entry("tag", "", [])).members.append(name)
    return index


def _is_mapping(file: Path) -> bool:
    """False for a list, such as one of evalq's suites, and for an empty file."""
    lines = (line.strip() for line in file.read_bytes().splitlines())
    first = next((line for line in lines if line and not line.startswith((b"#", b"---"))), b"-")
    return not first.startswith((b"-", b"["))


@cache
def built_in() -> Index:
    """lm-eval's own index. Making it takes seconds, so it is kept in the user's cache folder."""
    folder = tasks_folder()
    installation = digest([str(folder), folder.stat().st_mtime_ns])[:12]
    file = platformdirs.user_cache_path("evalq") / f"lm-eval-{VERSION}-{installation}.json"
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {name: Entry(*entry) for name, entry in json.loads(file.read_bytes()).items()}
    index = of_folder(folder)
    with suppress(OSError, EvalqError), written_whole(file) as part:
        part.write_text(json.dumps(index))
    return index
