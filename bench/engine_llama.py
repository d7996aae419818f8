"""Times GSM8K beside llama-server with the same float32 weights, at several of its settings.

Each has one thread, and the times are CPU seconds: `python -m bench.engine_llama`.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import requests as http

from bench.engine import SMOLLM, folder_of
from bench.engine_peers import WINDOW, Answer, agreement, print_header, print_row
from bench.engine_process import Process, Run
from bench.engine_work import WORK, shards
from evalq.tasks.requests import Generate, Request
from tests.support import gguf_file, servers

_CACHES = {"float32": "-ctk f32 -ctv f32 --flash-attn off", "float16": "--flash-attn on"}


def _is_up(port: int) -> bool:
    with suppress(http.ConnectionError):
        return http.get(f"http://127.0.0.1:{port}/health").ok
    return False


def _run(model: Path, slots: int, cache: str, requests: Sequence[Request]) -> Run:
    """On a new server, so that its cache holds nothing of an earlier run."""
    port = servers.free_port()
    options = {"-m": model, "--port": port, "-np": slots, "-c": slots * WINDOW, "-t": 1}
    command = ["llama-server", *_CACHES[cache].split(), *(str(word) for pair in options.items() for word in pair)]

    def written(request: Generate) -> Answer:
        body = {"prompt": request.context[0], "n_predict": request.max_tokens, "stop": request.stops}
        reply = http.post(f"http://127.0.0.1:{port}/completion", json=body | {"temperature": 0, "cache_prompt": True})
        return str(reply.json()["content"])

    asked = {at: request for at, request in enumerate(requests) if isinstance(request, Generate)}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            servers.until(lambda: _is_up(port))
            process = psutil.Process(server.pid)
            start = sum(process.cpu_times()[:2])
            with ThreadPoolExecutor(slots) as pool:
                answers = dict(zip(asked, pool.map(written, asked.values()), strict=True))
            return Run(sum(process.cpu_times()[:2]) - start, answers, 0.0)
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.engine_llama", description=__doc__)
    parser.add_argument("--slots", nargs="+", type=int, default=[4, 8, 16])
    parser.add_argument("--instances", type=int, default=16)
    parser.add_argument("--caches", nargs="+", choices=_CACHES, default=list(_CACHES))
    parser.add_argument("--data", type=Path, default=os.environ.get("EVALQ_DATA"), help="default: EVALQ_DATA")
    options, work = parser.parse_args(), WORK["gsm8k"]
    if not shutil.which("llama-server"):
        parser.exit(0, "llama-server is not on the path, so its table is left out.\n")
    folder = folder_of(SMOLLM)
    requests = [one for one in shards(work, folder, options.data, options.instances)[0] if isinstance(one, Generate)]
    with Process("evalq", folder, cpu_seconds=True) as evalq:
        ours = evalq.run(requests)
    print_header("its slots", "its cache", "llama-server", "evalq", "ratio", "agree")
    with tempfile.TemporaryDirectory() as scratch:
        model = gguf_file.convert(folder, Path(scratch, "model.gguf"))
        for cache in options.caches:
            for slots in options.slots:
                theirs = _run(model, slots, cache, requests)
                times = f"{theirs.seconds:.1f} s", f"{ours.seconds:.1f} s", f"{theirs.seconds / ours.seconds:.2f}×"
                print_row(slots, cache, *times, f"{agreement(ours.answers, theirs.answers)}/{len(theirs.answers)}")


if __name__ == "__main__":
    main()
