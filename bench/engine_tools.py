"""evalq's engine and lm-eval behind one interface, each in a process of its own as a user would run it."""

import logging
import os
import re
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Self

import psutil

from bench.engine_work import WINDOW
from evalq.tasks.requests import Generate, Generated, Request, Score, ScoreText

Answer = float | str
"""A log-probability, or generated text."""


@dataclass(frozen=True)
class Run:
    seconds: float
    answers: dict[int, Answer]
    """By the request's place."""
    others: float
    """The share of the machine's CPU time that went to other processes meanwhile."""


class Evalq:
    def __init__(self, folder: str) -> None:
        from evalq.workers.engine.load import load

        self.engine = load(folder, folder, dtype="float32", device="cpu")

    def answer(self, requests: Sequence[Request], batch_size: int) -> dict[int, Answer]:
        self.engine.tokenizer.encode.cache_clear()  # a repeated run pays for its tokenizing again
        responses = self.engine.answer(requests, window=WINDOW)
        return {at: found.text if isinstance(found, Generated) else found.logprob for at, found in enumerate(responses)}


class LmEval:
    def __init__(self, folder: str) -> None:
        from lm_eval.models.huggingface import HFLM

        logging.getLogger("lm_eval").setLevel(logging.ERROR)
        self._lm = HFLM(folder, dtype="float32", device="cpu")
        self._lm._max_length = min(WINDOW, self._lm.max_length)

    def answer(self, requests: Sequence[Request], batch_size: int) -> dict[int, Answer]:
        """Where a benchmark generates, lm-eval does not score the gold answer as well, so it is spared that."""
        from lm_eval.api.instance import Instance

        self._lm.batch_size_per_gpu = batch_size
        kind = type(requests[0])
        method = {Generate: "generate_until", Score: "loglikelihood", ScoreText: "loglikelihood_rolling"}[kind]
        asked = {at: Instance(method, {}, _arguments(one), at) for at, one in enumerate(requests) if type(one) is kind}
        found = getattr(self._lm, method)(list(asked.values()), disable_tqdm=True)
        return {at: answer[0] if kind is Score else answer for at, answer in zip(asked, found, strict=True)}


def _arguments(request: Request) -> tuple[Any, ...]:
    if isinstance(request, ScoreText):
        return (request.text,)
    if isinstance(request, Score):
        return request.context[0], request.continuation
    return request.context[0], {"until": list(request.stops), "max_gen_toks": request.max_tokens, "do_sample": False}


def _others_seconds() -> float:
    machine = psutil.cpu_times()
    return sum(machine) - machine.idle - getattr(machine, "iowait", 0.0) - time.process_time()


def timed(tool: Evalq | LmEval, requests: Sequence[Request], batch_size: int) -> Run:
    start, others = time.perf_counter(), _others_seconds()
    answers = tool.answer(requests, batch_size)
    seconds = time.perf_counter() - start
    return Run(seconds, answers, max(0.0, _others_seconds() - others) / seconds / (psutil.cpu_count() or 1))


def agreement(ours: Run, theirs: Run, tolerance: float = 1e-3) -> int:
    """How many answers agree: text exactly, log-probabilities within `tolerance` or a millionth of a long text's."""

    def same(one: Answer, other: Answer) -> bool:
        if isinstance(one, str) or isinstance(other, str):
            return one == other
        return abs(one - other) <= max(tolerance, 1e-6 * abs(other))

    return sum(same(ours.answers[at], answer) for at, answer in theirs.answers.items())


_tool: Evalq | LmEval


def _load(kind: type[Evalq | LmEval], folder: str) -> None:
    os.environ["TQDM_DISABLE"] = "1"
    import transformers

    global _tool
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    _tool = kind(folder)
    _tool.answer([Score(("Warm",), " up" * 64)], 1)


def _run(requests: Sequence[Request], batch_size: int) -> Run:
    return timed(_tool, requests, batch_size)


def _peak() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


class Process:
    """Holds one tool with its model loaded, so that neither tool's heap or threads affect the other."""

    def __init__(self, kind: type[Evalq | LmEval], folder: str) -> None:
        self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        self._pool.submit(_load, kind, folder).result()

    def run(self, requests: Sequence[Request], batch_size: int = 1) -> Run:
        return self._pool.submit(_run, requests, batch_size).result()

    def peak_mib(self) -> int:
        """The most resident memory since the process began, loading included. Linux only."""
        return self._pool.submit(_peak).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()
