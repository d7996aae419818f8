"""Counts the answers that change in bfloat16 between two layouts of shards: `python -m bench.engine_flips`."""

import argparse
import os
import tempfile
from pathlib import Path

from bench.engine import SMOLLM, folder_of
from bench.engine_peers import print_header, print_row
from evalq.tasks.data.sources import Sources
from evalq.tasks.selection import benchmark_named
from evalq.workers.engine.loading.load import load
from tests.support.scripted import freeze
from tests.workers.engine import layouts

_PIECES = 16


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.engine_flips", description=__doc__)
    parser.add_argument("--model", default=SMOLLM)
    parser.add_argument("--tasks", nargs="+", default=["lambada", "arc_easy"])
    parser.add_argument("--limit", type=int, default=256)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data", type=Path, default=os.environ.get("EVALQ_DATA"), help="default: EVALQ_DATA")
    options = parser.parse_args()
    folder = folder_of(options.model)
    engine = load(folder, folder, dtype="bfloat16", device=options.device)
    print_header(
        "task", "instances", "outputs that differ", "scores that flip", "metric", "drop", "verdicts, both ways"
    )
    for task in options.tasks:
        with tempfile.TemporaryDirectory() as cache:
            frozen = freeze(benchmark_named(task), Sources(Path(cache), options.data), limit=options.limit)
        whole, cut = (layouts.asked(frozen, engine, pieces) for pieces in (1, _PIECES))
        pairs = list(zip(whole.records, cut.records, strict=True))
        differ = sum(one.instance.output != other.instance.output for one, other in pairs)
        flips = sum(one.statistics["accuracy"] != other.statistics["accuracy"] for one, other in pairs)
        cell, back = layouts.verdict(whole, cut), layouts.verdict(cut, whole)
        drop = f"{cell.drop:.2f}{cell.unit}"
        print_row(task, len(pairs), differ, flips, cell.metric, drop, f"{cell.verdict}, {back.verdict}")


if __name__ == "__main__":
    main()
