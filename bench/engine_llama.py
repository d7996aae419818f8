"""Times GSM8K beside llama-server with the same float32 weights, at several settings: `python -m bench.engine_llama`.

Use a build for the processor at hand. One without its vector instructions, as conda-forge's is, proves nothing.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import requests as http
import torch

from bench.engine import SMOLLM, folder_of
from bench.engine_peers import WINDOW, Answer, agreement, print_header, print_row
from bench.engine_process import Process
from bench.engine_work import WORK, shards
from evalq.tasks.requests import Generate
from tests.support import gguf_file, servers

_SETTINGS = {
    "flash-f16": "--flash-attn on",
    "plain-f16": "--flash-attn off",
    "plain-f32": "--flash-attn off -ctk f32 -ctv f32",
}
"""Its attention, and the type of its KV cache."""


def _is_up(port: int) -> bool:
    with suppress(http.ConnectionError):
        return http.get(f"http://127.0.0.1:{port}/health").ok
    return False


def _ask(port: int, slots: int, requests: Sequence[Generate]) -> list[Answer]:
    """The common start is computed once, and copied into every slot. Left alone, each slot would compute it."""

    def post(path: str, **body: object) -> Any:
        reply = http.post(f"http://127.0.0.1:{port}/{path}", json=body)
        reply.raise_for_status()
        return reply.json()

    def answer(request: Generate) -> Answer:
        options = {"n_predict": request.max_tokens, "stop": request.stops, "temperature": 0}
        return str(post("completion", prompt=request.context[0], **options)["content"])

    post("completion", prompt=requests[0].context[0], n_predict=1, id_slot=0)
    post("slots/0?action=save", filename="start")
    for slot in range(1, slots):
        post(f"slots/{slot}?action=restore", filename="start")
    with ThreadPoolExecutor(slots) as pool:
        return list(pool.map(answer, requests))


def _run(model: Path, slots: int, setting: str, requests: Sequence[Generate]) -> tuple[float, dict[int, Answer]]:
    """Returns its seconds and its answers. The server is new, so its cache holds nothing of an earlier run."""
    port = servers.free_port()
    options = {"-m": model, "--port": port, "-np": slots, "-c": slots * WINDOW, "-t": torch.get_num_threads()}
    command = ["llama-server", "--cache-ram", "0", "--slot-save-path", str(model.parent), *_SETTINGS[setting].split()]
    command += [str(word) for pair in options.items() for word in pair]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            servers.until(lambda: _is_up(port))
            start = time.perf_counter()
            answers = _ask(port, slots, requests)
            return time.perf_counter() - start, dict(enumerate(answers))
        finally:
            server.terminate()


def main() -> None:
    work = WORK["gsm8k"]
    parser = argparse.ArgumentParser(prog="python -m bench.engine_llama", description=__doc__)
    parser.add_argument("--slots", nargs="+", type=int, default=[4, 8, 16])
    parser.add_argument("--settings", nargs="+", choices=_SETTINGS, default=list(_SETTINGS))
    parser.add_argument("--instances", type=int, default=work.instances)
    parser.add_argument("--data", type=Path, default=os.environ.get("EVALQ_DATA"), help="default: EVALQ_DATA")
    options = parser.parse_args()
    if not shutil.which("llama-server"):
        parser.exit(0, "llama-server is not on the path, so its table is left out.\n")
    folder = folder_of(SMOLLM)
    requests = [one for one in shards(work, folder, options.data, options.instances)[0] if isinstance(one, Generate)]
    with Process("evalq", folder) as evalq:
        ours = min((evalq.run(requests) for _ in range(2)), key=lambda run: run.seconds)
    print_header("its slots", "its setting", "llama-server", "evalq", "ratio", "agree")
    with tempfile.TemporaryDirectory() as scratch:
        model = gguf_file.convert(folder, Path(scratch, "model.gguf"))
        for setting, slots in product(options.settings, options.slots):
            seconds, answers = _run(model, slots, setting, requests)
            times = f"{seconds:.1f} s", f"{ours.seconds:.1f} s", f"{seconds / ours.seconds:.2f}×"
            print_row(slots, setting, *times, f"{agreement(ours.answers, answers)}/{len(answers)}")


if __name__ == "__main__":
    main()
