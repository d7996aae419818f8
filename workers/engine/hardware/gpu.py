"""Whether torch can compute on a device. Run as a program with the device's kind, it exits with the reason if not."""

import sys

import torch

from evalq.errors import CannotLoadError, describe
from evalq.workers.engine.hardware import memory
from evalq.workers.gpus import driver


def check(kind: str) -> None:
    """Computes something on the device. `torch.cuda.is_available` would pass a card that the build has no code for."""
    try:
        (torch.ones(1, device=kind) + 1).item()
    except Exception as error:  # torch raises several kinds, AssertionError among them
        if memory.ran_out(error):
            return
        cause = describe(error).partition(". ")[0]
        reason = f"torch cannot use {kind} ({cause})."
        if kind == "cuda":
            reason = driver.why_unusable(torch.__version__, torch.version.cuda, cause)
        raise CannotLoadError(f"refuses its GPU: {reason} `--gpus none` uses the CPU.") from None


def name_of(kind: str) -> str:
    return torch.cuda.get_device_name() if kind == "cuda" else kind


if __name__ == "__main__":
    try:
        check(sys.argv[1])
    except CannotLoadError as refusal:
        sys.exit(f"The worker {refusal}")
