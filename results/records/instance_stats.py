"""A job's statistics as arrays, with one row per instance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evalq.tasks.metrics import Array
from evalq.tasks.records import CAUSES, Cause, cause_statistic

Labels = NDArray[np.intp]


def numbered(labels: Sequence[object]) -> Labels:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], dtype=np.intp)


def _is_unanswered(shard: Mapping[str, Any]) -> bool:
    lost = sum(sum(shard["columns"].get(cause_statistic(cause), ())) for cause in ("too_long", "blocked"))
    return bool(lost) and lost >= sum(shard["columns"]["weight"])


@dataclass(frozen=True)
class InstanceStats:
    """The summable statistics of a job's instances, and how the instances depend on each other."""

    columns: Mapping[str, Array]
    clusters: Labels
    """Numbered from 0 without gaps, as are the strata."""
    strata: Labels
    """A stratum is a table: it keeps its weight whichever of its rows are drawn."""
    ids: Sequence[str] = ()
    shots: Sequence[int] = ()
    """How many demonstrations each instance saw."""
    parts: Sequence[str] = ()
    """Each instance's table or part, which is empty if it has none."""

    @classmethod
    def of(cls, shards: Sequence[Mapping[str, Any]]) -> Self:
        """From the statistics that `storage.store` made, unpacked and in order."""
        filled = [shard for shard in shards if shard["ids"]]
        # Where nothing was answered there are no likelihoods, and they count as 0 over no tokens.
        answered = [shard for shard in filled if not _is_unanswered(shard)] or filled
        columns = {
            name: np.concatenate(
                [np.array(each["columns"].get(name, [0] * len(each["ids"])), float) for each in filled]
            )
            for name in (answered[0]["columns"] if filled else ())
            if all(name in shard["columns"] for shard in answered)  # a resumed job has shards of an earlier format
        }
        for name in map(cause_statistic, CAUSES if filled else ()):  # a shard stores only the causes that it has
            columns[name] = np.concatenate([each["columns"].get(name) or np.zeros(len(each["ids"])) for each in filled])
        return cls(
            columns,
            numbered([(shard["table"], cluster) for shard in filled for cluster in shard["clusters"]]),
            numbered([shard["table"] for shard in filled for _ in shard["ids"]]),
            [name for shard in filled for name in shard["ids"]],
            [count for shard in filled for count in shard["shots"]],
            [shard["table"] or part for shard in filled for part in shard.get("parts") or [""] * len(shard["ids"])],
        )

    def __len__(self) -> int:
        return len(self.clusters)

    def share_with(self, cause: Cause) -> Array:
        """For each instance, the share of its outputs that earned nothing for this cause."""
        return self.columns.get(cause_statistic(cause), np.zeros(len(self))) / self.columns["weight"]

    def where(self, kept: NDArray[np.bool_]) -> "InstanceStats":
        """Some of the instances. A table that keeps any of its rows keeps its whole weight."""
        weights, strata = self.columns["weight"], self.strata[kept]
        scale = np.ones(len(strata))
        if self.strata.any():
            scale = np.bincount(self.strata, weights)[strata] / np.bincount(strata, weights[kept])[strata]
        return InstanceStats(
            {name: (column[kept].T * scale).T for name, column in self.columns.items()},
            np.unique(self.clusters[kept], return_inverse=True)[1],
            np.unique(strata, return_inverse=True)[1],
            list(compress(self.ids, kept)),
            list(compress(self.shots, kept)),
            list(compress(self.parts, kept)),
        )

    def among(self, ids: Sequence[str]) -> "InstanceStats":
        """Those of the instances that have one of these ids."""
        if ids == self.ids:
            return self
        wanted = set(ids)
        return self.where(np.array([name in wanted for name in self.ids], dtype=bool))
