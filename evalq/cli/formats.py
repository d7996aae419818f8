"""Writes a report or a comparison in the format that was asked for."""

import json as jsonlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

from evalq.cli import console
from evalq.errors import InputError
from evalq.options.flags import Flag
from evalq.results.display import Sheet, as_csv

_Format = Literal["terminal", "html", "md", "csv", "json", "latex", "png", "pdf", "svg"]
_FIGURES = ("png", "pdf", "svg")
_ENDINGS = {".html": "html", ".md": "md", ".csv": "csv", ".json": "json", ".tex": "latex"}
_ENDINGS |= {f".{name}": name for name in _FIGURES}
NAMED = "a name, folder or fingerprint, a series, or a pattern such as 'run7/*'"


class Output(TypedDict, total=False):
    """Where a report or a comparison goes, and in which format."""

    format: Annotated[_Format, Flag("terminal by default. png, pdf and svg draw a report as a figure.")]
    output: Annotated[Path, Flag("Write to this file; its ending can give the format.", name="--output -o")]
    json: Annotated[bool, Flag("Put only JSON on standard output.", name="--json")]


def chosen_format(to: Output, *, figures: bool = False) -> str | None:
    output = to.get("output")
    chosen = "json" if to.get("json") else to.get("format") or (_ENDINGS.get(output.suffix) if output else "terminal")
    if output and chosen in (None, "terminal"):
        raise InputError(f"The format of {output} is not known. Add --format, or end it in {', '.join(_ENDINGS)}.")
    if chosen in _FIGURES and not figures:
        raise InputError(
            f"Only `evalq report` draws a figure, and not with --card. Choose another format than {chosen}."
        )
    return chosen


def emit(to: Output, sheet: Callable[[], Sheet], others: Mapping[str, Callable[..., Any]]) -> None:
    chosen, output = chosen_format(to, figures="figure" in others), to.get("output")
    if chosen == "terminal":
        return console.show_sheet(sheet())
    if chosen in _FIGURES:
        return console.write(others["figure"](chosen), output)
    writers: dict[str | None, Callable[[], str]] = {
        "md": others.get("md", lambda: sheet().markdown()),
        "latex": others.get("latex", lambda: sheet().latex()),
        "html": others["html"],
        "csv": lambda: as_csv(others["rows"]()),
        "json": lambda: jsonlib.dumps(others["json"]()) + "\n",
    }
    return console.write(writers[chosen](), output)
