"""A model that costs nothing, for measuring and testing the scheduler. It takes the place of the
`transformers` back end, through `EVALQ_BACKENDS`.

Its answers depend only on the request and on `skill`. Its config.json can make it too large or slow, crash, hang or
diverge.
"""

import json
import os
import signal
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from evalq.errors import DivergedError, ModelError, TooLargeError
from evalq.tasks.prompting.outputs import read_output
from evalq.tasks.requests import Conversation, Generate, Request, Response, Score, Scored
from evalq.workers.backends.checkpoint import TransformersBackend

ENVIRONMENT = {
    "EVALQ_BACKENDS": "transformers=tests.support.costless:CostlessBackend",
    "PYTHONPATH": str(Path(__file__).parents[2]),
}


def checkpoint(folder: Path, **behaviour: Any) -> Path:
    """`skill` is the share it gets right, and `says` its wrong answer, or `replies` one for each cue in a prompt.

    `crash_on` and `hang_on` are texts.

    A shard takes `seconds`, and goes on while the file `wait_while` exists. Calls are appended to the file `journal`.
    """
    import numpy as np
    from safetensors.numpy import save_file

    folder.mkdir(parents=True, exist_ok=True)
    config = json.dumps({"model_type": "costless"} | behaviour, default=str)
    (folder / "config.json").write_text(config)
    (folder / "tokenizer.json").write_text("{}")
    save_file({"weights": np.frombuffer(config.encode(), dtype=np.uint8)}, folder / "model.safetensors")
    return folder


def chat_checkpoint(folder: Path, **behaviour: Any) -> Path:
    """One whose files say that it is a chat model."""
    template = "{% for turn in messages %}{{ turn.content }}<end>{% endfor %}{{ tools }}"
    (checkpoint(folder, **behaviour) / "tokenizer_config.json").write_text(
        json.dumps({"chat_template": template, "eos_token": "<end>"})
    )
    return folder


def lambada(data: Path, rows: int) -> Path:
    """A data folder with made-up passages in the place of LAMBADA's. 256 of them make a shard."""
    (data / "lambada").mkdir(parents=True, exist_ok=True)
    for split, count in (("test", rows), ("demos", 128)):
        lines = (json.dumps({"text": f"Passage {at} of the {split} ends in word{at}"}) + "\n" for at in range(count))
        (data / "lambada" / f"{split}.jsonl").write_text("".join(lines))
    return data


class Costless:
    length = 1 << 20

    def __init__(self, config: dict[str, Any]) -> None:
        if config.get("too_large"):
            raise TooLargeError("The model does not fit in memory.")
        self._config = config
        self.asked = 0
        self.path = SimpleNamespace(name="costless", computed=0)
        self.on_progress: Callable[[float], None] = lambda share: None
        self._note("load")

    def _note(self, line: str) -> None:
        if journal := self._config.get("journal"):
            with Path(journal).open("a") as file:
                file.write(f"{line} {os.getppid()}\n")

    def count(self, context: tuple[str, ...]) -> int:
        return sum(map(len, context)) // 4

    def is_token(self, text: str) -> bool:
        return False

    def chat(self, turns: Sequence[str], **options: Any) -> str:
        conversation = Conversation(tuple(turns), **options)
        return "\n".join([*conversation.tools, *(message.content for message in conversation.transcript)])

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        config, text = self._config, repr(requests)
        self._note(f"start {zlib.crc32(text.encode())}")
        if config.get("diverged"):
            raise DivergedError
        if error := config.get("refuses"):
            raise ModelError(error)
        if config.get("crash_on", "\0") in text:
            os.kill(os.getpid(), signal.SIGKILL)
        if config.get("hang_on", "\0") in text:
            time.sleep(3600)
        started, seconds, gate = time.monotonic(), config.get("seconds", 0), config.get("wait_while")
        while (spent := time.monotonic() - started) < seconds or (gate and Path(gate).exists()):
            self.on_progress(min(spent / (seconds or 1), 0.9))
            time.sleep(0.05)
        self.asked += len(requests)
        self.path.computed += len(requests)
        return [self._respond(request) for request in requests]

    def _respond(self, request: Request) -> Response:
        difficulty, skill = zlib.crc32(repr(request).encode()) / 2**32, self._config.get("skill", 0.5)
        if isinstance(request, Generate):
            replies = (text for cue, text in self._config.get("replies", {}).items() if cue in request.context[-1])
            return read_output(
                request, next(replies, self._config.get("says", "nothing")) + "".join(request.stops[:1]), "eos"
            )
        right = difficulty < skill
        predicted = request.continuation if right and isinstance(request, Score) else self._config.get("says", " no")
        return Scored(-(0.1 + difficulty) / (0.1 + skill), 1, right, right, predicted)


def load(model: str, tokenizer: str, **_: Any) -> Costless:
    return Costless(json.loads(Path(model, "config.json").read_text()))


class CostlessBackend(TransformersBackend):
    def loader(self, setup):
        return load

    def claim_device(self, device):
        return device
