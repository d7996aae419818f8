"""Prepares the rows of HumanEval+, MBPP+ and CRUXEval."""

from collections.abc import Iterator

from evalq.tasks.data.splits import Row

_PLUS_SECONDS = 40
"""Of processor time for a program. These benchmarks have up to a thousand tests for one."""


def humanevalplus(rows: list[Row]) -> Iterator[Row]:
    return (row | {"cpu_seconds": _PLUS_SECONDS} for row in rows)


def mbppplus(rows: list[Row]) -> Iterator[Row]:
    """Gives the rows MBPP's columns. `test` holds all tests, and the first original one is shown as the `example`."""
    for row in rows:
        tests = {"test_setup_code": "\n".join(row["test_imports"]), "test_list": [row["test"]]}
        shown = {"text": row["prompt"], "example": row["test_list"][0], "code": row["code"]}
        yield tests | shown | {"id": row["task_id"], "cpu_seconds": _PLUS_SECONDS}


def cruxeval(rows: list[Row]) -> Iterator[Row]:
    """Each function is asked about twice: for its input, and for its output."""
    return (row | {"wanted": wanted} for row in rows for wanted in ("input", "output"))


STEPS = (humanevalplus, mbppplus, cruxeval)
