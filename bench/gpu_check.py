"""Runs the GPU tests and the GPU benchmark within ten minutes, and writes their table: `make gpu-check`.

Where vLLM is installed, its test follows. With `--model`, so does a whole `submit`.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

from evalq.workers.gpus import driver

ROOT = Path(__file__).parent.parent
_SECONDS, _TEST_SECONDS, _VLLM_SECONDS, _SUBMIT_SECONDS = 570, 240, 600, 1800
_ROOM_FOR_8B = 30 << 30


def _run(arguments: list[str], device: str, seconds: float, *, offline: bool = True) -> tuple[bool, str]:
    """Whether Python succeeded within `seconds`, and what it had printed."""
    environment = os.environ | {"GPU_CHECK_DEVICE": device, "PYTHONUNBUFFERED": "1"}
    environment |= {"HF_HUB_OFFLINE": "1"} if offline else {}
    try:
        done = subprocess.run(
            [sys.executable, *arguments], cwd=ROOT, env=environment, stdout=subprocess.PIPE, timeout=seconds
        )
        passed, output = done.returncode == 0, done.stdout.decode()
    except subprocess.TimeoutExpired as late:
        passed, output = False, f"{(late.stdout or b'').decode()}\nStopped after {seconds:.0f} seconds."
    print(output, flush=True)
    return passed, output.strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_check", description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries the script")
    parser.add_argument("--model", help="for a whole `submit --suite pretrain`, which needs all of evalq installed")
    parser.add_argument("--output", type=Path, default=ROOT / "docs/gpu-check.md")
    options, start = parser.parse_args(), time.monotonic()
    if options.device == "cpu":
        work = ["--shapes", "tiny", "mixture", "hybrid", "--tokens", "32", "--instances", "8", "--dtype", "float32"]
    elif torch.cuda.is_available():
        large = torch.cuda.get_device_properties(0).total_memory > _ROOM_FOR_8B
        work = ["--shapes", "8b" if large else "1b", "mixture", "hybrid", "--instances", "64"]
    else:
        parser.exit(2, f"error: {driver.why_unusable(torch.__version__, torch.version.cuda, 'it sees none')}\n")

    pytest = ["-m", "pytest", "-q", "-c", os.devnull, "--rootdir", ".", "--noconftest", "-p", "no:cacheprovider"]
    tested, tests = _run([*pytest, "tests/workers/engine/test_gpu.py"], options.device, _TEST_SECONDS)
    bench = ["-m", "bench.gpu", "--device", options.device, *work]
    timed, table = _run(bench, options.device, _SECONDS - (time.monotonic() - start))
    served, vllm = _run([*pytest, "tests/workers/backends/served/test_real_vllm.py"], options.device, _VLLM_SECONDS)
    submitted, whole = True, "A whole `submit` was not timed. `make gpu-check MODEL=...` does that."
    if options.model:
        submit = ["-m", "bench.gpu_submit", "--device", options.device, "--model", options.model]
        submit += ["--limit", "4"] if options.device == "cpu" else []
        submitted, whole = _run(submit, options.device, _SUBMIT_SECONDS, offline=False)
    vllm = vllm.rpartition("\n")[2]
    summary = tests.rpartition("\n")[2]
    options.output.write_text(
        f"# On a GPU\n\n`make gpu-check` writes this page. The GPU tests: {summary}\n\n"
        f"The test of `--backend vllm`: {vllm}\n\n"
        f"    python {' '.join(bench)}\n\n{table}\n\n### A whole command\n\n{whole}\n"
    )
    print(f"The table is in {options.output}.")
    sys.exit(0 if tested and timed and served and submitted else 1)


if __name__ == "__main__":
    main()
