"""The one model of the options: the API's keyword arguments and the command line's flags are both made from it.

A group of options is a `TypedDict` whose fields carry a `Flag`. It holds only what the user gave: each default lives
with the code that reads the option. Nothing here imports a library, so that `--help` answers at once.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar, cast

from evalq.errors import suggest
from evalq.options.flags import flags_of

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Options = TypeVar("Options", bound=Mapping[str, Any])
Value = TypeVar("Value", bound="DataclassInstance")


def checked(group: type[Options], given: Mapping[str, Any]) -> Options:
    """The keyword arguments of an API call as options of `group`. None counts as not given."""
    flags = flags_of(group)
    if unknown := min(given.keys() - flags.keys(), default=None):
        raise TypeError(f"unexpected keyword argument {unknown!r}. {suggest(unknown, flags, '')}".rstrip())
    return cast(Options, {name: flags[name].clean(value) for name, value in given.items() if value is not None})


def part(group: type[Options], options: Mapping[str, Any]) -> Options:
    """Those of `options` that belong to `group`."""
    return cast(Options, {name: options[name] for name in flags_of(group) if name in options})


def fields_of(kind: type[Value], options: Mapping[str, Any]) -> Value:
    """A dataclass whose fields are named as options are. Those that were not given keep their defaults."""
    return kind(**{field.name: options[field.name] for field in fields(kind) if field.name in options})
