"""What a worker and its child processes tell each other, over a socket that only the two of them have."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from evalq.results.records.exchanges import Batch
from evalq.scheduler.models.locations import Location
from evalq.scheduler.models.refs import ModelRef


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


@dataclass(frozen=True)
class RunScorer:
    definition: dict[str, Any]
    blob: bytes
    batches: list[Batch]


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
