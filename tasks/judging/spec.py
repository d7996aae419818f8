"""What a judged task freezes: how it is judged, and what the judge is told about each instance."""

from dataclasses import dataclass
from typing import Literal

Form = Literal["criteria", "rubric", "pair"]
METRICS: dict[Form, tuple[str, ...]] = {
    "criteria": ("accuracy", "not_attempted"),
    "rubric": ("rubric_score",),
    "pair": ("win_rate", "position_flips"),
}
MOST_UNGRADED = 0.05
"""A job with a larger share of outputs that have no readable grade fails."""


@dataclass(frozen=True)
class Judging:
    form: Form
    prompts: str
    """Their revision."""
    max_tokens: int = 1024
    abstain: bool = False
    """A response may also be graded as not attempted."""


@dataclass(frozen=True)
class Brief:
    question: str
    criteria: str = ""
    reference: str = ""
    rubric: tuple[tuple[str, float], ...] = ()
    """Each item with its weight. A negative one is for something that a response should not do."""
    baseline: str = ""
