"""Which devices get a worker. It asks `nvidia-smi`, since importing torch takes seconds and CUDA takes memory."""

import csv
import fcntl
import os
import platform
import socket
import subprocess
from dataclasses import dataclass
from typing import IO

from evalq.errors import InputError
from evalq.settings import Settings

_BUSY_MIB, _BUSY_PERCENT = 1536, 20  # above what a desktop takes


@dataclass(frozen=True)
class Gpu:
    number: int
    """Among the visible ones, as torch counts them."""
    index: str
    uuid: str
    busy: bool


@dataclass(frozen=True)
class Device:
    kind: str
    name: str
    gpus: tuple[str, ...] = ()

    def environment(self) -> dict[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)}

    def try_lock(self, settings: Settings) -> IO[bytes] | None:
        """The home's lock on this device, held for as long as any process has the file open. None if it is taken."""
        path = settings.home / "locks" / f"{socket.gethostname()}-{'+'.join(self.gpus).replace('/', '-') or self.kind}"
        path.parent.mkdir(exist_ok=True)
        file = path.open("ab")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def has_worker(self, settings: Settings) -> bool:
        if lock := self.try_lock(settings):
            lock.close()
        return lock is None


CPU = Device("cpu", "cpu")


def visible_gpus() -> list[Gpu]:
    command = ["nvidia-smi", "--query-gpu=index,uuid,memory.used,utilization.gpu", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [row for row in csv.reader(listing.splitlines(), skipinitialspace=True) if len(row) == 4]
    gpus: list[Gpu] = []
    for word in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(row[0] for row in rows)).split(","):
        word = word.strip()
        row = next(
            (row for row in rows if word == row[0] or (word.startswith("GPU-") and row[1].startswith(word))), None
        )
        if row is None and not word.startswith("MIG-"):
            break  # as CUDA does
        index, uuid, memory, load = row or (word, word, "", "")
        busy = (memory.isdigit() and int(memory) > _BUSY_MIB) or (load.isdigit() and int(load) >= _BUSY_PERCENT)
        gpus.append(Gpu(len(gpus), index, uuid, busy))
    return gpus


def _device(gpus: list[Gpu]) -> Device:
    return Device("cuda", "cuda:" + ",".join(gpu.index for gpu in gpus), tuple(gpu.uuid for gpu in gpus))


@dataclass(frozen=True)
class Choice:
    devices: list[Device]
    has_gpu: bool
    """Busy or not, so that a job's dtype does not depend on the moment."""
    notes: tuple[str, ...] = ()


def choose(settings: Settings, wanted: str | None = None, per_model: int = 1) -> Choice:
    """`wanted` is "all", "none", numbers such as "0,2", or None for the GPUs that nothing else is using."""
    if wanted in ("none", "cpu"):
        return Choice([CPU], has_gpu=False)
    gpus, notes = visible_gpus(), []
    if not gpus and wanted in (None, "all") and per_model == 1:
        apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
        return Choice([Device("mps", "mps") if apple else CPU], has_gpu=apple)
    if wanted is None:
        busy = [gpu for gpu in gpus if gpu.busy and not _device([gpu]).has_worker(settings)]
        notes += [f"GPU {gpu.number} is busy and is left alone; --gpus {gpu.number} would use it" for gpu in busy]
        gpus = [gpu for gpu in gpus if gpu not in busy]
        if busy and not gpus:
            return Choice([CPU], True, (*notes, "no GPU is free, so the work runs on the CPU"))
    elif wanted != "all":
        by_number = {str(gpu.number): gpu for gpu in gpus}
        words = list(dict.fromkeys(word.strip() for word in wanted.split(",")))
        if not set(words) <= set(by_number):
            seen = f"The visible GPUs are {', '.join(by_number)}" if gpus else "nvidia-smi shows no visible GPU"
            raise InputError(f"--gpus {wanted} cannot be had. {seen}; --gpus also takes all and none.")
        gpus = [by_number[word] for word in words]
    if not gpus or per_model < 1 or len(gpus) % per_model:
        raise InputError(f"{len(gpus)} GPUs do not make groups of {per_model}. Change --gpus or --gpus-per-model.")
    return Choice([_device(gpus[at : at + per_model]) for at in range(0, len(gpus), per_model)], True, tuple(notes))
