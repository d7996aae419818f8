"""A job and its key."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal

from evalq.results.records.scores import Run
from evalq.scheduler.models.refs import DEFAULT_BACKEND, ModelRef
from evalq.tasks.benchmark import Frozen
from evalq.tasks.packing import digest, set_fields

VERSION = 1
"""Raise it when a frozen shard would give another result. A worker runs only jobs of its own version."""

DEFAULT_QUEUE = "default"

Lane = Literal["device", "cpu", "scorer"]
"""What a worker does side by side: run a model on its device, run one that needs no device, and score responses."""


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"  # never stored: a queued job is running while a shard of it is leased
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in (State.QUEUED, State.RUNNING)


@dataclass(frozen=True)
class JobSpec:
    """All that decides a result, and never a name, a path or a device."""

    version: int
    model: str
    """Its fingerprint."""
    dtype: str
    data: str
    """The hash of the frozen benchmark, which covers every option that changes a prompt."""
    protocol: str
    k: int
    seed: int
    limit: int | None = None
    trust_remote_code: bool = False
    backend: str = DEFAULT_BACKEND
    options: str = ""
    corrected: bool | int = False
    """How many results that may be wrong are stored under the keys that this job would otherwise have."""

    @cached_property
    def key(self) -> str:
        return digest(set_fields(self))

    @property
    def ref(self) -> ModelRef:
        return ModelRef(self.model, self.dtype, self.trust_remote_code, self.backend, self.options)


@dataclass(frozen=True)
class Job:
    spec: JobSpec
    frozen: Frozen
    run: Run
    first_questions: Sequence[str]
    """Of each shard. It names the shard whatever the limit and the scorer are."""
    needs_gpu: bool = True

    @cached_property
    def responses_keys(self) -> list[str]:
        model = digest(set_fields(self.spec.ref))
        return [digest([self.spec.version, model, question])[:32] for question in self.first_questions]
