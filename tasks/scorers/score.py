"""The contract of a scorer: it takes a row and the model's outputs, and gives a `Score`.

It scores the instance as a whole, or gives a score for each output in turn, which adds pass@k and a majority vote.
A number or a dict of numbers may stand for a `Score` that has nothing but `values`.
"""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from types import EllipsisType
from typing import Any, Self

from evalq.tasks.records import Cause, Statistics
from evalq.tasks.requests import FinishReason, Generated

Row = dict[str, Any]
report_progress: ContextVar[Callable[[], None]] = ContextVar("report_progress", default=lambda: None)
"""A scorer that takes many steps for one output calls this after each, so that it is not taken for stuck."""


class Output(str):
    """What a model answered, without its thought and stripped. The rest of its response is in the attributes."""

    written: str
    """The same text, with the white space around it."""
    thought: str | None
    finish_reason: FinishReason | None
    tool_calls: list[dict[str, Any]]
    """The `name` and the `arguments` of each call."""
    malformed_calls: list[str]
    """The text of each call that could not be parsed."""
    answer: str | None = None
    """What the task's `extract` found in it."""

    @classmethod
    def of(cls, response: Generated | str) -> Self:
        response = Generated(response, None) if isinstance(response, str) else response
        output = cls(response.text.strip())
        output.written, output.thought, output.finish_reason = response.text, response.thought, response.finish_reason
        output.tool_calls = [call.as_json() for call in response.tool_calls]
        output.malformed_calls = list(response.malformed_calls)
        return output


@dataclass(frozen=True)
class Score:
    """What a scorer says of an instance, or of one of its outputs."""

    values: Mapping[str, float] | float
    """By metric, with the main one first. A metric is the mean of its values. A lone number takes the scorer's name."""
    answer: str | EllipsisType | None = ...
    """What was extracted from the output, or None if no answer was found. Leave it out if nothing is extracted."""
    explanation: str | None = None
    correct: bool | None = field(default=None, kw_only=True)
    """By default an output is right if its headline metric is 1, and wrong if that is 0."""
    cause: Cause | None = field(default=None, kw_only=True)
    """Why the output earned nothing, if it is not for a wrong or a missing answer."""
    vote: str | None = field(default=None, kw_only=True)
    """The answer's value, by which a majority vote groups the samples. By default it is the answer itself."""
    votes: bool = field(default=True, kw_only=True)
    """False where `answer` is nothing to vote on."""
    sums: Statistics = field(default_factory=dict, kw_only=True)
    """Further statistics, for metrics that are no mean of `values`."""

    @property
    def extracts(self) -> bool:
        return self.answer is not ...

    @property
    def named(self) -> dict[str, float]:
        """The values by metric, once a lone number has its name."""
        assert isinstance(self.values, Mapping)
        return {name: float(value) for name, value in self.values.items()}


def each_output(score: Callable[[Row, Output], Score]) -> Callable[[Row, Iterable[str]], Iterable[Score]]:
    """Makes a scorer of a function that scores one output."""

    @wraps(score)
    def scorer(row: Row, outputs: Iterable[str]) -> Iterable[Score]:
        return (score(row, output if isinstance(output, Output) else Output.of(output)) for output in outputs)

    return scorer
