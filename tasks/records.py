"""What is known of one evaluated instance."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Instance:
    """What a person reads: one line of `evalq show`."""

    id: str
    prompt: str
    gold: str
    output: str | None
    correct: bool | None
    logprob: float
    shots: int
    truncated: bool = False
    scores: dict[str, float] = field(default_factory=dict)
    """The instance's own scores, where `correct` does not say it all."""


Statistics = dict[str, float | list[float]]


@dataclass(frozen=True)
class Record:
    instance: Instance
    statistics: Statistics
    """Summable: every metric is a function of their sum over the instances."""
    cluster: str
    """Instances of one cluster are not independent, as when they share demonstrations."""
    part: str = ""
    """Scores are also given for each part, such as a subject."""


@dataclass(frozen=True)
class Outcome:
    """One evaluated shard."""

    records: list[Record]
    table: str | None = None
    left_out: str | None = None
    """Why the table has no records."""
    signatures: dict[str, str] = field(default_factory=dict)
