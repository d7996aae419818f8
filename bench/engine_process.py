"""Runs a tool in a process of its own, as a user would, and reads its time and memory."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Literal, Self

import psutil
import torch
import transformers

from bench.engine_peers import Answer, Evalq, LmEval, Tool
from evalq.tasks.requests import Request, Score
from evalq.workers.engine.loading.load import load

Name = Literal["evalq", "lm-eval"]


@dataclass(frozen=True)
class Run:
    seconds: float
    answers: dict[int, Answer]
    others: float
    """The share of the machine's CPU time that went to other processes meanwhile."""
    sharing: float = 1.0
    """Tokens in the prompts over the tokens that evalq computed, outputs included."""


def _others_seconds() -> float:
    machine = psutil.cpu_times()
    return sum(machine) - machine.idle - getattr(machine, "iowait", 0.0) - time.process_time()


_tool: Tool
_clock = time.perf_counter


def _load(name: Name, folder: str, cpu_seconds: bool) -> None:
    global _tool, _clock
    if cpu_seconds:
        torch.set_num_threads(1)
        _clock = time.process_time
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if name == "evalq":
        _tool = Evalq(load(folder, folder, dtype="float32", device="cpu"))
    else:
        _tool = LmEval(folder, dtype="float32", device="cpu")
    _tool.answer([Score(("Warm",), " up" * 64)], 1)


def _run(requests: Sequence[Request], batch_size: int) -> Run:
    start, others = _clock(), _others_seconds()
    answers = _tool.answer(requests, batch_size)
    seconds = _clock() - start
    return Run(
        seconds,
        answers,
        max(0.0, _others_seconds() - others) / seconds / (psutil.cpu_count() or 1),
        getattr(_tool, "sharing", 1.0),
    )


def peak_mib() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


class Process:
    """Holds one tool with its model loaded, so that neither tool's heap or threads affect the other."""

    def __init__(self, name: Name, folder: str, cpu_seconds: bool = False) -> None:
        """With `cpu_seconds` it has one thread and is timed by that, which other load hardly changes."""
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        self._pool.submit(_load, name, folder, cpu_seconds).result()

    def run(self, requests: Sequence[Request], batch_size: int = 1) -> Run:
        return self._pool.submit(_run, requests, batch_size).result()

    def peak_mib(self) -> int:
        """The most resident memory since the process began, loading included. Linux only."""
        return self._pool.submit(peak_mib).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
