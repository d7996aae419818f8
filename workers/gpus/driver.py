"""What NVIDIA's driver says of a machine's GPUs, asked without torch. Run as a program, it lists them as CUDA does."""

import ctypes
import os
import subprocess
import sys
import uuid

_OLDEST_DRIVERS = {"12": 525, "13": 580}
"""By CUDA's major version."""
_OLDER_BUILDS = "https://download.pytorch.org/whl/cu126"


def _lines(command: list[str], environment: dict[str, str] | None = None) -> list[str]:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True, env=environment)
    except (OSError, subprocess.SubprocessError):
        return []
    return done.stdout.splitlines()


def nvidia_smi(*arguments: str) -> list[str]:
    """Its lines, or none if it is absent or fails. It numbers GPUs by their place on the bus."""
    return _lines(["nvidia-smi", *arguments])


def cuda_order() -> list[str]:
    """The UUIDs of all GPUs as CUDA numbers them, which by default is the fastest first."""
    environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    return _lines([sys.executable, "-P", __file__], environment)


def why_unusable(build: str, cuda: str | None, cause: str) -> str:
    """The error for a GPU that torch's `build`, which is made for version `cuda`, cannot use."""
    driver = next(iter(nvidia_smi("--query-gpu=driver_version", "--format=csv,noheader")), "unknown").strip()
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


if __name__ == "__main__":
    library, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    if library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(1)
    for number in range(count.value):
        if library.cuDeviceGet(ctypes.byref(device), number) or library.cuDeviceGetUuid(raw, device):
            sys.exit(1)
        print(f"GPU-{uuid.UUID(bytes=raw.raw)}")
