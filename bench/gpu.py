"""Times the engine on a GPU beside plain transformers, and beside lm-eval if it is installed: `python -m bench.gpu`."""

import argparse
import gc
import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

import torch
import transformers

from bench import decoding_step, gpu_targets, gpu_vllm
from bench.engine_peers import Answer, Evalq, LmEval, Tool, agreement, print_header, print_row
from bench.engine_rate import matmul_rate
from bench.gpu_baseline import Baseline
from bench.gpu_work import OTHERS, SHAPES, WORK, network, numbers
from evalq.tasks.requests import Request
from evalq.workers.engine.hardware import gpu, memory
from evalq.workers.engine.loading.load import engine_for

_BATCH_SIZES = (8, 16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Run:
    seconds: float
    batch_size: int
    answers: dict[int, Answer]


def _timed(tool: Tool, requests: Sequence[Request], batch_size: int = 1) -> Run:
    start = time.perf_counter()
    answers = tool.answer(requests, batch_size)  # they are Python values, so the GPU has finished
    return Run(time.perf_counter() - start, batch_size, answers)


def _at_best_batch_size(tool: Tool, requests: Sequence[Request]) -> Run:
    """Larger batches are tried until one is no quicker or does not fit."""
    best = _timed(tool, requests[: _BATCH_SIZES[0]], _BATCH_SIZES[0])  # warms up
    for size in _BATCH_SIZES:
        try:
            run = _timed(tool, requests, size)
        except RuntimeError as error:
            if size == _BATCH_SIZES[0] or not memory.ran_out(error):
                raise
            break
        if size != _BATCH_SIZES[0] and run.seconds >= best.seconds:
            break
        best = run
    return best


def _table(shape: str, options: argparse.Namespace) -> None:
    model = network(shape, options.device, getattr(torch, options.dtype))
    tokenizer = numbers(model.config.vocab_size)
    asked = {WORK[name]: WORK[name].requests(options.instances, model.config.vocab_size) for name in options.rows}
    peers: dict[str, Tool] = {"transformers": Baseline(model, tokenizer)}
    if find_spec("lm_eval"):
        peers["lm-eval"] = LmEval(model, tokenizer=tokenizer)
    # The peers go first, since the engine takes the model over.
    theirs = {(work, name): _at_best_batch_size(peer, asked[work]) for work in asked for name, peer in peers.items()}
    torch.cuda.empty_cache()
    engine = engine_for(model, tokenizer)

    print(f"\n### {shape}, beside other tools")
    missed = {}
    print_header("work", "evalq", "beside", "its time", "its batch", "ratio", "target", "agree")
    for work, requests in asked.items():
        ours = min((_timed(Evalq(engine), requests) for _ in range(2)), key=lambda run: run.seconds)
        for name in peers:
            run = theirs[work, name]
            ratio = run.seconds / ours.seconds
            target = f"{work.target}×, {'met' if ratio >= work.target else 'missed'}"
            agree = f"{agreement(ours.answers, run.answers, relative=0.01)}/{len(run.answers)}"
            timing = f"{run.seconds:.2f} s", run.batch_size, f"{ratio:.2f}×"
            print_row(work.title, f"{ours.seconds:.2f} s", name, *timing, target, agree)
            missed |= {work.title: requests} if ratio < work.target else {}
    decoding_step.print_table(model, engine.path, engine.budget)
    for title, requests in missed.items():
        print(gpu_targets.profile_of(engine, title, requests))


def _free_device() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=[*SHAPES, *OTHERS], default=["8b", *OTHERS])
    parser.add_argument("--tokens", type=int, default=1000, help="in each sampled output")
    parser.add_argument("--rows", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--instances", type=int, default=256, help="for each row; 256 is one shard")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--dtype", choices=("bfloat16", "float32"), default="bfloat16")
    options = parser.parse_args()
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.exit(2, "error: there is no CUDA GPU. To try the script, add --device cpu --shapes tiny.\n")

    transformers.logging.set_verbosity_error()
    rate = matmul_rate(options.device, getattr(torch, options.dtype), 8192 if options.device == "cuda" else 1024)
    print(f"torch {torch.__version__}, transformers {transformers.__version__}; {options.dtype}.")
    print(f"{gpu.name_of(options.device)} multiplies matrices at {rate / 1e12:.2f} TFLOP/s")
    for shape in options.shapes:
        tokens = options.tokens if shape in SHAPES else options.tokens // 4
        vllm = gpu_vllm.seconds(shape, options.dtype, tokens) if shape in SHAPES else None
        gpu_targets.print_table(shape, options.device, getattr(torch, options.dtype), rate, tokens, vllm)
        _free_device()
    for shape in filter(SHAPES.__contains__, options.shapes):  # last, since the other tools take longest
        _table(shape, options)
        _free_device()


if __name__ == "__main__":
    main()
