"""Reduces a table file to the rows that jobs can use, written out as text."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from evalq.errors import InputError, suggest
from evalq.tasks.data.files import read_table
from evalq.tasks.data.sources import signature, written_whole
from evalq.tasks.data.text import Charset, check_file
from evalq.tasks.packing import digest, pack, unpack
from evalq.tasks.prompting.shots import shuffled
from evalq.tasks.tables.cells import as_loaded, as_written, texts, with_decimal_points
from evalq.tasks.tables.definition import POOL_ROWS, TEST_ROWS, Question, TableRow
from evalq.tasks.tables.ids import looks_like_id
from evalq.tasks.tables.target import TargetKind, numbers_in, read_target

_SMALL_POOL = 32
_CACHE_VERSION = 5


@dataclass(frozen=True)
class TableFile:
    path: Path
    target: str
    kind: TargetKind | None = None
    users: bool = False
    """The user's own file, which may have decimal commas, and whose names the user can fix."""
    prefix: str | None = None
    suffix: str | None = None
    names: dict[str, str] = field(default_factory=dict)
    """Names to show in place of columns' own."""
    values: dict[str, dict[str, str]] = field(default_factory=dict)
    """Per column, values to show in place of its own."""
    encoding: str | None = None
    notes: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    """Columns that neither a prompt nor a baseline gets."""


@dataclass(frozen=True)
class Prepared:
    question: Question
    majority: str
    tests: tuple[TableRow, ...]
    pool: tuple[TableRow, ...]
    """Where demonstrations come from. It shares no row with `tests`."""
    written: tuple[str, ...]
    """Each test row's cells as the file has them, to look for in a corpus."""
    notes: tuple[str, ...]
    cells: dict[str, Any]
    """The same rows for a classifier: see `_typed_cells`."""


def _shown(name: str) -> str:
    return name.replace(".", "_").replace("__", "_")


def features(table: pa.Table, file: TableFile, rows: Sequence[int], *, authors_loader: bool) -> list[str]:
    """Each row's cells as sentences, without the target."""
    sentences: list[list[str]] = [[] for _ in rows]
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name != file.target:
            shown, mapping = file.names.get(name) or _shown(name), file.values.get(name, {})
            cells = (as_loaded if authors_loader else as_written)(column, rows)
            written = texts(column.take(rows)) if mapping else cells
            for sentence, cell, key in zip(sentences, cells, written, strict=True):
                sentence.append(f"The {shown} is {mapping.get(key or '', cell)}.")
    return [" ".join(sentence) for sentence in sentences]


def _typed_cells(table: pa.Table, rows: Sequence[int]) -> dict[str, Any]:
    """The columns' names, which of them hold only numbers in these rows, and each row's cells by its id."""
    columns: list[Sequence[float | str | None]] = []
    numeric = []
    for column in table.take(rows).columns:
        numbers = numbers_in(column)
        numeric.append(numbers is not None)
        columns.append(
            texts(column) if numbers is None else [n if math.isfinite(n) else None for n in numbers.tolist()]
        )
    by_id = dict(zip(map(str, rows), zip(*columns, strict=True), strict=True))
    return {"columns": table.column_names, "numeric": numeric, "rows": by_id}


def question_for(file: TableFile, labels: Sequence[str]) -> Question:
    name = file.names.get(file.target) or _shown(file.target)
    prefix, suffix = file.prefix or f"Predict the value of {name}", file.suffix or f"What is the value of {name}"
    return Question(prefix.removesuffix(":") + ":", suffix.removesuffix("?") + "?", tuple(labels))


def prepare(file: TableFile, *, seed: int, authors_loader: bool) -> Prepared:
    origin, notes = file.path.name, list(file.notes)
    table = read_table(file.path, Charset(file.encoding, notes.append), any_names=not file.users)
    for wanted in (file.target, *file.drop):
        if wanted not in table.column_names:
            listed = ", ".join(name[:30] for name in table.column_names[:20])
            advice = suggest(wanted, table.column_names, f"Its columns are {listed}.")
            raise InputError(f'{origin} has no column "{wanted}". {advice}')
    if file.target in file.drop:
        raise InputError(f'"{file.target}" is the target, so it cannot be dropped. It is never a part of a row.')
    whole, table = table, table.drop_columns(list(dict.fromkeys(file.drop)))
    if table.num_columns == 1:
        but = f'"{file.target}"' + " and the dropped ones" * bool(file.drop)
        raise InputError(f"{origin} has no column but {but}, so there is nothing to predict it from.")
    if file.users and (ids := [n for n in table.column_names if n != file.target and looks_like_id(n, table[n])]):
        notes.append(
            f"{', '.join(ids)} may be an id, yet reaches the prompt and the baselines; "
            f"end the task with :drop={','.join([*file.drop, *ids])} to leave it out"
        )
    if file.users:
        table, rewritten = with_decimal_points(table, origin, keep=file.target if file.kind == "classes" else None)
        if rewritten:
            notes.append(f"numbers were read as written with decimal commas in {', '.join(rewritten[:8])}")
    target = read_target(table[file.target], file.kind, f'Column "{file.target}" of {origin}')
    labels = [file.values.get(file.target, {}).get(label, label) for label in target.labels]
    if file.users:
        taken = {
            "classes": f"{len(labels)} classes (add :number for quartiles)",
            "number": "a number, in quartile classes (add :classes to keep its values)",
        }
        notes.append(f"the target was taken as {taken[target.kind]}")

    usable = np.flatnonzero(target.codes >= 0)
    if dropped := table.num_rows - len(usable):
        notes.append(f"{dropped:,} rows without a target were dropped")
    tests = min(TEST_ROWS, len(usable) - min(_SMALL_POOL, len(usable) // 2))
    picked = [int(usable[at]) for at in islice(shuffled(len(usable), seed, "rows"), tests + POOL_ROWS)]
    sentences = features(table, file, picked, authors_loader=authors_loader)
    rows = tuple(TableRow(str(at), text, labels[target.codes[at]]) for at, text in zip(picked, sentences, strict=True))
    offered = dict.fromkeys(labels[at] for at in shuffled(len(labels), seed, "labels"))
    majority = labels[np.bincount(target.codes[usable]).argmax()]
    columns = (table[name] if name in table.column_names else whole[name] for name in whole.column_names)
    cells = zip(*(texts(column.take(picked[:tests])) for column in columns), strict=True)
    written = tuple(" ".join(filter(None, row)) for row in cells)
    question, typed = question_for(file, list(offered)), _typed_cells(table.drop_columns(file.target), picked)
    return Prepared(question, majority, rows[:tests], rows[tests:], written, tuple(notes), typed)


def prepare_once(file: TableFile, cache: Path, *, seed: int, authors_loader: bool) -> Prepared:
    """`prepare`, remembered for as long as the file stays the same."""
    check_file(file.path)
    key = digest([_CACHE_VERSION, asdict(file) | {"path": signature(file.path)}, seed, authors_loader])
    path = cache / "tables" / key
    if path.exists():
        return _PREPARED.validate_python(unpack(path.read_bytes()))
    prepared = prepare(file, seed=seed, authors_loader=authors_loader)
    with written_whole(path) as part:
        part.write_bytes(pack(_PREPARED.dump_python(prepared)))
    return prepared


_PREPARED = TypeAdapter(Prepared)
