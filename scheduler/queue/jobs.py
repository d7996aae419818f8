"""A job and its key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal

from evalq.results.records.scores import Run
from evalq.scheduler.models.refs import DEFAULT_BACKEND, ModelRef
from evalq.tasks.benchmark import Frozen
from evalq.tasks.packing import digest, set_fields

VERSION = 1
"""Raise it when a frozen shard would give another result. A worker runs only jobs of its own version."""

DEFAULT_QUEUE = "default"
_SLICE_TOKENS, _SLICE_OUTPUTS = 1 << 19, 16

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


def judge_of(definition: dict[str, Any]) -> ModelRef | None:
    return ModelRef(**definition["judge_model"]) if "judge_model" in definition else None


def judgments_scope(judge: ModelRef) -> str:
    return digest(["judge", set_fields(judge)])[:32]


@dataclass(frozen=True)
class Job:
    spec: JobSpec
    frozen: Frozen
    run: Run
    first_questions: Sequence[str]
    """Of each shard. It names the shard whatever the limit and the scorer are."""
    needs_gpu: bool = True
    judge_needs_gpu: bool = True

    @cached_property
    def responses_keys(self) -> list[str]:
        model = digest(set_fields(self.spec.ref))
        return [digest([self.spec.version, model, question])[:32] for question in self.first_questions]

    def slices(self, instances: int) -> int:
        """Into how many slices the work on this many instances of a shard is cut, for as many workers to take.

        It goes by the most tokens that their outputs can have. No key, request or score depends on it.
        """
        per_slice = max(_SLICE_TOKENS // self.output_limit, _SLICE_OUTPUTS)
        return max(math.ceil(instances * self.samples / per_slice), 1)

    @property
    def output_limit(self) -> int:
        definition = self.frozen.definition
        return int(definition.get("decoding", {}).get("max_tokens") or definition.get("max_tokens", 256))

    @property
    def samples(self) -> int:
        return int(self.frozen.definition.get("decoding", {}).get("samples", 1))

    @property
    def routes(self) -> dict[str, dict[str, Any]]:
        """What its model, and its judge if it has one, need of a worker, as columns of a shard."""
        models = {"model": (self.spec.ref, self.needs_gpu)}
        if judge := judge_of(self.frozen.definition):
            models["judge"] = judge, self.judge_needs_gpu
        return {
            role: {"model_key": ref.key, "needs_gpu": needs_gpu, "remote_code": ref.trust_remote_code}
            for role, (ref, needs_gpu) in models.items()
        }
