"""Reads LiveCodeBench's files, which are too large to hold, and keeps each problem's tests in the user's cache.

A row keeps only the hash of its tests, so they never reach the ledger. The private tests come as pickles, which are
read as data: nothing that they name is imported or called.
"""

import base64
import hashlib
import io
import json
import pickle
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import platformdirs

from evalq.errors import InputError, describe
from evalq.tasks.data.sources import signature, written_whole
from evalq.tasks.data.splits import Format, Row
from evalq.tasks.packing import digest, zstd

MAX_PROBLEM_BYTES = 512 << 20


def _folder() -> Path:
    return platformdirs.user_cache_path("evalq") / "livecodebench"


def tests_file(name: str) -> Path:
    """Where the tests with this hash lie, each as a line of JSON with `input` and `output`."""
    return _folder() / f"{int(name, 16):032x}.jsonl.zst"


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"its tests name {module}.{name}, and only text is read from a pickle")


def _private_tests(field: str) -> Any:
    if field.lstrip().startswith("["):
        return json.loads(field)
    inflating = zlib.decompressobj()
    pickled = inflating.decompress(base64.b64decode(field), MAX_PROBLEM_BYTES)
    if not inflating.eof:
        raise ValueError("its tests are cut off, or over 512 MiB")
    return json.loads(_DataOnly(io.BytesIO(pickled)).load())


def _stored(tests: list[Row]) -> str:
    def lines() -> Iterator[bytes]:
        return (json.dumps({side: str(test[side]) for side in ("input", "output")}).encode() + b"\n" for test in tests)

    if not tests:
        raise ValueError("it has no tests")
    hashed = hashlib.sha256()
    for line in lines():
        hashed.update(line)
    if not (file := tests_file(name := hashed.hexdigest()[:32])).exists():
        with written_whole(file) as part, zstd.open(part, "wb") as out:
            out.writelines(lines())
    return name


def _problem(row: Row) -> Row:
    return {
        "id": row["question_id"],
        "question": row["question_content"],
        "starter_code": row["starter_code"] or "",
        "function": json.loads(row["metadata"] or "{}").get("func_name"),
        "difficulty": row["difficulty"],
        "platform": row["platform"],
        "date": str(row["contest_date"])[:10],
        "tests": _stored([*json.loads(row["public_test_cases"]), *_private_tests(row["private_test_cases"])]),
    }


def _problems(path: Path) -> Iterator[Row]:
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_PROBLEM_BYTES), b""), 1):
            try:
                yield from [_problem(json.loads(line))] if line.strip() else ()
            except (
                ValueError,
                LookupError,
                TypeError,
                AttributeError,
                EOFError,
                pickle.PickleError,
                zlib.error,
            ) as error:
                raise InputError(
                    f"Line {number} of {path} is no problem of LiveCodeBench ({describe(error)})."
                ) from None


def read(paths: list[Path]) -> Iterator[Row]:
    """A file is read once. Its rows are kept beside the tests until it changes, or until some of those are deleted."""
    for path in paths:
        kept = _folder() / f"rows-{digest(signature(path))[:16]}.json"
        rows: list[Row] = json.loads(kept.read_bytes()) if kept.exists() else []
        if not (rows and all(tests_file(row["tests"]).exists() for row in rows)):
            rows = list(_problems(path))
            with written_whole(kept) as part:
                part.write_text(json.dumps(rows))
        yield from rows


FORMAT = Format(lambda name: [name], read, reads_copies=True)
