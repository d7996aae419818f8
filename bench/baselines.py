"""Processor seconds of each baseline on local tables, scaled to the whole `tabular` suite.

    EVALQ_DATA=FOLDER python -m bench.baselines [--k 32] [--limit 32]

With `--model FOLDER_OR_ID` it measures instead what `--rank-labels` adds to a language model's time.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from huggingface_hub import snapshot_download
from threadpoolctl import threadpool_limits

from evalq.tasks.benchmark import Frozen
from evalq.tasks.builtin.catalogue import SUITES
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.tables.definition import TEST_ROWS
from evalq.tasks.tables.typed import with_cells
from evalq.workers.backends.baseline.backend import Baseline
from evalq.workers.backends.baseline.estimators import LEARNERS
from tests.support.scripted import outcomes


def frozen_suite(k: int, conditions: Conditions) -> list[Frozen]:
    with tempfile.TemporaryDirectory() as cache:
        sources = Sources(Path(cache), Path(os.environ["EVALQ_DATA"]))
        return [work.benchmark.freeze(sources, [k], conditions)[0] for work in SUITES["tabular"]]


def measure(suite: list[Frozen], model: object) -> tuple[float, list[float]]:
    """Processor seconds, and each table's accuracy."""
    start = time.process_time()
    tables = [table for each in suite for table in outcomes(each, model)]
    return time.process_time() - start, [sum(r.statistics["accuracy"] for r in table.records) for table in tables]


def baselines(k: int, conditions: Conditions) -> None:
    suite = [with_cells(each) for each in frozen_suite(k, conditions)]
    whole = sum(work.benchmark.members for work in SUITES["tabular"]) * TEST_ROWS / conditions.limit
    print("| baseline | tables | accuracy | processor seconds | for the whole suite |")
    for name, learner in LEARNERS.items():
        learner.make()  # its imports are not timed
        seconds, scores = measure(suite, Baseline(learner))
        print(f"| {name} | {len(scores)} | {fmean(scores):.3f} | {seconds:.1f} | {seconds / len(scores) * whole:.0f} |")


def ranking(name: str, k: int, conditions: Conditions) -> None:
    from evalq.workers.engine.loading.load import load

    folder = name if Path(name).is_dir() else snapshot_download(name, allow_patterns=["*.json", "*.safetensors"])
    model = load(folder, folder, dtype="float32", device="cpu")
    for rank in (False, True):
        before = model.path.computed
        seconds, _ = measure(frozen_suite(k, replace(conditions, rank_labels=rank)), model)
        print(f"rank_labels={rank}: {seconds:.1f} processor seconds, {model.path.computed - before:,} tokens computed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--k", type=int, default=32)
    parser.add_argument("--limit", type=int, default=32, help="test rows of each table; 16 share a fit")
    parser.add_argument("--model")
    given = parser.parse_args()
    threadpool_limits(1)
    conditions = Conditions(limit=given.limit)
    return ranking(given.model, given.k, conditions) if given.model else baselines(given.k, conditions)


if __name__ == "__main__":
    main()
