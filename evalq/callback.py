"""Evaluates a `transformers.Trainer`'s checkpoints as they are saved."""

import json
import logging
import os
import secrets
import threading
from pathlib import Path
from typing import Any, Unpack

from transformers import TrainerCallback

from evalq import processes
from evalq.errors import describe
from evalq.options import checked
from evalq.options.evaluation import SubmitOptions
from evalq.scheduler.models import checkpoints, weights
from evalq.scheduler.models.inspection import HOLDS
from evalq.settings import rotate

_log = logging.getLogger(__name__)


def _hold(checkpoint: Path) -> Path | None:
    """None where hard links cannot be made. The checkpoint itself is then used."""
    held = checkpoint.parent / HOLDS / f"{checkpoint.name}@{secrets.token_hex(4)}"
    try:
        checkpoints.hold(checkpoint, set(weights.may_be_loaded([file.name for file in checkpoint.iterdir()])), held)
    except OSError:
        return None
    return held


class EvalqCallback(TrainerCallback):  # type: ignore[misc]
    """Takes the keyword arguments of `evalq.submit`. Its log is `evalq.log` in the Trainer's output folder.

    Without a cluster the work runs on the CPU, or on `gpus`, which then counts all of the machine's GPUs.
    """

    def __init__(self, **options: Unpack[SubmitOptions]) -> None:
        # A misspelt option fails now, and not at the first save.
        self._options = {"gpus": "none", **checked(SubmitOptions, options)}
        self._started: list[processes.Process] = []

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            try:
                self._hand_off(Path(args.output_dir).absolute() / f"checkpoint-{state.global_step}")
            except Exception as error:  # whatever it is, training goes on
                _log.warning("evalq could not submit step %d: %s", state.global_step, describe(error))

    def wait(self) -> bool:
        """Wait for every checkpoint so far. Gives whether all of their jobs are done."""
        return not any([process.wait() for process in self._started])  # noqa: C419

    def _hand_off(self, checkpoint: Path) -> None:
        held, environment = _hold(checkpoint), dict(os.environ)
        if self._options["gpus"] != "none":
            environment.pop("CUDA_VISIBLE_DEVICES", None)
        order = json.dumps({"checkpoint": checkpoint, "held": held, "options": self._options}, default=str)
        rotate(checkpoint.parent / "evalq.log")
        with (checkpoint.parent / "evalq.log").open("ab") as log:
            process = processes.start(
                "evalq.nightly.handoff",
                order,
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()
        self._started.append(process)
