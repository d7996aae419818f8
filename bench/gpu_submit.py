"""How busy one GPU is in a whole `evalq submit --suite pretrain`, from the model's loading to the command's exit.

It needs all of evalq, the suite's data and a real model: `python -m bench.gpu_submit --model MODEL`. With
`--device cpu` the load is the processor's, which only tries the script.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import psutil

from bench.engine_peers import print_header, print_row
from evalq.workers.gpus import devices, driver
from tests.support.user import User

TARGET = 0.85
_POLL_SECONDS = 0.1
_LOADED = "The model takes the"  # in the worker's log


def _gpu_load() -> Callable[[], float]:
    """Reads the share of the time in which a kernel runs on the first visible GPU, as nvidia-smi does."""
    uuid = devices.visible_gpus()[0].uuid
    return lambda: next(card.load_percent for card in driver.cards() if card.uuid == uuid) / 100


def _measure(arguments: list[str], load: Callable[[], float]) -> tuple[float, list[float], list[dict[str, Any]]]:
    """Returns the seconds after loading, the samples of the load in that time, and the jobs."""
    data = {"EVALQ_DATA": str(Path(given).absolute())} if (given := os.environ.get("EVALQ_DATA")) else {}
    with tempfile.TemporaryDirectory() as folder, User(Path(folder), data) as user:
        running = user.start("submit", *arguments, "--json")
        while running.poll() is None and not any(_LOADED in log.read_text() for log in user.home.glob("logs/*")):
            time.sleep(_POLL_SECONDS)
        start, samples = time.monotonic(), []
        while running.poll() is None:
            time.sleep(_POLL_SECONDS)
            samples.append(load())
        return time.monotonic() - start, samples, json.loads(user.finish(running)[0])["jobs"]


def _print_profile(seconds: float, samples: list[float], jobs: list[dict[str, Any]]) -> None:
    """Time outside the engine is the queue's and the publisher's. Within it, `bench.gpu` has the profile."""
    inside = sum(job["cost"]["seconds"] for job in jobs)
    tenths = " ".join(f"{part.mean():.0%}" for part in np.array_split(np.array(samples), 10))
    print(f"\nThe engine had work for {inside / seconds:.0%} of the time. The load in each tenth of it: {tenths}")
    print_header("job", "in the engine", "tokens computed a second")
    for job in sorted(jobs, key=lambda job: -job["cost"]["seconds"]):
        cost = job["cost"]
        rate = cost["computed_tokens"] / cost["seconds"]
        print_row(f"{job['benchmark']}, k = {job['k']}", f"{cost['seconds']:.1f} s", f"{rate:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_submit", description=__doc__)
    parser.add_argument("--model", required=True, help="a hub id or a folder")
    parser.add_argument("--limit", type=int, default=1024, help="instances of each benchmark")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    options = parser.parse_args()
    if options.device == "cuda" and not devices.visible_gpus():
        parser.exit(2, "error: there is no CUDA GPU. To try the script, add --device cpu.\n")
    gpus, load = ("0", _gpu_load()) if options.device == "cuda" else ("none", lambda: psutil.cpu_percent() / 100)
    model = str(Path(options.model).absolute()) if Path(options.model).exists() else options.model
    arguments = ["--model", model, "--suite", "pretrain", "--limit", str(options.limit), "--gpus", gpus]
    seconds, samples, jobs = _measure(arguments, load)
    busy = fmean(samples)
    print_header("work", "after loading", "busy", "target", "")
    verdict = "met" if busy >= TARGET else "missed"
    print_row(f"`pretrain` on {options.model}", f"{seconds:.0f} s", f"{busy:.0%}", f"{TARGET:.0%}", verdict)
    _print_profile(seconds, samples, jobs)


if __name__ == "__main__":
    main()
