"""Carries a team's Python, and the files that it reads, from the submitter to the scorer's process."""

import ast
import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from evalq.errors import InputError
from evalq.tasks.harness.configs import Function
from evalq.tasks.harness.installed import tasks_folder
from evalq.tasks.packing import canonical

MAX_BYTES = 8 << 20
_OF_LM_EVAL = "$lm_eval/"
_BYTES_AS_TEXT = "latin-1"
_recordings: list[set[str]] = []


def users_files(functions: Iterable[Function]) -> set[Path]:
    files = {Path(function.module) for function in functions if function.in_file}
    return {file for file in files if not file.is_relative_to(tasks_folder())}


@cache
def _listen() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if _recordings and event == "open" and isinstance(arguments[0], str) and arguments[1] in ("r", "rb"):
            _recordings[-1].add(arguments[0])

    sys.addaudithook(on_event)


@contextmanager
def recording(opened: set[str]) -> Iterator[None]:
    """Adds to `opened` the paths of the files that are read meanwhile."""
    _listen()
    _recordings.append(opened)
    try:
        yield
    finally:
        _recordings.pop()


def _with_imports(files: set[Path]) -> set[Path]:
    """The files, and those that they import from beside them or from a folder that they put on the path."""
    installed = (sys.prefix, sys.base_prefix, str(tasks_folder().parent))
    added = [Path(each).resolve() for each in sys.path if not (each.startswith(installed) or "-packages" in each)]
    found, todo = set(files), list(files)
    for file in todo:
        for parts in _imported(file):
            stems = [folder.joinpath(*parts) for folder in (file.parent, *added) if parts[0] != "evalq"]
            candidates = (each for stem in stems for each in (stem.with_suffix(".py"), stem / "__init__.py"))
            if (near := next(filter(Path.is_file, candidates), None)) and near not in found:
                todo.append(near)
                found.add(near)
    return found


def _imported(file: Path) -> Iterator[list[str]]:
    """The parts of each module's name that a file may import, its packages included."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = (node.module or "").split(".") if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                parts = [part for part in (*package, *alias.name.split(".")) if part.isidentifier()]
                yield from (parts[: end + 1] for end in range(len(parts)))


@dataclass(frozen=True)
class Package:
    """A team's files by their paths from `root`, which is in no key: a task may move."""

    root: Path
    files: dict[str, str]

    @classmethod
    def of(cls, functions: Iterable[Function], opened: Iterable[str]) -> Self:
        """`opened` are the files that were read while the functions were imported and tried."""
        if not (code := _with_imports(users_files(functions))):
            return cls(Path(), {})
        root = Path(os.path.commonpath([file.parent for file in code]))
        beside = {Path(name).resolve() for name in opened if not name.endswith((".py", ".pyc"))}
        beside = {file for file in beside if any(file.is_relative_to(each.parent) for each in code)}
        files = code | {file for file in beside if file.is_file() and not _is_installed_or_hidden(file, root)}
        if sum(file.stat().st_size for file in files) > MAX_BYTES:
            largest = max(files, key=lambda file: file.stat().st_size)
            raise InputError(f"The task's code reads over 8 MiB of files, such as {largest}. Move that into its rows.")
        return cls(
            root, {file.relative_to(root).as_posix(): file.read_bytes().decode(_BYTES_AS_TEXT) for file in files}
        )

    def relative(self, function: Function) -> Function:
        """The function under a path that holds on every machine."""
        if not function.in_file:
            return function
        file = Path(function.module)
        if file.is_relative_to(tasks_folder()):
            return replace(function, module=_OF_LM_EVAL + file.relative_to(tasks_folder()).as_posix())
        return replace(function, module=file.relative_to(self.root).as_posix())


def _is_installed_or_hidden(file: Path, root: Path) -> bool:
    """A hidden file, such as `.env`, may hold secrets, which do not belong in the ledger."""
    return any(part.startswith(".") or part.endswith("-packages") for part in file.relative_to(root).parts)


_unpacked: dict[bytes, Path] = {}


def unpack(files: Mapping[str, str]) -> Path:
    """Writes the files into a temporary folder, once in a process, and lets them import each other."""
    if files and (key := canonical(files)) not in _unpacked:
        root = _unpacked[key] = Path(tempfile.mkdtemp(prefix="evalq-task-"))
        atexit.register(shutil.rmtree, root, ignore_errors=True)
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(text.encode(_BYTES_AS_TEXT))
        folders = {folder for name in files if name.endswith(".py") for folder in Path(name).parents}
        sys.path += [str(root / folder) for folder in sorted(folders)]
    return _unpacked[key] if files else Path()


def absolute(function: Function, root: Path) -> Function:
    """The reverse of `Package.relative`, for files that were unpacked in `root`."""
    if not function.in_file:
        return function
    folder = tasks_folder() if function.module.startswith(_OF_LM_EVAL) else root
    return replace(function, module=str(folder / function.module.removeprefix(_OF_LM_EVAL)))
