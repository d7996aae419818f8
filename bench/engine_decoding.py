"""Shows that memory and time follow the tokens that exist: `python -m bench.engine_decoding`.

Times are CPU seconds of one thread.
"""

import argparse
import random
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import torch

from bench import gpu_work
from bench.engine import SMOLLM, folder_of, hybrid
from bench.engine_peers import print_header, print_row
from bench.engine_process import peak_mib
from bench.gpu_targets import steps_of
from evalq.tasks.requests import Generate, Request, Response
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.engine import Engine
from evalq.workers.engine.loading.load import engine_for, load
from evalq.workers.engine.paths.base import Budget
from evalq.workers.engine.paths.branched import Branched

_FREE_BYTES = 64 * 10**9  # what an 8B model leaves of an 80 GB card
_SCALE = 64


def _tiny(budget: Budget | None = None) -> Engine:
    """A model that never ends its output."""
    engine = engine_for(gpu_work.network("tiny", "cpu", torch.float32), gpu_work.numbers(500), budget=budget)
    engine.steering = Steering(frozenset())
    return engine


def _timed(engine: Engine, requests: Sequence[Request]) -> tuple[float, list[Response]]:
    start = time.process_time()
    responses = engine.answer(requests, window=engine.length)
    return time.process_time() - start, responses


def limits() -> None:
    """A tiny model with the budget, in tokens, of an 8B model on an 80 GB card."""
    budget = Budget.of_gpu(gpu_work.config("8b"), torch.bfloat16, _FREE_BYTES)
    print(f"\n{budget}")
    print_header("output limit", "sequences at the first step")
    for limit in (1024, 2048, 8192, 32768):
        print_row(limit, steps_of(_tiny(budget), gpu_work.samples(30, 8, 200, limit, 500), most=1)[0][0])
    engine = _tiny(replace(budget, paged=budget.paged // _SCALE, block=budget.block // _SCALE))
    steps = steps_of(engine, gpu_work.samples(30, 8, 200 // _SCALE, 32768 // _SCALE, 500))
    written = 240 * 32768 // _SCALE
    print(
        f"\nAt 1/{_SCALE} of every size, with all outputs running to the highest limit: at most "
        f"{max(blocks for _, blocks in steps):,} of {engine.path.blocks.capacity:,} blocks in use, and "
        f"{engine.path.computed / written:.2f} tokens computed for each one written."
    )


def short() -> None:
    folder, rng = folder_of(SMOLLM), random.Random(0)
    engine = load(folder, folder, dtype="float32", device="cpu")
    shots = "".join(f"Q: What is {n} plus {n + 3}?\nA: The sum is {2 * n + 3}.\n\n" for n in range(5))
    prompts = [f"{shots}Q: What is {rng.randrange(99)} plus {rng.randrange(99)}?\nA:" for _ in range(64)]
    turns = [[_timed(engine, [Generate((p,), ("\n",), limit) for p in prompts]) for limit in (120, 6000)] for _ in "ab"]
    (low, first), (high, second) = (min(runs, key=lambda run: run[0]) for runs in zip(*turns, strict=True))
    print_header("64 short answers, limit 120", "limit 6,000", "ratio", "target", "same answers")
    print_row(f"{low:.2f} s", f"{high:.2f} s", f"{high / low:.2f}×", "1.1×", first == second)


def refill() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        engine = load(hybrid(scratch), scratch, dtype="float32", device="cpu")
        engine.budget = replace(engine.budget, logits=8)
        requests = [Generate((f"Question {at + 10}:",), (), 4 if at % 8 else 64) for at in range(32)]
        ours, found = _timed(engine, requests)
        engine.path = Branched(engine.path._model, engine.budget, engine.length, pad=True)
        theirs, expected = _timed(engine, requests)
    print_header("a hybrid, 32 unequal outputs, 8 at once: batch by batch", "refilled", "ratio", "same answers")
    print_row(f"{theirs:.1f} s", f"{ours:.1f} s", f"{theirs / ours:.1f}×", found == expected)


def _prefill_mib(tokens: int) -> int:
    engine = _tiny()
    before = peak_mib()
    engine.answer([Generate((" 2" * tokens,), (), 2)], window=engine.length)
    return peak_mib() - before


def long() -> None:
    print_header("tokens in the prompt", "peak memory beyond the model's")
    for tokens in (1 << 15, 1 << 16, 1 << 17):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print_row(tokens, f"{pool.submit(_prefill_mib, tokens).result()} MiB")


def main() -> None:
    tables = {table.__name__: table for table in (long, limits, short, refill)}
    parser = argparse.ArgumentParser(prog="python -m bench.engine_decoding", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    torch.set_num_threads(1)
    for name in parser.parse_args().tables:
        tables[name]()


if __name__ == "__main__":
    main()
