"""Writes a report or a comparison in the format that was asked for."""

import json as jsonlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.errors import InputError
from evalq.results.display import Sheet, as_csv

if TYPE_CHECKING:
    from evalq.api.selection import Selectors

Format = Annotated[
    Literal["terminal", "html", "md", "csv", "json", "latex", "png", "pdf", "svg"] | None,
    Option(help="terminal by default. png, pdf and svg draw a report as a figure."),
]
WithChatTemplate = Annotated[
    bool | None, Option("--chat-template/--no-chat-template", help="Only results with a chat template, or without.")
]
DataHashes = Annotated[
    list[str] | None, Option(help="Only this version of a task, as a report names it.", metavar="HASH")
]
_FIGURES = ("png", "pdf", "svg")
_ENDINGS = {".html": "html", ".md": "md", ".csv": "csv", ".json": "json", ".tex": "latex"}
_ENDINGS |= {f".{name}": name for name in _FIGURES}
NAMED = "a name, folder or fingerprint, a series, or a pattern such as 'run7/*'"


def selectors_of(given: o.Given) -> "Selectors":
    settings: Selectors = {"chat_template": given["chat_template"], "dtype": given["dtype"]}
    return o.selectors(given) | settings | {"data_hash": given["data_hash"] or ()}


def chosen_format(given: o.Given, *, figures: bool = False) -> str | None:
    output: Path | None = given["output"]
    chosen = "json" if given["json"] else given["format"] or (_ENDINGS.get(output.suffix) if output else "terminal")
    if output and chosen in (None, "terminal"):
        raise InputError(f"The format of {output} is not known. Add --format, or end it in {', '.join(_ENDINGS)}.")
    if chosen in _FIGURES and not figures:
        raise InputError(f"Only `evalq report` draws a figure. Choose another format than {chosen}.")
    return chosen


def emit(given: o.Given, sheet: Callable[[], Sheet], others: Mapping[str, Callable[..., Any]]) -> None:
    chosen, output = chosen_format(given, figures="figure" in others), given["output"]
    if chosen == "terminal":
        return console.show_sheet(sheet())
    if chosen in _FIGURES:
        return console.write(others["figure"](chosen), output)
    writers: dict[str | None, Callable[[], str]] = {
        "md": lambda: sheet().markdown(),
        "latex": lambda: sheet().latex(),
        "html": others["html"],
        "csv": lambda: as_csv(others["rows"]()),
        "json": lambda: jsonlib.dumps(others["json"]()) + "\n",
    }
    return console.write(writers[chosen](), output)
