"""Finds the table in rows of text cells, as a CSV file or a sheet holds them."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from evalq.errors import InputError
from evalq.tasks.data.text import MAX_LINE_CHARACTERS, text_lines

MAX_COLUMNS = 20_000
_HEAD_ROWS = 200
_HEAD_CHARACTERS = 1 << 18
_CHUNK_CELLS = 200_000

Line = tuple[int, list[str]]


def delimited_lines(path: Path) -> Iterator[Line]:
    """The rows of a CSV or TSV file, each with its line number."""
    lines = text_lines(path)
    head = ""
    while len(head) < _HEAD_CHARACTERS and (line := next(lines, "")):
        head += line
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    declared = head.startswith("sep=") and head[5:6] == "\n"  # Excel's own first line
    delimiter = head[4] if declared else _delimiter(head, "\t" if path.suffix.lower() == ".tsv" else ",")
    # An open quote would swallow the rest of the file in silence, so a last line is added that must come out alone.
    reader = csv.reader(chain(io.StringIO(head), lines, ["\n", "\0"]), delimiter=delimiter, skipinitialspace=True)
    at = 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith("\0"):
                if cells == ["\0"]:
                    return
                raise csv.Error("a quote is never closed")
            if not (declared and at == 1):
                yield at, cells
            at = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {at} of {path} cannot be read: {error}. Mend that line.") from None


def _delimiter(head: str, usual: str) -> str:
    """The delimiter that cuts the most rows, a header among them, into the same number of cells."""

    def merit(delimiter: str) -> tuple[int, bool, int]:
        rows = islice(csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True), _HEAD_ROWS)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count, delimiter == usual, width

    return max((",", ";", "\t", "|"), key=merit)


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def table_from(lines: Iterable[Line], path: Path, *, ragged: bool = False) -> pa.Table:
    """Text columns with trimmed cells, and null for an empty one. Titles and blank rows are passed over.

    With `ragged`, a row may stop before its last, empty cells.
    """
    rows = (line for line in lines if "".join(line[1]).strip())
    head = list(islice(rows, _HEAD_ROWS))
    if not head:
        raise InputError(f"{path} is empty. It needs a header and rows.")
    # A title fills few cells. The header is the first row that is nearly as full as the usual row.
    usual = sorted(_filled(cells) for _, cells in head)[len(head) // 2]
    enough = usual if usual <= 2 else max(usual // 2 + 1, usual - 1)
    first = next(at for at, (_, cells) in enumerate(head) if _filled(cells) >= enough)
    header = head[first][1]
    names = [name.strip() for name in header]
    width = len(names)
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, over the limit of {MAX_COLUMNS:,}.")
    named = max(at for at, name in enumerate(names) if name) + 1

    def body() -> Iterator[list[str]]:
        for at, cells in chain(head[first + 1 :], rows):
            if len(cells) != width:
                if _filled(cells[width:]) or (len(cells) < named and not ragged):
                    raise InputError(
                        f"Line {at} of {path} has {len(cells)} cells, but the header on line {head[first][0]} has "
                        f"{width}. Mend or remove that line, and quote any cell that holds the delimiter."
                    )
                cells = (cells + [""] * width)[:width]
            if cells != header:  # files that were joined repeat it
                yield cells

    chunks: list[list[pa.Array]] = [[] for _ in names]
    remaining = body()
    while chunk := list(islice(remaining, _CHUNK_CELLS // width + 1)):
        for column, cells in zip(chunks, zip(*chunk, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    columns = [trimmed(pa.chunked_array(column, pa.string())) for column in chunks]
    return pa.Table.from_arrays(columns, names)


def trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    column = pc.utf8_trim_whitespace(column)
    return pc.if_else(pc.equal(column, ""), None, column)
