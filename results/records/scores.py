"""What is known of a finished job, short of its instances."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from evalq.tasks.conditions import Conditions
from evalq.tasks.headline import Headline
from evalq.tasks.metrics import Metric, metric_named
from evalq.tasks.packing import digest, set_fields

DEFAULT_BACKEND = "transformers"
NO_DTYPE = "unknown"
"""A served model's, or a baseline's."""


@dataclass(frozen=True)
class Estimate:
    """A score with its 95% interval. There is no interval where the instances show no spread to base it on."""

    value: float
    stderr: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Part:
    """The headline score of one table or subject."""

    n: int
    score: Estimate
    baselines: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    """In the engine: tokenizing in, loading the model out."""
    prompt_tokens: int = 0
    computed_tokens: int = 0
    path: str = ""
    output_tokens: int = 0
    """As a server counted them. The engine's are a part of `computed_tokens`."""


@dataclass(frozen=True)
class Summary:
    metric: str
    n: int
    scores: dict[str, Estimate]
    baselines: dict[str, float] = field(default_factory=dict)
    """Of tables: random, majority, and tabula_8b on the `published_tables` for which a score is published."""
    published_tables: int = 0
    parts: dict[str, Part] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    shots: float = 0.0
    """The mean number of demonstrations that were used."""
    notes: tuple[str, ...] = ()
    signatures: dict[str, str] = field(default_factory=dict)
    cost: Cost = Cost()
    environment: dict[str, str] = field(default_factory=dict)
    """The device, and the libraries' versions."""
    metrics: tuple[Metric, ...] = ()
    """Those that the job defines itself."""
    causes: dict[str, float] = field(default_factory=dict)
    """By `records.Cause`, the share of the outputs that were lost to it."""

    @property
    def headline(self) -> Estimate | None:
        return self.scores.get(self.metric)

    def numbers(self) -> dict[str, float]:
        """Every score, error and baseline under a name of its own."""
        numbers = {}
        for name, score in self.scores.items():
            for suffix, value in vars(score).items():
                if value is not None:
                    numbers[name if suffix == "value" else f"{name}_{suffix}"] = value
        numbers |= {f"{cause}_share": share for cause, share in self.causes.items()}
        return numbers | {f"baseline_{name}": value for name, value in self.baselines.items()}


@dataclass(frozen=True)
class Run:
    """A job under one model name."""

    key: str
    model: str
    fingerprint: str
    benchmark: str
    k: int
    conditions: Conditions
    dtype: str
    data: str
    """The hash of the frozen benchmark."""
    rows: str = ""
    split: str = ""
    """Where a text benchmark's rows came from."""
    source: str = ""
    """The model's folder or hub id."""
    selector: tuple[str, ...] = ()
    """The options that select its benchmark again."""
    flags: tuple[str, ...] = ()
    """Further options that it was submitted with."""
    series: str | None = None
    step: int | None = None
    partial: bool = False
    notes: tuple[str, ...] = ()
    tags: dict[str, str] = field(default_factory=dict)
    limits: str | None = None
    """Each benchmark's limit, if its submission had several."""
    metrics: tuple[str, ...] = ()
    """Those that its task lists."""
    imported: str = ""
    """The tool that computed it, with its version, if that was not evalq."""
    plain_data: str = ""
    """What `data` would be without a chat template and a terminator, which belong to the model."""
    backend: str = DEFAULT_BACKEND
    version: str = ""
    """The hash of its task and all of that task's data, whatever the limit, k and conditions. Empty if not known."""
    higher_is_better: dict[str, bool] = field(default_factory=dict)
    """What its task declares, by metric."""
    private: bool = False
    """Its rows are shown and exported only when the user asks."""
    suites: tuple[Headline, ...] = ()
    """Those of the user's own that it was submitted in."""
    project_path: str = ""
    """Its task file's path from the root of the repository, if it is in one."""

    @property
    def settings(self) -> str:
        """A hash of its conditions, dtype and back end. Within a cell, a later run with the same hash replaces it."""
        return digest([set_fields(self.conditions), self.computed_with])[:16]

    def has_version_of(self, other: "Run") -> bool:
        """Whether both are of one version of their task. The SQL views apply the same rule.

        Where a version is not known, the rows stand in for it. A protocol or a seed may pick other rows.
        """
        if self.version and other.version:
            return self.version == other.version
        ours, theirs = self.conditions, other.conditions
        return self.rows == other.rows or (ours.protocol, ours.seed) != (theirs.protocol, theirs.seed)

    @property
    def computed_with(self) -> str:
        """The dtype, and the back end unless it is the usual one."""
        return (
            self.dtype
            if self.backend == DEFAULT_BACKEND
            else f"{self.dtype}, {self.backend}".removeprefix(f"{NO_DTYPE}, ")
        )

    def pairs_with(self, other: "Run") -> bool:
        """Whether both were given the same instances and demonstrations, and are scored alike."""
        if self.imported or other.imported:
            return self.data == other.data
        return self.data == other.data or (self.plain_data or self.data) == (other.plain_data or other.data)

    @property
    def leaderboard(self) -> str:
        """In words, what it shares with the runs beside it in MLflow."""
        several = f"limits of {self.limits}"
        return (
            str(replace(self.conditions, limit=None)).replace("no limit", several)
            if self.limits
            else str(self.conditions)
        )

    @property
    def cell(self) -> tuple[str, int]:
        return self.benchmark, self.k


@dataclass(frozen=True)
class Clean:
    """The headline score on the instances that a contamination check did not find in a corpus."""

    corpus: str
    dirty: int
    score: Estimate | None
    complete: bool
    checked: float


@dataclass(frozen=True)
class Result:
    run: Run
    summary: Summary
    finished: float
    pruned: bool = False
    clean: Clean | None = None
    submitted: float = 0
    """When it was last asked for, in seconds since 1970."""
    outdated: str = ""
    """Why no verdict may rest on it: a later version of its task was submitted, and has no result."""

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.run.notes, *self.summary.notes, *filter(None, [self.outdated]))

    def metric(self, name: str = "") -> Metric:
        """The metric of that name, or the headline, with the direction that the task declares."""
        return metric_named(name or self.summary.metric, self.summary.metrics, self.run.higher_is_better)


def measure_of(name: str, results: Iterable[Result]) -> Metric:
    """A metric that several results share, with the direction that their task declared last."""
    ordered = sorted(results, key=lambda result: result.submitted)
    directions = {metric: higher for result in ordered for metric, higher in result.run.higher_is_better.items()}
    return metric_named(name, [metric for result in ordered for metric in result.summary.metrics], directions)
