"""What is known of one evaluated instance."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from evalq.tasks.metrics import Metric
from evalq.tasks.requests import FinishReason, Generated, Response, Scored

Cause = Literal["too_long", "blocked", "cut_off", "no_answer", "bad_call", "over_limit", "ungraded"]
"""Why an output earned nothing, other than that its answer is wrong. An output has one cause at most."""
CAUSES: dict[Cause, str] = {
    "too_long": "not asked, as the prompt is longer than the context",
    "blocked": "blocked by the server",
    "cut_off": "cut off at the limit of tokens",
    "no_answer": "no answer found",
    "bad_call": "a tool call that could not be parsed",
    "over_limit": "a program stopped by a limit",
    "ungraded": "no readable grade from the judge",
}
"""Each cause in words for a reader."""


LENGTH_PART = "length_part"
"""The statistic of instances whose part is a length. A part that does not fit the context is left out of the score."""


def cause_statistic(cause: str) -> str:
    """The statistic that holds an instance's weight times the share of its outputs with this cause."""
    return f"cause:{cause}"


@dataclass(frozen=True)
class Exchange:
    """An instance's prompt and the model's raw responses to it. It is stored once, and any scorer can read it."""

    prompt: str
    shots: int
    generated: tuple[Generated, ...] = ()
    scored: tuple[Scored, ...] = ()
    left_out: str | None = None
    """Why it could not be asked. Its whole shard then has no score."""
    forced_thought: bool = False
    """The chat template opens a thought even when none is asked for."""
    too_long: bool = False
    """It was not asked, as its prompt is longer than the context even with no demonstration."""

    @property
    def truncated(self) -> bool:
        return any(output.truncated for output in self.generated) or any(each.truncated for each in self.scored)

    @classmethod
    def of(cls, prompt: str, shots: int, responses: Sequence[Response]) -> Self:
        generated = tuple(response for response in responses if isinstance(response, Generated))
        return cls(prompt, shots, generated, tuple(response for response in responses if isinstance(response, Scored)))


@dataclass(frozen=True)
class Instance:
    """What a person reads: one line of `evalq show`."""

    id: str
    prompt: str
    gold: str
    output: str | None
    correct: bool | None
    logprob: float | None
    """Of the gold answer, if there is one and the back end gives it."""
    shots: int
    truncated: bool = False
    scores: dict[str, float] = field(default_factory=dict)
    """The instance's own scores, where `correct` does not say it all."""
    answer: str | None = None
    """What was extracted from a generated output."""
    finish_reason: FinishReason | None = None
    part: str = ""
    thought: str | None = None
    outputs: list[str] | None = None
    """Of several samples. The fields above are then the first one's, but `correct` says whether all are right."""
    samples: list[dict[str, Any]] | None = None
    """For each of `outputs`: its `answer`, `thought`, `finish_reason`, `correct`, `explanation` and `cause`."""
    row_id: str | None = None
    """The `id` field of its row in the data, if that has one."""
    explanation: str | None = None
    """Why the scorer or the judge scored it so."""
    cause: Cause | None = None
    tool_calls: list[dict[str, Any]] | None = None
    """The `name` and `arguments` of each call that the model made."""
    messages: list[dict[str, Any]] | None = None
    """The conversation that it answered, in OpenAI's form, if the task gives one."""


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
    custom: tuple[str, ...] = ()
    """The metrics that the task's own scorer gave, with the main one first."""
    vote: str | None = None
    """Its answer in a majority vote, less the differences that do not count."""


@dataclass(frozen=True)
class Outcome:
    """One evaluated shard."""

    records: list[Record]
    table: str | None = None
    left_out: str | None = None
    """Why the table has no records."""
    signatures: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """How its outputs ended, and which had thoughts: see `scorers.recording.count_outputs`."""
    metrics: tuple[Metric, ...] = ()
    """Those that the job declares. They take the place of the built-in ones of the same names."""
