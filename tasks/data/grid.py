"""Finds the table in rows of text cells, as a CSV file or a sheet holds them."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from evalq.errors import InputError

MAX_COLUMNS = 20_000
_HEAD_ROWS = 200
_CHUNK_CELLS = 200_000

NumberedRow = tuple[int, list[str]]


def table_from(numbered: Iterable[NumberedRow], path: Path) -> pa.Table:
    """The rows as text columns under their header. Titles and blank rows are passed over."""
    rows = (row for row in numbered if "".join(row[1]).strip())
    if not (head := list(islice(rows, _HEAD_ROWS))):
        raise InputError(f"{path} is empty. It needs a header and rows.")
    # A title fills few cells. The header is the first row that is nearly as full as the usual row.
    filled = [sum(1 for cell in cells if cell.strip()) for _, cells in head]
    usual = sorted(filled)[len(head) // 2]
    first = next(at for at, count in enumerate(filled) if count >= max(usual // 2 + 1, usual - 1))
    header_line, header = head[first]
    width, named = checked_width(path, len(header)), max(at for at, name in enumerate(header, 1) if name.strip())

    def fitted(at: int, cells: list[str]) -> list[str]:
        if len(cells) < named or "".join(cells[width:]).strip():
            raise InputError(
                f"Line {at} of {path} has {len(cells)} cells, but the header on line {header_line} has {width}. "
                "Fix or remove that line, and quote any cell that holds the delimiter."
            )
        return (cells + [""] * width)[:width]

    fitting = (cells if len(cells) == width else fitted(at, cells) for at, cells in chain(head[first + 1 :], rows))
    body = (cells for cells in fitting if cells != header)  # files that were joined repeat it
    chunks = iter(lambda: list(islice(body, _CHUNK_CELLS // width + 1)), [])
    lists = pa.chunked_array(chunks, pa.list_(pa.string()))
    return pa.Table.from_arrays([pc.list_element(lists, at) for at in range(width)], header)


def checked_width(path: Path, columns: int) -> int:
    if columns > MAX_COLUMNS:
        raise InputError(f"{path} has {columns:,} columns, over the limit of {MAX_COLUMNS:,}.")
    return columns
