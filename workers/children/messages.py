"""What a worker and its child processes tell each other, over a socket that only the two of them have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from evalq.results.records.exchanges import Batch
from evalq.results.records.scores import Cost
from evalq.scheduler.models.locations import Location
from evalq.scheduler.models.refs import ModelRef
from evalq.tasks.judging.grading import Question


@dataclass(frozen=True)
class LoadModel:
    ref: ModelRef
    locations: list[Location]
    api_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ReadAhead:
    """It is answered with `Progress` alone, so a `LoadModel` can follow at any time."""

    ref: ModelRef
    locations: list[Location]


@dataclass(frozen=True)
class AskModel:
    definition: dict[str, Any]
    blob: bytes
    positions: Sequence[int]
    known: Mapping[str, bytes] = field(default_factory=dict)
    """The outputs that are stored already, by their request's key."""
    slice: tuple[int, int] | None = None
    """Its number, and how many there are. It then gives only its share of the outputs, and no responses."""
    beside: bool = False
    """It is worked on beside the earlier ones, for which the model has `Room`."""


@dataclass(frozen=True)
class AskJudge:
    questions: Sequence[Question]
    beside: bool = False


@dataclass(frozen=True)
class Output:
    """One that has just finished, and the work since the last."""

    key: str
    data: bytes
    cost: Cost
    environment: dict[str, str]


@dataclass(frozen=True)
class Room:
    """All of a shard's sequences have started, and the model could take more."""


@dataclass(frozen=True)
class RunScorer:
    definition: dict[str, Any]
    blob: bytes
    batches: list[Batch]
    judgments: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Progress:
    share: float = 0
    instance: str | None = None
    """The one that a scorer is starting on."""


@dataclass(frozen=True)
class Failure:
    kind: Literal["permanent", "unusable", "crash", "missing", "unsuitable", "keyless", "later", "interrupted"]
    """`permanent`: another try would end the same way. `unusable`: so would the model's other jobs. `missing`: no
    location has the model's files. `unsuitable`: another worker may be able to load it. `keyless`: a worker with
    the server's key can. `later`: wait `seconds`. `interrupted`: nothing is wrong with the shard."""
    cause: str
    seconds: float = 0
