"""Tells a column that only names its rows from one that describes them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalq.tasks.tables.cells import texts
from evalq.tasks.tables.target import numbers_in

_FEW_ROWS, _SAMPLE = 10, 1000
_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|index|nr|no))$|[a-z](Id|ID)$")
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z\d_-]+")
_DATE = re.compile(r"(?i)\d+-[a-z]{3}-\d+|\d{4}-[wq]\d+")


def looks_like_id(name: str, column: pa.ChunkedArray) -> bool:
    """Whether no two rows share a value, and it has an id's name, counts the rows, or holds codes such as A-1043."""
    if len(column) <= _FEW_ROWS or pc.count_distinct(column).as_py() < len(column):
        return False
    if _NAME.search(name):
        return True
    if (numbers := numbers_in(column)) is not None:
        return bool((np.diff(np.sort(numbers)) == 1).all())
    return all(text and _CODE.fullmatch(text) and not _DATE.fullmatch(text) for text in texts(column[:_SAMPLE]))
