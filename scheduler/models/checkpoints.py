"""Finds a training run's checkpoints, and holds their files so that rotation cannot take them."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evalq.errors import InputError
from evalq.scheduler.models import conversion, weights
from evalq.scheduler.models.folders import checkpoints_in
from evalq.scheduler.models.inspection import inspect, step_of
from evalq.scheduler.models.repositories import model_folder
from evalq.tasks.packing import digest

SETTLE_SECONDS = 2.0
"""A checkpoint that looks whole must also have been left alone for this long."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    step: int
    signature: str
    """Of the sizes and times of its weights, which a hard link leaves as they are. Of all files if it has a problem."""
    path: Path | str
    """Its hold, or else its own folder, which may be a bucket's URL."""
    quiet: float = float("inf")
    """Seconds since anything in it changed."""
    problem: str | None = None


def inside(folder: Path | str, name: str) -> str:
    """A checkpoint of the run in `folder`, which is a path or a bucket's URL."""
    return str(folder.absolute() / name) if isinstance(folder, Path) else f"{folder}/{name}"


def hold(folder: Path, names: Iterable[str], target: Path, *, copy: bool = False) -> None:
    """Put files of `folder` into `target`, which appears whole. Raises `OSError` if that cannot be done."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".part-") as scratch:
        part = Path(scratch, "files")
        part.mkdir()
        for name in names:
            if not (target / name).exists() or not weights.holds_weights(name):
                (shutil.copyfile if copy else os.link)((folder / name).resolve(), part / name)
        try:
            part.rename(target)
        except OSError:  # it is there already, perhaps from before the trainer had written every file
            for file in part.iterdir():
                file.replace(target / file.name)


def release(target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)


class Holder:
    """A hold is a folder `NAME@SIGNATURE`, so it outlives both its checkpoint and the watcher that made it."""

    def __init__(self, folder: Path, holds: Path, *, tokenizer: str | None, copy: bool, latest: bool) -> None:
        self.unheld: str | None = None
        """Why checkpoints cannot be held, if they cannot."""
        self._folder, self._holds, self._tokenizer, self._copy, self._latest = folder, holds, tokenizer, copy, latest
        self._lock = threading.Lock()
        self._looked: dict[Path, tuple[str, float, str | None]] = {}
        """By folder: the signature of all its files, when that was first seen, and its problem."""
        self._passed: dict[Path, int] = {}
        """By folder that was found to be known: its modification time then."""

    def scan(self, known: Collection[tuple[str, str]], *, quick: bool = False) -> list[Checkpoint]:
        """Hold and give, in step order, the checkpoints whose name and signature are not `known`.

        A `quick` scan spares a file server the files of known checkpoints, so it misses one that is written in place.
        """
        with self._lock:
            found: dict[tuple[str, str], Checkpoint] = {}
            for path, step in sorted(checkpoints_in(self._folder, bare=True).items(), key=lambda pair: -pair[1]):
                backlog = self._latest and any(each.problem is None for each in found.values())
                with suppress(OSError):  # rotation may take it at any moment
                    modified = model_folder(path).stat().st_mtime_ns
                    if quick and self._passed.get(path) == modified:
                        continue
                    self._passed.pop(path, None)
                    if checkpoint := self._look(path, step, known, keep=not backlog):
                        found[checkpoint.name, checkpoint.signature] = checkpoint
                    else:
                        self._passed[path] = modified
            whole = {each.name for each in found.values() if each.problem is None}
            for name, signature in self.held():
                if (name, signature) in known or (name, signature) in found:
                    continue
                if name in whole:  # written over before it was submitted
                    self.release(name, signature)
                else:
                    path = self._hold_of(name, signature)
                    found[name, signature] = Checkpoint(name, step_of(name, bare=True) or 0, signature, path)
            return sorted(found.values(), key=lambda checkpoint: (checkpoint.step, checkpoint.name))

    def keep(self, name: str, signature: str) -> None:
        """Hold a checkpoint again that was let go, if it is still there."""
        if not (target := self._hold_of(name, signature)).exists():
            with self._lock, suppress(OSError):
                self._try_to_hold(model_folder(self._folder / name), target)

    def converted(self, checkpoint: Checkpoint, command: str) -> Checkpoint:
        """A raw checkpoint as `command` makes it, in a hold. Any other comes back as it is."""
        with suppress(OSError):  # rotation may take it at any moment
            if not (checkpoint.problem and isinstance(checkpoint.path, Path) and conversion.is_raw(checkpoint.path)):
                return checkpoint
            if time.time() - max(file.stat().st_mtime for file in checkpoint.path.rglob("*")) < SETTLE_SECONDS:
                return checkpoint
            try:
                conversion.convert(
                    command, checkpoint.path, target := self._hold_of(checkpoint.name, checkpoint.signature)
                )
            except InputError as error:
                return replace(checkpoint, problem=str(error), quiet=float("inf"))
            return replace(checkpoint, path=target, problem=None, quiet=float("inf"))
        return checkpoint

    def files_of(self, name: str) -> list[Path]:
        """The folders in which a checkpoint's files may be: its holds, then its own."""
        holds = [self._hold_of(*held) for held in self.held() if held[0] == name]
        return [folder for folder in (*holds, self._folder / name) if folder.is_dir()]

    def last_written(self) -> tuple[float, str] | None:
        """The time and name of the checkpoint that was written last."""
        found = []
        for path in checkpoints_in(self._folder, bare=True):
            with suppress(OSError):
                found.append((path.stat().st_mtime, path.name))
        return max(found, default=None)

    def release(self, name: str, signature: str) -> None:
        release(self._hold_of(name, signature))

    def _hold_of(self, name: str, signature: str) -> Path:
        return self._holds / f"{name}@{signature}"

    def held(self) -> list[tuple[str, str]]:
        return [
            (name, signature) for path in self._holds.glob("*@*") for name, _, signature in [path.name.rpartition("@")]
        ]

    def _look(self, path: Path, step: int, known: Collection[tuple[str, str]], *, keep: bool) -> Checkpoint | None:
        folder = model_folder(path)
        stats = {child.name: child.stat() for child in folder.iterdir() if child.exists()}
        files = {name: (status.st_size, status.st_mtime_ns) for name, status in stats.items()}
        signature = digest({name: state for name, state in files.items() if weights.holds_weights(name)})[:16]
        everything = digest(["all", files])[:16]
        if (path.name, signature) in known or (path.name, everything) in known:
            self._looked.pop(path, None)
            return None
        target = self._hold_of(path.name, signature)
        if self._looked.get(path, ("",))[0] != everything:
            self._looked[path] = everything, time.time(), self._try_to_hold(folder, target if keep else None)
        _, first_seen, problem = self._looked[path]
        written = max(status.st_mtime for status in [folder.stat(), *stats.values()])
        quiet = time.time() - min(written, first_seen)  # a file server's clock may run ahead
        if problem and not target.exists():
            return Checkpoint(path.name, step, everything, path, quiet, problem)
        return Checkpoint(path.name, step, signature, target if target.exists() else path, quiet)

    def _try_to_hold(self, path: Path, target: Path | None) -> str | None:
        try:
            parts = inspect(str(path), self._tokenizer).parts
        except InputError as error:
            return str(error)
        names = {name for found, listed in parts if found.origin == str(path.resolve()) for name in listed}
        try:
            if target:
                hold(path, names, target, copy=self._copy)
        except FileNotFoundError:
            raise
        except OSError as error:
            self.unheld = error.strerror
        return None
