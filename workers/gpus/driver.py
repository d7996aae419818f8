"""What NVIDIA's driver says about a machine's GPUs, asked through NVML and without torch."""

import ctypes
import os
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import pynvml

from evalq import processes

_OLDEST_DRIVERS = {"12": 525, "13": 580}
"""By CUDA's major version."""
_OLDER_BUILDS = "https://download.pytorch.org/whl/cu126"


@dataclass(frozen=True)
class Card:
    index: int
    """Its number in nvidia-smi, which goes by its place on the bus."""
    uuid: str
    name: str
    used_bytes: int
    load_percent: int
    mig_uuids: tuple[str, ...]


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def _if_supported(query: Callable[..., Any], *arguments: object) -> Any:
    """A query's result, or None on a card that does not offer it."""
    with suppress(pynvml.NVMLError):
        return query(*arguments)
    return None


def _card(index: int) -> Card:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)  # less the driver's reserve
    load = _if_supported(pynvml.nvmlDeviceGetUtilizationRates, handle)
    places = range(_if_supported(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    instances = (_if_supported(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, place) for place in places)
    return Card(
        index,
        pynvml.nvmlDeviceGetUUID(handle),
        pynvml.nvmlDeviceGetName(handle),
        memory.used if memory else 0,
        load.gpu if load else 0,
        tuple(pynvml.nvmlDeviceGetUUID(instance) for instance in instances if instance is not None),
    )


def cards() -> list[Card]:
    """The cards that answer, in CUDA's order. There are none without a working driver."""
    found: list[Card] = []
    with suppress(pynvml.NVMLError), _nvml():
        found = [card for index in range(pynvml.nvmlDeviceGetCount()) if (card := _if_supported(_card, index))]
    if len({card.name for card in found}) > 1:  # CUDA puts the fastest first, and cards of one kind in NVML's order
        ranks = {name: rank for rank, name in enumerate(cuda_order())}
        found.sort(key=lambda card: ranks.get(card.uuid, len(ranks)))
    return found


def problem() -> str | None:
    """Why an installed driver does not work. None if it does, or if there is none."""
    try:
        with _nvml():
            return None
    except pynvml.NVMLError as error:
        return None if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND else str(error)


def cuda_order() -> list[str]:
    """The UUIDs of all GPUs as CUDA numbers them. A child process asks, so that CUDA never starts in this one."""
    try:
        return processes.call(_cuda_uuids)
    except (OSError, BrokenExecutor):
        return []


def _cuda_uuids() -> list[str]:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    library, count, uuids = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), []
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    if library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return []
    for number in range(count.value):
        if library.cuDeviceGet(ctypes.byref(device), number) or library.cuDeviceGetUuid(raw, device):
            return []
        uuids.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return uuids


def why_unusable(build: str, cuda: str | None, cause: str) -> str:
    """The error for a GPU that torch's `build`, which is made for version `cuda`, cannot use."""
    driver = "unknown"
    with suppress(pynvml.NVMLError), _nvml():
        driver = pynvml.nvmlSystemGetDriverVersion()
    major = int(first) if (first := driver.partition(".")[0]).isdigit() else 0
    needed = _OLDEST_DRIVERS.get((cuda or "").partition(".")[0], 0)
    install = f"pip install --force-reinstall torch=={build.partition('+')[0]}"
    if major < _OLDEST_DRIVERS["13"]:
        install += f" --index-url {_OLDER_BUILDS}"
    if major < _OLDEST_DRIVERS["12"]:
        advice = f"Install driver {_OLDEST_DRIVERS['13']} or later, and a build of torch for CUDA 13"
    elif cuda is None:
        advice = f"This build has no CUDA: run `{install}`"
    elif major < needed:
        advice = f"This build, for CUDA {cuda}, needs driver {needed} or later: update it, or run `{install}`"
    else:
        advice = f"Install a build that knows this card ({_OLDER_BUILDS} has one for older cards), or check the driver"
    return f"torch {build} cannot use the GPU under driver {driver} ({cause}). {advice}."
