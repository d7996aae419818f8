"""The GPU targets that the engine is held to by itself, and the profile of a run that misses one."""

import time
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch.profiler import DeviceType

from bench import gpu_work
from bench.engine_peers import print_header, print_row
from bench.engine_rate import memory_rate, needed_operations
from evalq.tasks.requests import Request
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.engine import Engine
from evalq.workers.engine.loading.load import engine_for
from evalq.workers.engine.paths.base import token_bytes

PROMPT_TOKENS = 100
_PROFILED_PASSES = 16


class _EnoughError(Exception):
    """Ends a run early."""


def steps_of(engine: Engine, requests: Sequence[Request], most: int | None = None) -> list[tuple[int, int]]:
    """The sequences and the blocks in use at each of the first `most` decoding steps."""
    steps: list[tuple[int, int]] = []
    step = engine.path.step

    def counted(tokens: Sequence[int]) -> torch.Tensor:
        logits = step(tokens)
        steps.append((len(tokens), len(engine.path.blocks.owners) if hasattr(engine.path, "blocks") else 0))
        if len(steps) == most:
            raise _EnoughError
        return logits

    engine.path.step = counted
    with suppress(_EnoughError):
        engine.answer(requests, window=engine.length)
    del engine.path.step
    return steps


def seconds_of(engine: Engine, requests: Sequence[Request]) -> float:
    engine.tokenizer.encode.cache_clear()
    start = time.perf_counter()
    engine.answer(requests, window=engine.length)
    return time.perf_counter() - start


def profile_of(engine: Engine, title: str, requests: Sequence[Request], skip: int = 0) -> str:
    """The operations that take longest on the device and on the host, in a few passes after the first `skip`."""
    profile, passes = torch.profiler.profile(acc_events=True), 0

    def count(_: float = 0) -> None:
        nonlocal passes
        if passes == skip:
            profile.start()
        if (passes := passes + 1) > skip + _PROFILED_PASSES:
            raise _EnoughError

    engine.on_progress = count
    count()
    with suppress(_EnoughError):
        engine.answer(requests, window=engine.length)
    profile.stop()
    engine.on_progress = lambda share: None
    sides = ["device", "cpu"] if torch.cuda.is_available() else ["cpu"]
    tables = (profile.key_averages().table(sort_by=f"self_{side}_time_total", row_limit=12) for side in sides)
    return f"\n#### Profile: {title}\n\n```\n{''.join(tables)}```"


def _kernel_seconds(engine: Engine, requests: Sequence[Request]) -> float:
    with torch.profiler.profile(acc_events=True) as profile:
        engine.answer(requests, window=engine.length)
    return sum(event.device_time for event in profile.events() or [] if event.device_type == DeviceType.CUDA) / 1e6


def print_table(shape: str, device: str, dtype: torch.dtype, rate: float, tokens: int, vllm: float | None) -> None:
    """`rate` is that of matrix products. `vllm` is vLLM's time for the outputs of `tokens` tokens, if it is there."""
    model = gpu_work.network(shape, device, dtype)
    vocabulary, bandwidth = model.config.vocab_size, memory_rate(device)
    weights = sum(weight.nbytes for weight in model.parameters()) - model.get_input_embeddings().weight.nbytes
    engine = engine_for(model, gpu_work.numbers(vocabulary))
    engine.steering = Steering(frozenset())  # every output runs to its limit
    profiles: dict[str, str] = {}

    def row(title: str, found: float, target: float, text: str, work: Sequence[Request], skip: int = 0) -> None:
        print_row(title, text.format(found), text.format(target), "met" if found >= target else "missed")
        if found < target:
            profiles[title] = profile_of(engine, title, work, skip)

    print(f"\n### {shape}, on the {engine.path}\n\n{engine.budget}; memory is read at {bandwidth / 1e9:,.0f} GB/s")
    print_header("work", "measured", "target", "")
    reasoning = gpu_work.samples(30, 8, 200, 32768, vocabulary)
    row("sequences at the first step, limit 32,768", steps_of(engine, reasoning, 1)[0][0], 240, "{:.0f}", reasoning)
    for name in ("lambada", "hellaswag-shared") if shape in gpu_work.SHAPES else ():
        work = gpu_work.WORK[name]
        requests = work.requests(256, vocabulary)
        seconds = min(seconds_of(engine, requests) for _ in range(2))
        operations = needed_operations(model.config, engine.rows(requests, engine.length, keep_start=True))
        row(f"{work.title}: share of the matrix-multiply rate", operations / seconds / rate, 0.6, "{:.0%}", requests)
        if device == "cuda":
            row(f"{work.title}: GPU busy", _kernel_seconds(engine, requests) / seconds, 0.85, "{:.0%}", requests)
    sampled = gpu_work.samples(16, 8, PROMPT_TOKENS, tokens, vocabulary)
    seconds, title = seconds_of(engine, sampled), f"128 sampled outputs of {tokens:,} tokens"
    print_row(f"{title}: tokens a second", f"{128 * tokens / seconds:,.0f}", "", "")
    if shape in gpu_work.SHAPES:
        cache = token_bytes(model.config, dtype) * (16 * PROMPT_TOKENS + 128 * tokens / 2)
        floor = tokens * (weights + cache) / bandwidth
        row(f"{title}: share of the memory floor", floor / seconds, 0.6, "{:.0%}", sampled, tokens // 2)
    else:
        profiles[title] = profile_of(engine, title, sampled, tokens // 2)
    if vllm:
        row(f"{title}: against vLLM", vllm / seconds, 0.8, "{:.2f}×", sampled, tokens // 2)
    print(*profiles.values(), sep="\n")
