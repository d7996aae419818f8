"""Times the engine beside lm-eval on the same prompts: `python -m bench.engine`. The manual has the method."""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from itertools import cycle
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download

from bench.engine_peers import WINDOW, agreement, print_header, print_row
from bench.engine_process import Name, Process, Run
from bench.engine_rate import matmul_rate, needed_operations
from bench.engine_work import WORK, Work, shards
from evalq.errors import EvalqError
from evalq.tasks.requests import Generate, Request
from evalq.workers.engine.loading import files
from evalq.workers.engine.loading.estimate import estimator

SMOLLM, HYBRID = "HuggingFaceTB/SmolLM2-135M", "hybrid"
MODELS = ("openai-community/gpt2", SMOLLM, HYBRID)
_ONLY_FOR = {"gsm8k": SMOLLM, "mmlu": SMOLLM, "hybrid": HYBRID}  # gpt2's context is too short for the first two
_REPEAT_UNDER = 20  # seconds: a longer run of lm-eval is made once


def folder_of(model: str) -> str:
    if Path(model).is_dir():
        return model
    return snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"], ignore_patterns=["*/*"])


def hybrid(folder: str) -> str:
    """A random model of 91M weights with Qwen3.5's layers: three of gated delta nets to each of attention."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder_of(SMOLLM))
    config = transformers.AutoConfig.for_model(
        "qwen3_5_text", vocab_size=len(tokenizer), hidden_size=576, intermediate_size=2048, num_hidden_layers=12,
        num_attention_heads=4, num_key_value_heads=1, head_dim=256, linear_num_key_heads=6, linear_num_value_heads=6,
        tie_word_embeddings=True,
    )  # fmt: skip
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _works(model: str, names: Sequence[str]) -> list[Work]:
    """A model of one's own gets every row but the hybrid's."""
    if model not in MODELS:
        return [WORK[name] for name in names if name != "hybrid"]
    return [WORK[name] for name in names if _ONLY_FOR.get(name) == model or (name not in _ONLY_FOR and model != HYBRID)]


def _best_batch_size(lm_eval: Process, work: Work, requests: Sequence[Request]) -> tuple[int, list[Run]]:
    """With its run, if the trial was of all the requests."""
    per_instance = 2 if isinstance(requests[0], Generate) else 1  # the gold answer's request is evalq's alone
    trial = requests[: work.trial and work.trial * per_instance]
    runs = {size: lm_eval.run(trial, size) for size in work.batch_sizes}
    tried = ", ".join(f"{size}: {run.seconds:.1f} s" for size, run in runs.items())
    print(f"lm-eval's batch sizes for {work.title}: {tried}", file=sys.stderr)
    best = min(runs, key=lambda size: runs[size].seconds)
    return best, [runs[best]] if len(trial) == len(requests) else []


def _sampled(lm_eval: Process, work: Work, requests: Sequence[Request], batch_size: int) -> Run:
    """lm-eval shares nothing between contexts, so its time on a sample of them grows with their length."""
    if work.every == 1:
        return lm_eval.run(requests, batch_size)
    contexts = [getattr(request, "context", ()) for request in requests]
    chosen = set(list(dict.fromkeys(contexts))[:: work.every])
    places = [at for at, context in enumerate(contexts) if context in chosen]
    run = lm_eval.run([requests[at] for at in places], batch_size)
    scale = sum(len(context[0]) for context in contexts) / sum(len(contexts[at][0]) for at in places)
    return replace(run, seconds=run.seconds * scale, answers={places[at]: found for at, found in run.answers.items()})


def _turns(
    evalq: Process, lm_eval: Process, work: Work, requests: Sequence[Request], options: argparse.Namespace
) -> tuple[Run, Run, int]:
    """The quickest run of each tool, and lm-eval's batch size."""
    ours = [evalq.run(requests)]
    size, theirs = (
        (given, []) if (given := options.batch_sizes.get(work)) else _best_batch_size(lm_eval, work, requests)
    )
    for turn in range(1, options.rounds + 1):
        if len(theirs) < turn and not (theirs and theirs[0].seconds > _REPEAT_UNDER):
            theirs.append(_sampled(lm_eval, work, requests, size))
        if len(ours) < options.rounds:
            ours.append(evalq.run(requests))
    return min(ours, key=lambda run: run.seconds), min(theirs, key=lambda run: run.seconds), size


def _speed(folder: str, works: Sequence[Work], options: argparse.Namespace) -> bool:
    """Prints the table, and says whether every answer agreed."""
    print_header(
        "work", "instances", "lm-eval", "its batch", "evalq", "ratio", "target", "agree", "other load", "tokens shared"
    )
    agreed, peak, achieved = True, 0.0, {}
    clock = options.cpu_seconds
    with Process("evalq", folder, clock) as evalq, Process("lm-eval", folder, clock) as lm_eval:
        for work in works:
            instances = max(1, round(work.instances * options.scale))
            requests = [request for shard in shards(work, folder, options.data, instances) for request in shard]
            ours, theirs, size = _turns(evalq, lm_eval, work, requests, options)
            options.batch_sizes[work] = size  # for the memory table
            same, ratio = agreement(ours.answers, theirs.answers), theirs.seconds / ours.seconds
            agreed &= same == len(theirs.answers)
            timings = f"{theirs.seconds:.1f} s", size, f"{ours.seconds:.2f} s", f"{ratio:.2f}×"
            target = f"{work.target}×, {'met' if ratio >= work.target else 'missed'}"
            load = f"{theirs.others:.0%}, {ours.others:.0%}"
            print_row(
                work.title, instances, *timings, target, f"{same}/{len(theirs.answers)}", load, f"{ours.sharing:.1f}×"
            )
            if not isinstance(requests[0], Generate) and work is not WORK["hybrid"]:
                rows = estimator(folder, folder).rows(requests, WINDOW, keep_start=True)
                achieved[work.title] = needed_operations(files.config(folder, False), rows) / ours.seconds
                peak = max(peak, matmul_rate())
    if achieved:
        print_header("scoring", "GFLOP/s", f"share of the matrix-multiply rate, {peak / 1e9:.0f} GFLOP/s")
        for title, rate in achieved.items():
            print_row(title, f"{rate / 1e9:.0f}", f"{rate / peak:.0%}")
    return agreed


def _memory(folder: str, works: Sequence[Work], options: argparse.Namespace) -> None:
    print_header("work", "instances", "lm-eval", "its batch", "evalq", "evalq at 10× the instances")

    def peak(tool: Name, work: Work, instances: int, batch_size: int = 1) -> str:
        with Process(tool, folder) as process:
            for requests in shards(work, folder, options.data, instances):
                process.run(requests, batch_size)
            return f"{process.peak_mib():,} MiB"

    for work in works:
        count = max(1, round(work.instances * options.scale))
        if not (size := options.batch_sizes.get(work)):
            with Process("lm-eval", folder) as lm_eval:
                size, _ = _best_batch_size(lm_eval, work, shards(work, folder, options.data, count)[0])
        ours = peak("evalq", work, count), peak("evalq", work, 10 * count)
        print_row(work.title, count, peak("lm-eval", work, count, size), size, *ours)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.engine", description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help=f"hub ids, folders or {HYBRID}")
    parser.add_argument("--rows", nargs="*", choices=WORK, default=list(WORK), help="rows of the speed table")
    parser.add_argument("--memory", nargs="*", choices=WORK, default=["hellaswag", "nq"], help="rows to weigh")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each row's instances")
    parser.add_argument("--rounds", type=int, default=2, help="turns that each tool takes")
    parser.add_argument("--batch-size", type=int, nargs="+", default=[], help="lm-eval's for each row, not searched")
    parser.add_argument("--data", type=Path, default=os.environ.get("EVALQ_DATA"), help="default: EVALQ_DATA")
    parser.add_argument("--cpu-seconds", action="store_true", help="time one thread's CPU, for a shared machine")
    options = parser.parse_args()
    given = dict(zip((WORK[name] for name in options.rows), cycle(options.batch_size), strict=False))
    if options.cpu_seconds:
        torch.set_num_threads(1)

    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "lm_eval"))
    print(f"{versions}; float32 on {torch.get_num_threads()} CPU threads")
    agreed = True
    try:
        for model in options.models:
            print(f"\n### {model}")
            options.batch_sizes = dict(given)
            with tempfile.TemporaryDirectory() as scratch:
                folder = hybrid(scratch) if model == HYBRID else folder_of(model)
                if works := _works(model, options.rows):
                    agreed &= _speed(folder, works, options)
                if works := _works(model, options.memory):
                    _memory(folder, works, options)
    except EvalqError as error:
        parser.exit(2, f"error: {error}\n")
    if not agreed:
        print(
            "error: some answers differ between the tools, so those timings are not of the same work", file=sys.stderr
        )
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
