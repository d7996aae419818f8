"""The one model of the options: the API's keyword arguments and the command line's flags are both made from it.

A group of options is a `TypedDict` whose fields carry a `Flag`. It holds only what the user gave, by hand or in
`evalq.toml`: each default lives with the code that reads the option. Nothing here imports a library before it is
needed, so that `--help` answers at once.
"""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from evalq.errors import suggest
from evalq.options import config
from evalq.options.evaluation import Evaluation
from evalq.options.flags import flags_of

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Options = TypeVar("Options", bound=Mapping[str, Any])
Value = TypeVar("Value", bound="DataclassInstance")
_WHAT = {"task", "suite"}


class Given(dict[str, Any]):
    """Options that have been checked, and that know where they came from."""

    config = config.Config()
    explicit = frozenset[str]()
    """Those that were not taken from the file."""


def checked(group: type[Options], given: Mapping[str, Any]) -> Options:
    """The keyword arguments of an API call as options of `group`, with the file's defaults. None counts as not given.

    A command that only reads results takes from the file no option that would hide some of them.
    """
    flags = flags_of(group)
    if unknown := min(given.keys() - flags.keys(), default=None):
        raise TypeError(f"unexpected keyword argument {unknown!r}. {suggest(unknown, flags, '')}".rstrip())
    own = {name: value for name, value in given.items() if value is not None}
    found = config.load(own.get("config") and Path(own["config"])) if "config" in flags else config.Config()
    left_out = (_WHAT if _WHAT & own.keys() else set()) if "queue" in flags else flags_of(Evaluation).keys()
    defaults = {name: value for name, value in found.defaults().items() if name in flags and name not in left_out}
    options = Given({name: flags[name].clean(value) for name, value in (defaults | own).items()})
    options.config, options.explicit = found, frozenset(own)
    return cast(Options, options)


def origin(options: Mapping[str, Any]) -> Given:
    """Where options came from. Those that were never checked are all taken to be the user's own."""
    if isinstance(options, Given):
        return options
    plain = Given(options)
    plain.explicit = frozenset(options)
    return plain


def part(group: type[Options], options: Mapping[str, Any]) -> Options:
    """Those of `options` that belong to `group`."""
    some = Given({name: options[name] for name in flags_of(group) if name in options})
    some.config, some.explicit = origin(options).config, origin(options).explicit
    return cast(Options, some)


def fields_of(kind: type[Value], options: Mapping[str, Any]) -> Value:
    """A dataclass whose fields are named as options are. Those that were not given keep their defaults."""
    return kind(**{field.name: options[field.name] for field in fields(kind) if field.name in options})
