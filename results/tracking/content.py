"""What an MLflow run is to hold, and the names of its metrics."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalq.results.display import MAX_VALUE, number, printable
from evalq.results.records.scores import Result
from evalq.tasks.metrics import Metric
from evalq.tasks.packing import digest

COLOUR, DESCRIPTION = "mlflow.runColor", "mlflow.note.content"
_WHOLE_NAME, _NAME_LENGTH = 30, 44


@dataclass(frozen=True)
class Point:
    key: str
    value: float
    step: int
    time: float
    """From the ledger, so that MLflow takes a repeated point for the same one."""


@dataclass(frozen=True)
class RunContent:
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point]
    write: Callable[[Path], None] = lambda folder: None
    """Puts the artifacts in a folder."""
    inputs: list[Any] = field(default_factory=list)
    """What the artifacts depend on besides the fields above."""
    results: Sequence[Result] = ()
    """The run lasts as long as they took."""
    describe: Callable[[str], str] = lambda page: ""
    """Gives its description in Markdown, from the address of its own page."""

    @property
    def revision(self) -> str:
        points = [vars(point) for point in self.points]
        return digest([self.name, self.params, self.tags, points, self.inputs, self.describe("")])


def as_text(values: Mapping[str, object]) -> dict[str, str]:
    """Params or tags, without the empty ones."""
    return {name: printable(str(value))[:MAX_VALUE] for name, value in values.items() if value not in (None, "")}


def short_name(name: str) -> str:
    """A long name with its last part first. MLflow cuts off a name's end, which would hold a checkpoint's step."""
    start, _, last = name.rpartition("/")
    if len(name) <= _WHOLE_NAME or not (start and last):
        return printable(name if len(name) <= _NAME_LENGTH else f"{name[: _NAME_LENGTH - 21]}…{name[-20:]}")
    room = max(_WHOLE_NAME - len(last), 12)
    return printable(f"{last} of {start if len(start) <= room else f'{start[:5]}…{start[6 - room :]}'}")


def safe_name(name: str) -> str:
    """A name that MLflow accepts in a key. Names that had to change get a suffix that keeps them apart."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:150]
    return safe if safe == name else f"{safe.strip('_')}-{digest(name)[:6]}"


def metric_key(metric: str) -> str:
    """A metric's name without the signs that MLflow refuses, such as "@"."""
    key = metric.replace("@", "_at_")
    return key if re.fullmatch(r"[\w. -]+(/\w[\w. -]*)*", key) else safe_name(key)


def cell_key(benchmark: str, k: int) -> str:
    return f"{safe_name(benchmark)}/k{k}"


def curve_key(benchmark: str, metric: str) -> str:
    return f"{safe_name(benchmark)}/{metric_key(metric)}"


def shown_key(metric: Metric, benchmark: str = "", k: int | None = None) -> str:
    """The key of a score as views show it, which is also its column's only heading. MLflow takes no "%" or "="."""
    words = [safe_name(benchmark), "" if k is None else f"k{k}", safe_name(metric.name.replace("@", "_at_"))]
    return " ".join(filter(None, [*words, "pct" * (metric.kind == "share")]))


def suite_key(metric: Metric, suite: str) -> str:
    return f"suite {shown_key(metric, suite)}"


def shown_value(metric: Metric, value: float) -> float:
    """A score on the scale and with the digits that reports give it."""
    return float(number(metric, value))
