"""Reads the rows of a CSV or TSV file. DuckDB's sniffer finds the delimiter."""

import csv
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path

from evalq.errors import InputError
from evalq.tasks.data.grid import NumberedRow
from evalq.tasks.data.text import MAX_LINE_CHARACTERS, Charset, text_lines

_DELIMITERS = ",;\t|"
_SNIFFED_LINES = 200
_SNIFF = """SELECT Delimiter FROM sniff_csv(
    ?, ignore_errors = ?, max_line_size = ?, all_varchar = true, quote = ?, escape = '"', comment = '')"""


def delimited_rows(path: Path, charset: Charset) -> Iterator[NumberedRow]:
    """The rows of a CSV or TSV file, each with its line number."""
    head = list(islice(lines := text_lines(path, charset), _SNIFFED_LINES))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    if head and head[0].startswith("sep=") and head[0][5:] == "\n":  # Excel's own first line
        delimiter, head[0] = head[0][4], "\n"
    else:
        delimiter = _delimiter(path, head)
    again = partial(text_lines, path, Charset(charset.encoding, lambda note: None))
    if _is_unquoted(path, again, delimiter):
        yield from enumerate((line.rstrip("\n").split(delimiter) for line in chain(head, lines)), 1)
        return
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


def _is_unquoted(path: Path, lines: Callable[[], Iterator[str]], delimiter: str) -> bool:
    """Whether a quotation mark that opens a cell is a part of its text, as in most TSV files of sentences.

    A spreadsheet quotes only a cell that needs it, or else all text, and doubles the marks inside.
    """
    width, marks, line_of_comma = 0, Counter[str](), 0
    for at, line in enumerate(lines(), 1):
        cells = line.split(delimiter)
        if line.strip() and (width > 1 or len(cells) > 1):  # what is above the header is a title
            if (width and len(cells) != width) or (not width and line.lstrip().startswith('"')):
                return False
            width = len(cells)
            if '"' in line or (delimiter == "\t" and "," in line):
                found = Counter(map(_marks_of, cells))
                found["unclosed"] = line.count('"') % 2
                marks, line_of_comma = marks + found, at if found["quoted comma"] else line_of_comma
    if marks["open"] or delimiter != "\t":
        return marks["open"] > 0 and not marks["doubled"] and (delimiter == "\t" or not marks["unclosed"])
    if marks["doubled"]:
        return False
    if marks["needless"] or marks["inner"] or marks["bare comma"]:
        return True
    if marks["quoted comma"] == 1:
        raise InputError(
            f"Line {line_of_comma} of {path} has a cell in quotation marks, which may be its own or a spreadsheet's. "
            'Remove them, or to keep them write three at each end, as in """Stop, thief""". Or save it as CSV.'
        )
    return False


def _marks_of(cell: str) -> str:
    """What the quotation marks of a cell say about how its file was written."""
    text = cell.strip()
    if not text.startswith('"'):
        return "inner" if '"' in text else "bare comma" if "," in text else "none"
    if len(text) < 2 or not text.endswith('"') or '"' in text[1:-1].replace('""', ""):
        return "open"
    return "doubled" if '""' in text[1:-1] or text == '""' else "quoted comma" if "," in text else "needless"


def _delimiter(path: Path, head: list[str]) -> str:
    """DuckDB's choice, or the one that the file's name promises if that cuts as many lines alike."""

    def even_rows(delimiter: str) -> int:
        readings = csv.reader(head, delimiter=delimiter, skipinitialspace=True), (line.split("\t") for line in head)
        widths = (Counter(len(row) for row in rows if row[1:]) for rows in readings[: 1 + (delimiter == "\t")])
        return max(max(counts.values(), default=0) for counts in widths)

    return max(["\t" if path.suffix.lower() == ".tsv" else ",", *_sniffed("".join(head))], key=even_rows)


def _sniffed(text: str) -> Iterator[str]:
    """DuckDB's choices: if some rows may be damaged, if titles may stand above the header, and if nothing is quoted."""
    import duckdb

    with tempfile.NamedTemporaryFile(suffix=".csv") as sample, duckdb.connect() as database:
        longest = Path(sample.name).write_bytes(text.encode()) + 1024
        for damaged, quote in ((True, '"'), (False, '"'), (True, "")):
            with suppress(duckdb.InvalidInputException):
                ((delimiter,),) = database.execute(_SNIFF, [sample.name, damaged, longest, quote]).fetchall()
                yield from set(delimiter) & set(_DELIMITERS) & set(text)
