"""Printing. Users' and models' text is never taken for markup, and its escape codes are spelled out."""

import json
import logging
import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from evalq.errors import InputError, redact
from evalq.results.display import Sheet, printable

if TYPE_CHECKING:
    from evalq.scheduler.queue.plan import Unavailable

REGRESSED, BAD_INPUT, INCOMPLETE, INTERRUPTED, BROKEN_PIPE = 1, 2, 3, 130, 141
"""Exit codes."""

_NOTE_LENGTH, _PIPE_WIDTH = 400, 120
_COLOURS = {"regressed": "bold red", "failed": "red", "missing": "yellow", "warning": "yellow", "passed": "green"}
errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    """On standard error, so that standard output holds only what was asked for."""
    with suppress(OSError):  # a log on a full disk must not end the command
        errors.print(Text(printable(redact(message))))


class _Saying(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def messages_of_the_api(name: str = "evalq") -> Iterator[None]:
    logger, handler = logging.getLogger(name), _Saying()
    propagated, logger.propagate = logger.propagate, name == "evalq"
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagated


def show(text: str = "") -> None:
    print(printable(text), flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell), _COLOURS.get(cell, "")) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH


def _blocks(sheet: Sheet) -> list[list[int]]:
    """A table's columns, in groups that fit the terminal."""
    columns = zip(sheet.header, *sheet.rows, strict=True)
    widths = [2 + max(len(line) for cell in column for line in cell.split("\n")) for column in columns]
    names = list(range(sheet.row_names))
    blocks = [[*names]]
    for at in range(sheet.row_names, len(widths)):
        if names and blocks[-1] != names and sum(widths[each] for each in [*blocks[-1], at]) > _width():
            blocks.append([*names])
        blocks[-1].append(at)
    return blocks


def show_sheet(sheet: Sheet, *, commands: bool = True) -> None:
    if sheet.answer:
        show(textwrap.fill(sheet.answer, _width(), break_long_words=False, break_on_hyphens=False) + "\n")
    if not (sheet.rows or sheet.more):
        show(sheet.title)
    for table in sheet.tables:
        show(table.title)
        for columns in _blocks(table):
            header, *rows = ([row[at] for at in columns] for row in (table.header, *table.rows))
            show_table(header, [row for row in rows if any(row[table.row_names :])])
            show()
    half = _NOTE_LENGTH // 2
    for note in sheet.remarks if commands else sheet.notes:
        show(f"- {note}" if len(note) <= _NOTE_LENGTH else f"- {note[:half]} [...] {note[-half:]} (--json has all)")
    if commands and sheet.commands:
        show("\nTo reproduce:\n" + "\n".join(f"  {command}" for command in sheet.commands))


def show_links(links: Mapping[str, Mapping[str, str]]) -> None:
    for conditions, views in links.items():
        show(f"\nMLflow ({conditions}):")
        for title, url in views.items():
            show(f"  {title:<14}{url}")


def show_unavailable(missing: Sequence["Unavailable"]) -> None:
    names: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for each in missing:
        names[each.skipped, each.reason].append(each.benchmark)
    for (skipped, reason), benchmarks in names.items():
        listed = ", ".join(benchmarks[:8]) + (f" and {len(benchmarks) - 8} more" if len(benchmarks) > 8 else "")
        show(f"{'skipped' if skipped else 'unavailable'}: {listed}: {reason}")


def write(content: str | bytes, output: Path | None) -> None:
    if output is None:
        if isinstance(content, bytes):
            raise InputError("A figure needs a file. Add --output.")
        print(content, end="", flush=True)
        return
    try:
        output.write_bytes(content if isinstance(content, bytes) else content.encode())
    except OSError as error:
        raise InputError(f"{output} cannot be written: {error.strerror}. Choose another --output.") from None
    say(f"wrote {output}")
