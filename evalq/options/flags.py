"""How an option is declared, and how the text of its flag is read."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_type_hints

from evalq.errors import InputError

Name = str | os.PathLike[str]
Names = Name | Iterable[Name]
Ks = int | Iterable[int] | None

_MAX_RANGE = 1025
_TABLE_AND_COLUMN = re.compile(r"(?i)\.(?!ya?ml:)[a-z]+:")


def _as_given(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Flag:
    """What the command line shows of an option. It is the second argument of the option's `Annotated` type."""

    help: str
    metavar: str | None = None
    panel: str | None = None
    text: Any = None
    """The type that the command line parses, if it is not the option's own."""
    read: Callable[[Any], Any] = _as_given
    """From a value of type `text` to the option's."""
    clean: Callable[[Any], Any] = _as_given
    """From any value that the API takes to the one form that evalq reads."""
    name: str | None = None
    """By default the option's name, with dashes."""


@cache
def _hints(group: type) -> dict[str, Any]:
    return get_type_hints(group, include_extras=True)


def flags_of(group: type) -> dict[str, Flag]:
    return {name: hint.__metadata__[0] for name, hint in _hints(group).items()}


def text_type(group: type, name: str) -> Any:
    """The type of an option's value on the command line."""
    hint = _hints(group)[name]
    return hint.__metadata__[0].text or hint.__origin__


def listed(names: Names) -> tuple[str, ...]:
    return tuple(os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names))


def listed_ks(k: Ks) -> tuple[int, ...] | None:
    return None if k is None else (k,) if isinstance(k, int) else tuple(k)


def split_at_commas(given: Names) -> tuple[str, ...]:
    """Tasks or suites, also in the form `a,b`. A comma in a file's name or a table's column separates nothing."""
    names: list[str] = []
    for text in listed(given):
        file = os.path.expanduser(text.partition(":")[0])  # noqa: PTH111
        if "," not in text or ("," in file and os.path.exists(file)):  # noqa: PTH110
            names.append(text)
            continue
        words = text.split(",")
        table = next((at for at, word in enumerate(words) if _TABLE_AND_COLUMN.search(word)), len(words))
        names += filter(None, (word.strip() for word in [*words[:table], ",".join(words[table:])]))
    return tuple(names)


def read_ks(texts: Sequence[str] | None) -> tuple[int, ...] | None:
    words, ks = [word.strip() for text in texts or () for word in text.split(",")], list[int]()
    for word in words:
        if not (found := re.fullmatch(r"(-?[0-9]{1,6})(?:\.\.([0-9]{1,6}))?", word)):
            raise InputError(f"--k {','.join(words)} is not a list of whole numbers. Write it as --k 0,1,8 or 0..16.")
        if not 0 < len(values := range(int(found[1]), int(found[2] or found[1]) + 1)) <= _MAX_RANGE:
            raise InputError(f"--k {word} is no range of 1 to {_MAX_RANGE:,} numbers. Write it as --k 0..16.")
        ks += values
    return tuple(ks) or None


def read_tags(texts: Sequence[str] | None) -> dict[str, str]:
    if bad := [text for text in texts or () if "=" not in text]:
        raise InputError(f"--tag {bad[0]} has no value. Write it as KEY=VALUE.")
    return dict(text.split("=", 1) for text in texts or ())


def read_seconds(option: str, text: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd]?)", text.strip())):
        raise InputError(f"{option} {text} is no length of time. Write it as 30s, 10m, 2h or 7d.")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(found[2], 1)
