"""What does the bridge cost? Few-shot MMLU through lm-eval against evalq's own under `harness`, on the same rows.

    python -m bench.lm_eval_cost DATA [--model distilbert/distilgpt2] [--subjects 14] [--rounds 3]

It gives the engine's time, and the processor time of freezing one task, which is all that differs in a submit.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from evalq.tasks.data.sources import Sources
from evalq.tasks.evaluation import ask
from evalq.tasks.harness import index
from evalq.tasks.packing import unpack
from evalq.tasks.selection import benchmark_named
from evalq.workers.engine.loading.load import engine_for
from tests.support.data_files import write_rows
from tests.support.scripted import freeze


def _write(data: Path, folder: Path, count: int) -> list[str]:
    """The first subjects as a data folder for evalq, and as lm-eval's own tasks on local files."""
    splits = {
        name: [*map(json.loads, (data / "mmlu" / f"{name}.jsonl").read_text().splitlines())]
        for name in ("test", "demos")
    }
    subjects = sorted({row["subject"] for row in splits["test"]})[:count]
    for name, rows in splits.items():
        write_rows(folder / "mmlu" / f"{name}.jsonl", [row for row in rows if row["subject"] in subjects])
    for subject in subjects:
        files = {
            theirs: str(
                write_rows(folder / f"{subject}.{ours}.jsonl", [r for r in splits[ours] if r["subject"] == subject])
            )
            for theirs, ours in (("test", "test"), ("dev", "demos"))
        }
        task = {"include": index.built_in()[f"mmlu_{subject}"].file, "task": subject, "tag": [], "dataset_name": None}
        task |= {"dataset_path": "json", "dataset_kwargs": {"data_files": files}}
        (folder / f"{subject}.yaml").write_text(json.dumps(task))
    group = {"group": "subjects", "task": subjects, "aggregate_metric_list": [{"metric": "acc"}]}
    (folder / "subjects.yaml").write_text(json.dumps(group))
    return subjects


def _processor_seconds(task: str, data: Path) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, environment = used(), os.environ | {"EVALQ_DATA": str(data), "EVALQ_HOME": str(data / "home")}
    subprocess.run(
        [sys.executable, "-m", "evalq", "tasks", task, "--k", "5"], env=environment, check=True, capture_output=True
    )
    return used() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--subjects", type=int, default=14)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    engine = engine_for(
        AutoModelForCausalLM.from_pretrained(options.model), AutoTokenizer.from_pretrained(options.model)
    )
    with tempfile.TemporaryDirectory() as name:
        os.environ["HF_DATASETS_CACHE"] = name
        subject = _write(options.data, folder := Path(name), options.subjects)[0]
        tasks = {"own": "mmlu", "bridge": f"{folder}:subjects"}
        jobs = {
            way: freeze(benchmark_named(task), Sources(folder, folder), 5, "harness") for way, task in tasks.items()
        }
        seconds: dict[str, list[float]] = {way: [] for way in jobs}
        for way, job in [*jobs.items()] * options.rounds:
            shards, start = [unpack(shard.blob.data) for shard in job.shards], time.process_time()
            for shard in shards:
                ask(job.definition, shard, range(len(shard["items"])), engine)
            seconds[way].append(time.process_time() - start)
        own, bridge = (min(seconds[way]) for way in tasks)
        print(f"engine: own {own:.1f} s, bridge {bridge:.1f} s, ratio {bridge / own:.2f}")
        one = f"mmlu/{subject}", f"{folder}:{subject}"
        own, bridge = (min(_processor_seconds(task, folder) for _ in range(options.rounds)) for task in one)
        print(f"freezing one task: own {own:.1f} s, bridge {bridge:.1f} s, {bridge - own:.1f} s more")


if __name__ == "__main__":
    main()
