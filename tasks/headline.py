"""The rule that gives a suite's one number. The runs of a user's suite store it, so that reports need no file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Member:
    """One benchmark of a suite, as the suite runs it."""

    benchmark: str
    k: int
    metric: str
    """The benchmark's own headline."""
    limit: int | None = None
    protocol: str | None = None
    """Set if the suite names one for this benchmark."""
    chat_template: bool = False
    best_of: str | None = None
    """Members that share this name count once, with the best of their scores."""


@dataclass(frozen=True)
class Headline:
    """A mean over the members of a suite."""

    suite: str
    members: tuple[Member, ...]
    metrics: tuple[str, ...] = ()
    """Each member gives the first of these that it has. With none, members whose headline is an accuracy give that."""
    about: str | None = None
    parts_alike: bool = False
    """A member with parts, such as MMLU, gives the mean of its parts and not of its instances."""
