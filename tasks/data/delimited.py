"""Reads the rows of a CSV or TSV file. DuckDB's sniffer finds the delimiter."""

import csv
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from evalq.errors import InputError
from evalq.tasks.data.grid import NumberedRow
from evalq.tasks.data.text import MAX_LINE_CHARACTERS, Charset, text_lines

_DELIMITERS = ",;\t|"
_SNIFFED_LINES = 200
_SNIFF = """SELECT Delimiter FROM sniff_csv(
    ?, ignore_errors = ?, max_line_size = ?, all_varchar = true, quote = '"', escape = '"', comment = '')"""


def delimited_rows(path: Path, charset: Charset) -> Iterator[NumberedRow]:
    """The rows of a CSV or TSV file, each with its line number."""
    head = list(islice(lines := text_lines(path, charset), _SNIFFED_LINES))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    if head and head[0].startswith("sep=") and head[0][5:] == "\n":  # Excel's own first line
        delimiter, head[0] = head[0][4], "\n"
    else:
        delimiter = _delimiter(path, head)
    # An open quote would swallow the rest of the file in silence, so a last line is added that must come out alone.
    reader, at = csv.reader(chain(head, lines, ["\n", "\0"]), delimiter=delimiter, skipinitialspace=True), 1
    with suppress(csv.Error):  # a cell over the limit of a line
        for cells in reader:
            if cells == ["\0"]:
                return
            if cells and cells[-1].endswith("\0"):
                break
            yield at, cells
            at = reader.line_num + 1
    raise InputError(f"Line {at} of {path} cannot be read: a quote is never closed. Fix that line.")


def _delimiter(path: Path, head: list[str]) -> str:
    """DuckDB's choice, or the one that the file's name promises if that cuts as many lines alike."""

    def even_rows(delimiter: str) -> int:
        widths = Counter(len(row) for row in csv.reader(head, delimiter=delimiter, skipinitialspace=True) if row[1:])
        return max(widths.values(), default=0)

    return max(["\t" if path.suffix.lower() == ".tsv" else ",", *_sniffed("".join(head))], key=even_rows)


def _sniffed(text: str) -> Iterator[str]:
    """DuckDB's choice if some rows may be damaged, and then its choice if titles may stand above the header."""
    import duckdb

    with tempfile.NamedTemporaryFile(suffix=".csv") as sample, duckdb.connect() as database:
        longest = Path(sample.name).write_bytes(text.encode()) + 1024
        for damaged in (True, False):
            with suppress(duckdb.InvalidInputException):
                ((delimiter,),) = database.execute(_SNIFF, [sample.name, damaged, longest]).fetchall()
                yield from set(delimiter) & set(_DELIMITERS) & set(text)
