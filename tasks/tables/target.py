"""Turns a target column into labels: its classes as written, or the quartiles of a number."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evalq.errors import InputError
from evalq.tasks.data.files import is_text
from evalq.tasks.tables.cells import MISSING, NUMBER, all_match, texts, without_missing

TargetKind = Literal["classes", "number"]
MAX_CLASSES = 1000
_NO_NUMBER = (*MISSING, "?")
_NO_CLASS = [mark for mark in _NO_NUMBER if mark != "None"]  # beside 1 and 2, None is a count
_FEW_VALUES = 10  # a numeric column with no more than these is taken as classes


@dataclass(frozen=True)
class Target:
    kind: TargetKind
    labels: list[str]
    codes: NDArray[np.int64]
    """Per row, the position of its label, or -1 if it has no target."""


def read_target(column: pa.ChunkedArray, kind: TargetKind | None, what: str) -> Target:
    """`what` names the column in errors. Without `kind` it is inferred, and a column of ids is refused."""
    numbers = numbers_in(column)
    if kind is None:
        distinct = np.unique(numbers[np.isfinite(numbers)]) if numbers is not None else np.array([])
        if len(distinct) == len(column) > _FEW_VALUES and (np.diff(distinct) == 1).all():
            raise InputError(f"{what} counts the rows, like an id. Name another target, or add :number to use it.")
        if len(distinct) > _FEW_VALUES:
            kind = "number"
    if kind == "number":
        if numbers is None:
            raise InputError(f'{what} is not all numbers: it holds "{_first_text(column)}". Fix it, or use :classes.')
        target = _quartiles(numbers)
    else:
        coded = numbers is not None and is_text(column.type)
        target = _classes(without_missing(column, _NO_CLASS) if coded else column)
        rows, classes = int((target.codes >= 0).sum()), len(target.labels)
        if classes > MAX_CLASSES or (kind is None and classes > max(_FEW_VALUES, rows // 2)):
            raise InputError(f"{what} has {classes:,} different values in {rows:,} rows{_id_or_stray(column)}")
        if kind is None and classes > 2 * _FEW_VALUES and _mostly_numbers(column):
            raise InputError(f'{what} is mostly numbers, but holds "{_first_text(column)}". Fix it, or use :classes.')
    if len(target.labels) < 2:
        found = f'only one class, "{target.labels[0]}"' if target.labels else "no values"
        raise InputError(f"{what} has {found}, so there is nothing to predict. Name another target.")
    return target


def numbers_in(column: pa.ChunkedArray) -> NDArray[np.float64] | None:
    """A column's values, with NaN for missing ones, or None if any is no number."""
    if is_text(column.type):
        column = without_missing(column, _NO_NUMBER)
        if not all_match(column, NUMBER):
            return None
        column = pc.utf8_ltrim(column, "+")
    elif not any(test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)):
        return None
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(), dtype=np.float64)


def _first_text(column: pa.ChunkedArray) -> str:
    if is_text(column.type):
        column = without_missing(column, _NO_NUMBER)
        column = column.filter(pc.invert(pc.match_substring_regex(column, f"^(?:{NUMBER})$")))
    return "".join(str(text)[:40] for text in texts(column.drop_null().slice(0, 1)))


def _mostly_numbers(column: pa.ChunkedArray) -> bool:
    if not is_text(column.type):
        return False
    return bool(0.5 < pc.mean(pc.match_substring_regex(without_missing(column), f"^(?:{NUMBER})$")).as_py() < 1)


def _id_or_stray(column: pa.ChunkedArray) -> str:
    if _mostly_numbers(column):
        return f'. They are mostly numbers, but one is "{_first_text(column)}". Fix that cell.'
    return (
        f", like an id or free text (the limit is {MAX_CLASSES:,} classes). Name another target, or write values "
        f'such as "{_first_text(column)}" as plain numbers.'
    )


def _classes(column: pa.ChunkedArray) -> Target:
    distinct = pc.unique(column).drop_null()
    shown = texts(pa.chunked_array([distinct]))
    labels = sorted({label for label in shown if label is not None})
    place = {label: at for at, label in enumerate(labels)}
    codes = np.array([-1 if label is None else place[label] for label in shown] + [-1], dtype=np.int64)
    return Target("classes", labels, codes[pc.index_in(column, distinct).fill_null(-1).to_numpy()])


def _quartiles(values: NDArray[np.float64]) -> Target:
    known = np.isfinite(values)
    codes = np.full(len(values), -1, dtype=np.int64)
    if not known.any():
        return Target("number", [], codes)
    q1, q2, q3 = edges = np.quantile(values[known], [0.25, 0.5, 0.75]).tolist()
    names = [f"less than {q1}", f"between {q1} and {q2}", f"between {q2} and {q3}", f"greater than {q3}"]
    if q3 == values[known].min():  # three quarters are the least value, so all rows would be in the top class
        names, edges = [f"equal to {q3}", f"greater than {q3}"], [np.nextafter(q3, np.inf)]
    occurring, codes[known] = np.unique(np.searchsorted(edges, values[known], side="right"), return_inverse=True)
    return Target("number", [names[at] for at in occurring], codes)
