"""Starts `vllm serve` for a checkpoint on a loopback port. It ends when the process that started it does."""

import json
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import requests

from evalq import processes
from evalq.errors import ModelError, TooLargeError, redact

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the values that --max-lora-rank takes
_UNSUPPORTED = ("trainable_token_indices", "layer_replication", "lora_bias")
"""Settings of an adapter that vLLM does not read."""
_SINCE_0_36 = ("alpha_pattern", "rank_pattern")
_ERROR = re.compile(r"\b(\w+(Error|Exception)|error): .*")
_NO_MEMORY = re.compile(r"out of memory|No available memory|Free memory on device", re.IGNORECASE)
_START_SECONDS = 3600


def _lora_arguments(adapter: str) -> list[str]:
    config = json.loads(Path(adapter, "adapter_config.json").read_text())
    if unsupported := next((name for name in _UNSUPPORTED if config.get(name)), None):
        raise ModelError(f"vLLM would ignore the adapter's {unsupported}. Merge it first, or leave out --backend.")
    rank = next(
        (rank for rank in _RANKS if rank >= max([config.get("r", 0), *(config.get("rank_pattern") or {}).values()])),
        _RANKS[-1],
    )
    module = json.dumps({"name": "adapter", "path": adapter})
    # Without its option, vLLM would skip these two layers.
    ends = ["--enable-lora-embedding-modules"] if re.search("embed|lm_head", str(config.get("target_modules"))) else []
    return ["--enable-lora", "--max-lora-rank", str(rank), *ends, "--lora-modules", module]


def check_adapter(adapter: str, version: str) -> None:
    config, release = json.loads(Path(adapter, "adapter_config.json").read_text()), re.findall(r"\d+", version)[:2]
    if (ignored := next(filter(config.get, _SINCE_0_36), None)) and tuple(map(int, release)) < (0, 36):
        raise ModelError(f"vLLM {version} would ignore the adapter's {ignored}. Install 0.36 or later, or merge it.")


def arguments_for(model: str, tokenizer: str, adapter: str | None, dtype: str, trust_remote_code: bool) -> list[str]:
    """`auto` takes as much of the context length as fits. A longer prompt is then refused, and never cut."""
    gpus = len(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))
    return [
        *(model, "--served-model-name", "model", "--tokenizer", tokenizer, "--dtype", dtype),
        *("--generation-config", "vllm", "--max-model-len", "auto", "--tensor-parallel-size", str(gpus)),
        *("--enable-scale-out", "--disable-uvicorn-access-log"),
        *(["--trust-remote-code"] if trust_remote_code else []),
        *(_lora_arguments(adapter) if adapter else []),
    ]


def program(command: str) -> str | None:
    """`command` is the setting EVALQ_VLLM: the program, and any options of the user's."""
    return shutil.which(shlex.split(command)[0])


class VllmProcess:
    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        found, options = str(program(command)), shlex.split(command)[1:]
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.root, self.key = f"http://127.0.0.1:{port}", secrets.token_hex(16)
        self.model = "adapter" if "--enable-lora" in arguments else "model"
        # vLLM compiles kernels with tools that lie beside it, such as ninja.
        path = os.pathsep.join([str(Path(found).parent), os.environ.get("PATH", "")])
        self._guard = processes.start_program(
            [found, "serve", *arguments, *options, "--host", "127.0.0.1", "--port", str(port)],
            env={"VLLM_NO_USAGE_STATS": "1", **os.environ, "PATH": path, "VLLM_API_KEY": self.key},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._errors: dict[str, None] = {}
        self._last_line = ""
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self) -> None:
        assert self._guard.stdout
        with self._guard.stdout as log:
            for line in (redact(raw.decode(errors="replace").rstrip()) for raw in log):
                print(line, file=sys.stderr)
                self._last_line = line or self._last_line
                if error := _ERROR.search(line):
                    self._errors[error[0][:400]] = None

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with requests.Session() as session:
            session.trust_env = False  # a proxy cannot reach this machine's loopback
            while self._guard.poll() is None and time.monotonic() < deadline:
                with suppress(requests.RequestException):
                    if session.get(f"{self.root}/health", timeout=5).ok:
                        self._errors.clear()
                        return
                time.sleep(0.2)
        cause = self.stop()
        kind = TooLargeError if _NO_MEMORY.search(cause) else ModelError
        raise kind(f"vLLM does not start ({cause}). The worker's log has all of its output.")

    def stop(self) -> str:
        """Gives its first errors: the later ones only say that an earlier one happened."""
        processes.stop(self._guard, 10)
        self._reader.join(5)
        return "; ".join(list(self._errors)[:2]) or f"it ended with code {self._guard.returncode}: {self._last_line}"
