"""The options of a submit, checked and sorted into what is asked and how models are run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from evalq.errors import InputError
from evalq.options import fields_of
from evalq.options.evaluation import Dtype
from evalq.options.flags import listed, listed_ks
from evalq.scheduler.models.refs import DEFAULT_BACKEND
from evalq.scheduler.queue import plan
from evalq.scheduler.queue.jobs import DEFAULT_QUEUE
from evalq.tasks.conditions import Conditions
from evalq.workers.backends import CHECKPOINT_BACKENDS

MAX_NUMBER = 10**9


def check_queue(queue: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", queue):
        raise InputError(f'"{queue}" is no name for a queue. Use up to 64 letters, digits, dots and dashes.')


@dataclass(frozen=True)
class Handling:
    """How models are run and labelled, as opposed to what they are asked."""

    dtype: str | None = None
    tokenizer: str | None = None
    trust_remote_code: bool = False
    gpus: str | None = None
    series: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    rerun: bool = False
    allow_code_execution: bool = False
    backend: str = DEFAULT_BACKEND
    base_url: str | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None and self.dtype not in get_args(Dtype):
            raise InputError(f'There is no dtype "{self.dtype}". Choose one of {", ".join(get_args(Dtype))}.')
        if self.backend not in CHECKPOINT_BACKENDS:
            raise InputError(
                f"--backend is {' or '.join(CHECKPOINT_BACKENDS)}. For a server, give --model openai:NAME."
            )
        check_queue(self.queue)
        if abs(self.priority) > MAX_NUMBER:
            raise InputError(f"--priority lies within ±{MAX_NUMBER:,}. A higher one runs first.")
        for name in self.tags:
            if not re.fullmatch(r"(?!mlflow\.|evalq\.)\w[\w .-]{0,200}", name):
                raise InputError(
                    f'"{name}" cannot name a tag. Use letters, digits, spaces, dots and dashes, and do not start with '
                    "mlflow. or evalq."
                )


def selection_of(options: Mapping[str, Any]) -> plan.Selection:
    suites, tasks = (listed(options.get(name, ())) for name in ("suite", "task"))
    conditions = fields_of(Conditions, options)
    return plan.Selection(suites, tasks, listed_ks(options.get("k")), conditions, options.get("encoding"))
