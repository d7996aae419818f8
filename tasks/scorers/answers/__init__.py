"""Finds the final answer in what a model wrote: one extractor for each kind of answer.

Each takes the answer that is stated last, sees through Markdown and LaTeX, and gives nothing for a hedge.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Literal

Kind = Literal["number", "expression", "letter", "text", "code"]
REVISION = 1
"""Raise it when a rule changes. It is in the key of every job that extracts, so stored responses are scored again."""


@dataclass(frozen=True)
class Answer:
    text: str
    value: str
    """Equal for answers that differ only in spelling, so that votes group by it."""
    correct: bool


def read(kind: Kind, output: str, accepted: Sequence[str]) -> Answer | None:
    """The final answer in `output`, held against the accepted ones. None if there is none."""
    found: Answer | None = import_module(f"{__name__}.{kind}").read(output, accepted)
    return found
