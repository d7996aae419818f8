"""Counts the operations and host waits of a decoding step, with torch's profiler: `python -m bench.decoding_step`."""

import argparse
from collections import Counter

import torch

from bench.engine_peers import print_header, print_row
from bench.gpu_work import network, numbers
from evalq.workers.engine.loading.load import engine_for
from evalq.workers.engine.paths.base import Budget, ForwardPath
from evalq.workers.engine.paths.packed import Packed
from evalq.workers.engine.tokenizing.rows import TokenRow

_WAITS = ("aten::_local_scalar_dense", "aten::nonzero", "cudaStreamSynchronize")


@torch.inference_mode()
def _count(path: ForwardPath, budget: Budget) -> tuple[int, int, int]:
    """Operations that Python issues, waits, and launches of a graph, in the eighth step of 32 few-shot sequences."""
    path.reset(budget)
    rows = [TokenRow(at, (2,) * 512 + (at + 3,) * 16, (), 256) for at in range(32)]
    pending, batch = path.order(rows, budget), []
    while pending and (taken := path.take(pending)):
        list(path.prefill(taken))
        pending, batch = pending[len(taken) :], [*batch, *taken]
    for _ in range(7):
        path.step([2] * len(batch))
    with torch.profiler.profile() as profile:
        path.step([2] * len(batch))
    events = profile.events() or []
    names = Counter(event.name for event in events)
    issued = sum(event.name.startswith(("aten::", "mkldnn::")) and not event.cpu_parent for event in events)
    return issued, sum(names[name] for name in _WAITS), names["cudaGraphLaunch"]


def print_table(model: torch.nn.Module, path: ForwardPath, budget: Budget) -> None:
    print_header("a decoding step on the", "operations", "host waits", "graphs")
    for one in (Packed(model, budget, 2048), path):
        print_row(one, *_count(one, budget))


if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m bench.decoding_step", description=__doc__).parse_args()
    narrow = network("narrow", "cpu", torch.bfloat16)
    engine = engine_for(narrow, numbers(narrow.config.vocab_size))
    print_table(narrow, engine.path, engine.budget)
