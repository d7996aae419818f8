"""What every benchmark offers, and what it becomes once it is frozen for a job."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.packing import Blob, digest


@dataclass(frozen=True)
class Shard:
    """Rendered instances with their demonstrations: with the definition, all that a worker needs."""

    blob: Blob
    size: int
    label: str
    cells: Blob | None = None
    """Of a table: its rows as typed cells. They are in no key until `tables.typed.with_cells` adds them."""


@dataclass(frozen=True)
class Frozen:
    k: int
    definition: dict[str, Any]
    """Its "shape" names the code that evaluates a shard, and its "metric" the headline score."""
    shards: tuple[Shard, ...]
    notes: tuple[str, ...] = ()
    partial: bool = False
    """The local copy is not the size of the published one, or tables are missing."""
    missing: tuple[tuple[str, str], ...] = ()
    """Tables that could not be had, each with the reason."""
    rows: str = ""
    """The digest of `Benchmark.texts`, by which a contamination check finds the jobs that it speaks of.

    For a small share of a user's large task, it is `TextBenchmark.alias`, which takes no rendering.
    """
    split: str = ""
    """Where a text benchmark's evaluated rows came from."""
    metrics: tuple[str, ...] = ()
    """Those that its task file lists, which a report then prints."""
    row_ids: Blob | None = None
    """By instance id, the `id` field of its row. It is only shown, so it is no part of the hash."""
    version: str = ""
    """A hash of the task and all of its data, whatever the limit and the conditions. Empty if `rows` says as much."""
    higher_is_better: dict[str, bool] = field(default_factory=dict)
    """What the task declares, by metric. It changes no score, so it is no part of the hash."""
    private: bool = False
    """Its rows are shown and exported only when the user asks."""
    files: dict[str, str] = field(default_factory=dict)
    """The text of a user's task file and of the small files that it reads, by their paths from its folder."""

    @property
    def hash(self) -> str:
        return digest([self.definition, self.partial, [shard.blob.hash for shard in self.shards]])


class Benchmark(typing.Protocol):
    @property
    def name(self) -> str: ...

    @property
    def about(self) -> str: ...

    @property
    def topic(self) -> str: ...

    @property
    def size(self) -> str:
        """The published number of rows or tables, in words. Empty if it is not known."""

    @property
    def metric(self) -> str:
        """The headline under the default protocol."""

    @property
    def ks(self) -> tuple[int, ...]:
        """The numbers of demonstrations that run by default."""

    @property
    def zero_shot_only(self) -> bool: ...

    def texts(self, sources: Sources, conditions: Conditions) -> dict[str, str]:
        """By instance id, whatever the limit, the text to look for in a corpus. It holds no word of a template."""

    def freeze(self, sources: Sources, ks: Sequence[int], conditions: Conditions) -> list[Frozen]:
        """Read the data once and fix it for each k. Raises `UnavailableError` if it cannot be had."""
