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
import pyarrow.parquet

from evalq.errors import EvalqError, InputError, describe
from evalq.tasks.data.grid import MAX_COLUMNS, delimited_lines, table_from, trimmed
from evalq.tasks.data.text import MAX_FILE_BYTES, check_file, read_json_lines, size_text, text_lines


def cell_text(value: Any) -> str | None:
    """A typed value as a CSV file would hold it."""
    if value is None or value != value:
        return None
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _text_table(names: list[str], columns: list[list[Any]]) -> pa.Table:
    arrays = [pa.chunked_array([[cell_text(value) for value in column]], pa.string()) for column in columns]
    return pa.Table.from_arrays([trimmed(array) for array in arrays], names)


def _delimited(path: Path) -> pa.Table:
    return table_from(delimited_lines(path), path)


def _json_lines(path: Path) -> pa.Table:
    rows = list(read_json_lines(path, numbers_as_written=True))
    names = list(dict.fromkeys(name for row in rows for name in row))
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{path} has {len(names):,} different fields, over the limit of {MAX_COLUMNS:,}.")
    return _text_table(names, [[row.get(name) for row in rows] for name in names])


def _arff(path: Path) -> pa.Table:
    import arff

    # Declared as strings, numbers keep their spelling.
    numeric = r"(?im)^([ \t]*@attribute[ \t]+(?:'.*?'|\".*?\"|\S+))[ \t]+(?:numeric|real|integer|date)\b.*$"
    parsed = arff.loads(re.sub(numeric, r"\1 string", "".join(text_lines(path))))
    names = [name for name, _ in parsed["attributes"]]
    return _text_table(names, [[row[at] for row in parsed["data"]] for at in range(len(names))])


def read_parquet(path: Path, limit: int = MAX_FILE_BYTES) -> pa.Table:
    """Its size is checked before repeated values are spelt out, since a small file can hold any number of them."""
    try:
        about = pyarrow.parquet.read_metadata(path)
        chunks = [about.row_group(at).column(i) for at in range(about.num_row_groups) for i in range(about.num_columns)]
        _check_unpacked(path, sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks), limit)
        texts = [field.name for field in about.schema.to_arrow_schema() if is_text(field.type)]
        with pyarrow.parquet.ParquetFile(path, read_dictionary=texts) as file:
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({describe(error)}). Export it again.") from error
    _check_unpacked(path, sum(_spelt_out(chunk) for column in table.columns for chunk in column.chunks), limit)
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return pa.Table.from_arrays(columns, table.column_names)


def _spelt_out(array: pa.Array) -> int:
    if pa.types.is_dictionary(array.type) and is_text(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py())
    return int(array.nbytes)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _parquet(path: Path) -> pa.Table:
    table = read_parquet(path)
    names, columns = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not re.fullmatch(r"__index_level_\d+__", name):  # pandas' row labels
            names.append(name)
            columns.append(trimmed(column) if is_text(column.type) else column)
    return pa.Table.from_arrays(columns, names)


def _workbook(path: Path) -> pa.Table:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.simplefilter("ignore")  # about styles and extensions that are of no use here
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {}
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                sheet.reset_dimensions()
                lines = [[_sheet_cell(cell) for cell in row] for row in sheet.iter_rows()]
                if sum(1 for cells in lines if sum(map(bool, cells)) > 1) > 1:
                    sheets[sheet.title] = lines
    if len(sheets) != 1:
        found = f"tables on the sheets {', '.join(sheets)}" if sheets else "no table"
        raise InputError(f"{path} has {found}. Save the one to evaluate as a file of its own.")
    (lines,) = sheets.values()
    width = max(map(len, lines))
    return table_from(((at, cells + [""] * (width - len(cells))) for at, cells in enumerate(lines, 1)), path)


def _sheet_cell(cell: Any) -> str:
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))  # a code such as 007, kept as a number
    return cell_text(cell.value) or ""


def _check_unpacked(path: Path, size: int, limit: int = MAX_FILE_BYTES) -> None:
    if size > limit:
        raise InputError(f"{path} unpacks to over the limit of {size_text(limit)}. Use a sample of its rows.")


READERS: dict[str, Callable[[Path], pa.Table]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".arff": _arff,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".xlsx": _workbook,
}


def read_table(path: Path) -> pa.Table:
    """A table with distinct column names. A column without a name is taken for row labels or margin, and dropped."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path} is not a kind of table that evalq reads. Save it as one of {', '.join(READERS)}.")
    check_file(path)
    try:
        table = reader(path)
    except EvalqError:
        raise
    except Exception as error:  # each parser has its own ways to fail on a damaged file
        raise InputError(f"{path} cannot be read as {path.suffix} ({describe(error)}). Export it again.") from error
    names = [name.strip() for name in table.column_names]
    if doubled := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f'{path} has more than one column named "{doubled[0]}". Give each its own name.')
    if table.num_rows == 0:
        raise InputError(f"{path} has no rows. It needs a header and rows below it.")
    kept = [at for at, name in enumerate(names) if name]
    for at, name in enumerate(names):
        if not name and kept and at > kept[0] and table.column(at).null_count < table.num_rows:
            raise InputError(f"Column {at + 1} of {path} has values but no name. Name it in the header, or remove it.")
    return table.rename_columns(names).select(kept)
