"""Keeps a CPU process's memory small and quick to reuse. Without Linux and glibc, the defaults stay."""

import ctypes
import math
import mmap
import os
import platform
from pathlib import Path

import torch

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4
_KERNELS = 16  # the layers of one pass need about ten


def ran_out(error: BaseException) -> bool:
    """Whether an error means that memory ran out, on any device. Only CUDA has a class for it."""
    text = str(error).lower()
    return isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text


def keep_few_kernels() -> None:
    """Shrinks oneDNN's kernel caches. It must be called before torch first uses oneDNN.

    oneDNN and torch each keep 1,024 compiled kernels, one for each number of tokens in a pass. That number hardly
    repeats, so they would only take a few hundred MiB.
    """
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, str(_KERNELS))


def reuse_freed() -> None:
    """From now on, and for the whole process, keep what is freed for the next forward pass.

    By default each large tensor is mapped afresh, and faulting its pages in takes longer than computing it.
    """
    if _LIBC:
        _LIBC.mallopt(_M_MMAP_MAX, 0)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        _LIBC.mallopt(_M_MXFAST, 0)  # small freed blocks would keep large ones from merging


def trim() -> None:
    """Give the heap's free pages back, so that its gaps do not add up over a long run."""
    if _LIBC:
        _LIBC.malloc_trim(0)


def reserve(like: torch.Tensor, *shape: int) -> torch.Tensor:
    """Zeros that, on a CPU, lie outside the heap and take memory only where they are written."""
    if not (_LIBC and like.is_cpu):
        return like.new_zeros(shape)
    pages = mmap.mmap(-1, math.prod(shape) * like.element_size(), mmap.MAP_PRIVATE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def mapped_files() -> list[range]:
    """The addresses at which files, such as a checkpoint, are mapped."""
    lines = Path("/proc/self/maps").read_bytes().splitlines() if _LIBC else []
    spans = (fields[0].split(b"-") for fields in map(bytes.split, lines) if fields[4] != b"0")
    return [range(int(start, 16), int(end, 16)) for start, end in spans]


def forget(tensor: torch.Tensor, files: list[range]) -> None:
    """Unload a weight that has been copied, if it is a view of one of `files`. It is not to be used again."""
    start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
    if _LIBC and tensor.is_contiguous() and any(start in span and end - 1 in span for span in files):
        start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
        _LIBC.madvise(ctypes.c_void_p(start), ctypes.c_size_t(max(0, end - start)), mmap.MADV_DONTNEED)
