"""A stand-in for NVIDIA's driver: four GPUs, of which the second is training and the last may be split."""

from types import SimpleNamespace

import pynvml

UUIDS = ("GPU-aa", "GPU-bb", "GPU-cc", "GPU-dd")
USED_MIB, LOADS = (300, 60_000, 3, None), (0, 98, 0, None)


def given(value, code=pynvml.NVML_ERROR_NOT_SUPPORTED):
    if value is None:
        raise pynvml.NVMLError(code)
    return value


def machine(patch, cards=("H100",) * 4, mig=(), version="570.86.15", error=None):
    """`patch` is `setattr`, or pytest's. A card's handle is its index, and a MIG instance's is its UUID."""
    functions = {
        "Init": lambda: error and given(None, error),
        "Shutdown": lambda: None,
        "SystemGetDriverVersion": lambda: version,
        "DeviceGetCount": lambda: len(cards),
        "DeviceGetHandleByIndex": lambda index: index,
        "DeviceGetUUID": lambda handle: handle if isinstance(handle, str) else UUIDS[handle],
        "DeviceGetName": lambda handle: cards[handle],
        "DeviceGetMemoryInfo": lambda handle, version: SimpleNamespace(used=given(USED_MIB[handle]) << 20),
        "DeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=given(LOADS[handle])),
        "DeviceGetMaxMigDeviceCount": lambda handle: given(len(mig) if handle == 3 else None),
        "DeviceGetMigDeviceHandleByIndex": lambda handle, place: given(mig[place], pynvml.NVML_ERROR_NOT_FOUND),
    }
    for name, function in functions.items():
        assert hasattr(pynvml, f"nvml{name}")
        patch(pynvml, f"nvml{name}", function)
