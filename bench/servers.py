"""evalq beside lm-eval's `local-completions`, on a server that answers in 200 ms and works on 64 requests at once.

The work is Natural Questions from EVALQ_DATA. "Busy" is the share of the server's slots in use from the first question
to the last answer. The last row has the server as the judge of as many answers.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.commands import write_tasks
from tests.support import costless
from tests.support.stand_in_server import Pace, Scripted
from tests.support.user import User

_SLOTS, _SECONDS = 64, 0.2


def _evalq(scratch: Path, limit: int, k: int, url: str) -> None:
    data = {"EVALQ_DATA": str(Path(os.environ["EVALQ_DATA"]).absolute())}
    with User(Path(tempfile.mkdtemp(dir=scratch)), data) as user:
        user.run("submit", "--model", "openai:m", "--base-url", url, "--task", "nq", "--k", k, "--limit", limit)


def _judged(scratch: Path, limit: int, url: str) -> None:
    with User(Path(tempfile.mkdtemp(dir=scratch)), costless.ENVIRONMENT) as user:
        (user.folder / "t.jsonl").write_text("".join(json.dumps({"q": f"Question {at}"}) + "\n" for at in range(limit)))
        (user.folder / "t.yaml").write_text("data: t.jsonl\nprompt: '{{ q }}'\njudge: {reference: Paris}\n")
        model = costless.checkpoint(user.folder / "model")
        user.run("submit", "--model", model, "--task", "t.yaml", "--judge", "openai:m", "--judge-base-url", url)


def _lm_eval(scratch: Path, limit: int, k: int, concurrency: int, url: str) -> None:
    model = f"model=m,base_url={url}/completions,num_concurrent={concurrency},tokenizer_backend=None"
    command = [sys.executable, "-m", "lm_eval", "--model", "local-completions"]
    command += ["--model_args", f"{model},tokenized_requests=False", "--include_path", str(scratch)]
    command += ["--tasks", "local_nq", "--num_fewshot", str(k), "--limit", str(limit)]
    if (ran := subprocess.run(command, capture_output=True, text=True, cwd=scratch)).returncode:
        raise RuntimeError(ran.stderr[-2000:])


def _measure(name: str, run: Callable[[str], None]) -> None:
    with Scripted(lambda prompt: "GRADE: correct" if "GRADE" in prompt else " Paris\n") as server:
        server.fault = pace = Pace(_SLOTS, _SECONDS)
        started = time.monotonic()
        run(server.url)
        whole = time.monotonic() - started
    starts = [start for start, body in pace.started if body.get("max_tokens", 0) > 1]  # without evalq's probes
    asking = max(starts) + _SECONDS - min(starts)
    busy = len(starts) * _SECONDS / _SLOTS / asking
    print(f"| {name} | {len(starts):,} | {asking:.1f} | {busy:.0%} | {whole:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=3584)
    parser.add_argument("--k", type=int, default=0)
    parser.add_argument("--concurrency", type=int, nargs="*", default=[64, 128, 256], help="lm-eval's")
    options = parser.parse_args()
    print("| client | questions | asking, s | busy | whole command, s |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder), options.limit, options.k
        write_tasks(Path(folder))
        _measure("evalq", partial(_evalq, *work))
        for each in options.concurrency:
            _measure(f"lm-eval, {each} at once", partial(_lm_eval, *work, each))
        _measure("evalq, judging", partial(_judged, Path(folder), options.limit))
