"""Reads a table file. Text formats give text columns, so that `007` and `NA` stay as they are written."""

import datetime
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalq.errors import InputError
from evalq.tasks.data import text
from evalq.tasks.data.delimited import delimited_rows
from evalq.tasks.data.grid import checked_width, table_from

_PARQUET = (".parquet", ".pq")


def cell_text(value: Any) -> str | None:
    """A typed value as a CSV file would hold it."""
    if value is None or value != value:
        return None
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _json_lines(path: Path, charset: text.Charset) -> pa.Table:
    rows = list(text.read_json_lines(path, charset, as_written=True))
    checked_width(path, len(names := dict.fromkeys(name for row in rows for name in row)))
    return pa.table({name: pa.array([cell_text(row.get(name)) for row in rows], pa.string()) for name in names})


def _arff(path: Path, charset: text.Charset) -> pa.Table:
    import arff

    # Declared as strings, numbers keep their spelling.
    numeric = r"(?im)^([ \t]*@attribute[ \t]+(?:'.*?'|\".*?\"|\S+))[ \t]+(?:numeric|real|integer|date)\b.*$"
    parsed = arff.loads(re.sub(numeric, r"\1 string", "".join(text.text_lines(path, charset))))
    columns = [[cell_text(row[at]) for row in parsed["data"]] for at in range(len(parsed["attributes"]))]
    return pa.table([pa.array(column, pa.string()) for column in columns], [name for name, _ in parsed["attributes"]])


def read_parquet(path: Path, limit: int = text.MAX_FILE_BYTES) -> pa.Table:
    """A Parquet file, measured before its repeated values are spelt out: a small file can hold any number of them."""
    with text.reading(path, "Parquet"), pq.ParquetFile(path) as file:
        about, stated, size = file.metadata, 0, 0
        for group in range(about.num_row_groups):
            chunks = [about.row_group(group).column(at) for at in range(about.num_columns)]
            for chunk, column in zip(chunks, about.schema, strict=True):
                stated += max(chunk.total_uncompressed_size, max(column.length, 4) * chunk.num_values)
            text.check_size(path, stated, limit)
            # Arrow cannot keep delta-encoded text as a dictionary, so that is measured a few rows at a time.
            coded = [chunk.path_in_schema for chunk in chunks if not re.search("DELTA.*ARRAY", str(chunk.encodings))]
            with pq.ParquetFile(path, metadata=about, read_dictionary=coded, arrow_extensions_enabled=False) as packed:
                for batch in packed.iter_batches(1 << 16 if len(coded) == len(chunks) else 64, [group]):
                    text.check_size(path, size := size + sum(map(_spelt_out, batch.columns)), limit)
        table = file.read()
        plain = [each.cast(each.type.value_type) if pa.types.is_dictionary(each.type) else each for each in table]
        return pa.table(plain, table.column_names)


def _spelt_out(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py())
    if isinstance(array, pa.StructArray):
        return sum(map(_spelt_out, array.flatten()))
    return _spelt_out(array.values) if pa.types.is_nested(array.type) else int(array.nbytes)


def _workbook(path: Path) -> pa.Table:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        text.check_size(path, sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # they are about styles
        sheets = {}
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()
            rows = [[_sheet_cell(cell) for cell in row] for row in sheet.rows if sheet.sheet_state == "visible"]
            if sum(1 for cells in rows if sum(map(bool, cells)) > 1) > 1:
                sheets[sheet.title] = rows
    if len(sheets) != 1:
        found = f"tables on the sheets {', '.join(sheets)}" if sheets else "no table"
        raise InputError(f"{path} has {found}. Save the one to evaluate as a file of its own.")
    width = max(map(len, rows := sheets.popitem()[1]))
    return table_from(enumerate((cells + [""] * (width - len(cells)) for cells in rows), 1), path)


def _sheet_cell(cell: Any) -> str:
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # a code such as 007, kept as a number
    return cell_text(cell.value) or ""


READERS: dict[str, Callable[[Path, text.Charset], pa.Table]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), lambda path, charset: table_from(delimited_rows(path, charset), path)),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    **dict.fromkeys(_PARQUET, lambda path, _: read_parquet(path)),
    ".arff": _arff,
    ".xlsx": lambda path, _: _workbook(path),
}


def read_table(path: Path, charset: text.Charset = text.UNNAMED, *, any_names: bool = False) -> pa.Table:
    """A table with trimmed cells, null for an empty one, and distinct names. Row labels and margins are dropped.

    Doubled and missing names are refused, or with `any_names` made up as pandas would.
    """
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path} is not a kind of table that evalq reads. Save it as one of {', '.join(READERS)}.")
    text.check_file(path)
    with text.reading(path, path.suffix):
        table = reader(path, charset)
    if table.num_rows == 0:
        raise InputError(f"{path} has no rows. It needs a header and rows below it.")
    columns: dict[str, pa.ChunkedArray] = {}
    for at, (written, name) in enumerate(zip(table.column_names, distinct_names(table.column_names), strict=True)):
        if is_text((column := table.column(at)).type):
            column = pc.if_else(pc.equal(column := pc.utf8_trim_whitespace(column), ""), None, column)
        pandas_index = path.suffix.lower() in _PARQUET and re.fullmatch(r"__index_level_\d+__", name)
        if pandas_index or not (name or (columns and column.null_count < len(column))):
            continue
        if not (any_names or name):
            raise InputError(f"Column {at + 1} of {path} has values but no name. Name it in the header, or remove it.")
        if not any_names and name != written.strip():
            raise InputError(f'{path} has more than one column named "{written.strip()}". Give each its own name.')
        columns[name or f"Unnamed: {at}"] = column
    return pa.table(columns)


def distinct_names(names: list[str]) -> list[str]:
    """The names without outer spaces. A second `price` becomes `price.1`."""
    distinct, uses = [], Counter[str]()
    for name in map(str.strip, names):
        while name and uses[name]:
            uses[name] += 1
            name = f"{name}.{uses[name] - 1}"
        uses[name] += 1
        distinct.append(name)
    return distinct
