"""Which devices get a worker. It asks the driver, since importing torch takes seconds and CUDA takes memory."""

import fcntl
import os
import platform
import socket
import subprocess
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from evalq import processes
from evalq.errors import InputError
from evalq.settings import Settings
from evalq.workers.gpus import driver

_BUSY_BYTES, _BUSY_PERCENT = 1536 << 20, 20  # above what a desktop takes


@dataclass(frozen=True)
class Gpu:
    number: int
    """Its number among the visible GPUs, as torch counts them."""
    index: str
    """Its number in nvidia-smi. A MIG instance has its card's and its own, as in 0.2."""
    uuid: str
    busy: bool


@dataclass(frozen=True)
class DeviceLock(AbstractContextManager["DeviceLock"]):
    """A locked file for each GPU of a device. It is held for as long as any process has them open."""

    files: list[IO[bytes]]

    @property
    def descriptors(self) -> list[int]:
        return [file.fileno() for file in self.files]

    def close(self) -> None:
        for file in self.files:
            file.close()

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    gpus: tuple[str, ...] = ()

    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)}

    def _lock_files(self, settings: Settings) -> list[Path]:
        names = sorted(self.gpus) or [self.name]
        return [settings.home / "locks" / f"{socket.gethostname()}-{name.replace('/', '-')}" for name in names]

    def try_lock(self, settings: Settings) -> DeviceLock | None:
        """The home's lock on this device. None if a worker has any of its GPUs."""
        lock = DeviceLock([])
        for path in self._lock_files(settings):
            path.parent.mkdir(exist_ok=True)
            lock.files.append(path.open("ab"))
            try:
                fcntl.flock(lock.files[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                return None
        return lock

    def why_unusable(self) -> str | None:
        """Why torch cannot compute here, if it cannot. It takes a process and a few seconds."""
        probe = processes.start(
            "evalq.workers.engine.hardware.gpu", self.kind, env=os.environ | self.environment(), stderr=subprocess.PIPE
        )
        last_line = probe.communicate()[1].decode(errors="replace").strip().rpartition("\n")[2]
        return (last_line or f"torch crashes on {self.name}.") if probe.returncode else None

    def has_worker(self, settings: Settings) -> bool:
        return any(map(_is_held, self._lock_files(settings)))


def _is_held(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def any_worker(settings: Settings) -> bool:
    """Whether the home has a worker on this host, even one that is still starting."""
    return any(map(_is_held, (settings.home / "locks").glob(f"{socket.gethostname()}-*")))


CPU = Device("cpu", "cpu")
SCORER = Device("scorer", "scorer")
"""For a worker that only scores."""


def _gpus_of(card: driver.Card) -> list[Gpu]:
    """A card's MIG instances, or else the card itself."""
    instances = [Gpu(0, f"{card.index}.{at}", uuid, False) for at, uuid in enumerate(card.mig_uuids)]
    busy = card.used_bytes > _BUSY_BYTES or card.load_percent >= _BUSY_PERCENT
    return instances or [Gpu(0, str(card.index), card.uuid, busy)]


def visible_gpus() -> list[Gpu]:
    cards = list(map(_gpus_of, driver.cards()))
    gpus = everything = [gpu for card in cards for gpu in card]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = []
        for word in map(str.strip, visible.split(",")):
            if word.isdecimal() and int(word) < len(cards):
                gpus.append(cards[int(word)][0])
            elif word.startswith(("GPU-", "MIG-")) and (named := [g for g in everything if g.uuid.startswith(word)]):
                gpus.append(named[0])
            elif word.startswith("MIG-"):  # in a form that the driver does not list
                gpus.append(Gpu(0, word.replace("/", "-"), word, False))
            else:
                break  # as CUDA does
    return [replace(gpu, number=number) for number, gpu in enumerate(gpus)]


def _device(gpus: list[Gpu]) -> Device:
    if len(gpus) > 1 and any(gpu.uuid.startswith("MIG-") for gpu in gpus):
        raise InputError("A process can use only one MIG instance. Leave out --gpus-per-model, or name whole GPUs.")
    return Device("cuda", "cuda:" + ",".join(gpu.index for gpu in gpus), tuple(gpu.uuid for gpu in gpus))


@dataclass(frozen=True)
class Choice:
    devices: list[Device]
    has_gpu: bool
    """Whether there is a GPU, even a busy one, so that a job's dtype does not depend on the moment."""
    notes: tuple[str, ...] = ()


def choose(settings: Settings, wanted: str | None = None, per_model: int = 1) -> Choice:
    """The devices that get a worker. `wanted` is "all", "none", numbers such as "0,2", or None for the idle GPUs."""
    if wanted == "none":
        return Choice([CPU], has_gpu=False)
    gpus, notes = visible_gpus(), []
    if not gpus and wanted in (None, "all") and per_model == 1:
        apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
        if problem := driver.problem():
            notes.append(f"NVIDIA's driver does not work ({problem}), so the work runs on the CPU")
        return Choice([Device("mps", "mps") if apple else CPU], apple, tuple(notes))
    if wanted is None:
        busy = [gpu for gpu in gpus if gpu.busy and not _device([gpu]).has_worker(settings)]
        notes += [f"GPU {gpu.number} is busy and is left alone; --gpus {gpu.number} would use it" for gpu in busy]
        gpus = [gpu for gpu in gpus if gpu not in busy]
        if busy and not gpus:
            return Choice([CPU], True, (*notes, "no GPU is free, so the work runs on the CPU"))
    elif wanted != "all":
        by_number = {str(gpu.number): gpu for gpu in gpus}
        words = list(dict.fromkeys(word.strip() for word in wanted.split(",")))
        if absent := [word for word in words if word not in by_number]:
            seen = f"The visible GPUs are {', '.join(by_number)}" if gpus else "No GPU is visible"
            raise InputError(f"GPU {absent[0]} is not available. {seen}; --gpus also takes all and none.")
        gpus = [by_number[word] for word in words]
    if not gpus or per_model < 1 or len(gpus) % per_model:
        raise InputError(f"{len(gpus)} GPUs do not make groups of {per_model}. Change --gpus or --gpus-per-model.")
    return Choice([_device(gpus[at : at + per_model]) for at in range(0, len(gpus), per_model)], True, tuple(notes))
