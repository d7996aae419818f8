"""Does sharing demonstrations move the score? `fast` against a draw for each instance, both with greedy decoding.

    python -m bench.sharing [--model openai-community/gpt2] [--task webqs] [--k 4] [--rows 288] [--seeds 5]

Both see the same instances under each seed. Intervals are t intervals over the blocks that share a draw.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.stats
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoTokenizer

from evalq.tasks.benchmark import Frozen
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.packing import unpack
from evalq.tasks.protocols import PROTOCOLS
from evalq.tasks.records import Record
from evalq.tasks.requests import Model
from evalq.tasks.selection import benchmark_named
from evalq.workers.engine.loading.load import engine_for
from tests.support.scripted import evaluate

SHARED = PROTOCOLS["fast"]
WAYS = {"shared": SHARED, "per instance": replace(SHARED, text_block=1)}


def run(frozen: Frozen, model: Model) -> list[Record]:
    outcomes = [evaluate(frozen.definition, unpack(shard.blob.data), model) for shard in frozen.shards]
    return [record for outcome in outcomes for record in outcome.records]


def estimate(values: NDArray[np.float64]) -> str:
    blocks = values.reshape(-1, SHARED.text_block).mean(1)
    half = scipy.stats.t.ppf(0.975, len(blocks) - 1) * scipy.stats.sem(blocks)
    return f"{blocks.mean():.4f} ± {half:.4f}"


def main() -> None:
    PROTOCOLS.update(WAYS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--task", default="webqs")
    parser.add_argument("--k", type=int, default=4)
    parser.add_argument("--rows", type=int, default=288, help="a multiple of 32")
    parser.add_argument("--seeds", type=int, default=5)
    given = parser.parse_args()
    model = engine_for(AutoModelForCausalLM.from_pretrained(given.model), AutoTokenizer.from_pretrained(given.model))
    records: dict[str, list[Record]] = {way: [] for way in WAYS}
    seconds = dict.fromkeys(WAYS, 0.0)
    with tempfile.TemporaryDirectory() as cache:
        data = os.environ.get("EVALQ_DATA")
        sources = Sources(Path(cache), Path(data) if data else None)
        for seed in range(given.seeds):
            for way in WAYS:
                (frozen,) = benchmark_named(given.task).freeze(sources, [given.k], Conditions(way, seed, given.rows))
                start = time.process_time()
                records[way] += run(frozen, model)
                seconds[way] += time.process_time() - start

    print("| metric | shared | per instance | difference |\n| --- | ---: | ---: | ---: |")
    for metric in ("accuracy", "accuracy_normalized", "gold_logprob"):
        if metric in records["shared"][0].statistics:
            shared, own = (np.array([record.statistics[metric] for record in records[way]]) for way in WAYS)
            print(f"| `{metric}` | {estimate(shared)} | {estimate(own)} | {estimate(shared - own)} |")
    print(f"| processor seconds | {seconds['shared']:.0f} | {seconds['per instance']:.0f} | |")


if __name__ == "__main__":
    main()
