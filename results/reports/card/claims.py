"""Reads the file of `--published`: the numbers that a model card or a paper gives."""

import csv
import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from evalq.errors import InputError

_KEYS = ("benchmark", "k", "metric")
_EXAMPLE = "Its header is benchmark, perhaps k and metric, and then a column for each model."
_BLANK = ("", "-", "–", "—", "n/a")
_MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class Claim:
    """A published score, on the scale that reports print."""

    model: str
    benchmark: str
    value: float
    k: int | None = None
    metric: str = ""


def read_claims(path: Path) -> list[Claim]:
    """From a CSV file, a TSV file or a Markdown table, with benchmarks in rows and models in columns."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"{path} is too large for a table of published scores. {_EXAMPLE}")
        header, *rows = _rows(content.decode("utf-8-sig")) or [[]]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Give --published a table of scores.") from None
    except (UnicodeDecodeError, csv.Error):
        raise InputError(f"{path} is no table in UTF-8. {_EXAMPLE}") from None
    header = [name.lower() if name.lower() in _KEYS else name for name in header]
    if "benchmark" not in header or not set(header) - {*_KEYS, ""}:
        raise InputError(f"{path} is no table of published scores. {_EXAMPLE}")
    if len(set(header)) < len(header):
        raise InputError(f"{path} has two columns of one name. Give each model one.")
    if longer := next((row for row in rows if any(row[len(header) :])), None):
        raise InputError(f'The row "{longer[0]}" of {path} has more cells than the header. Write 52,3 as 52.3.')
    return [claim for row in rows for claim in _claims(dict(zip(header, row, strict=False)), path)]


def _rows(text: str) -> list[list[str]]:
    lines = [line.strip() for line in text.splitlines() if line.strip().startswith("|")]
    if lines:
        rows = [
            line.removeprefix("|").removesuffix("|").replace("\\", "").split("|")
            for line in lines
            if line.strip("|:- ")
        ]
    else:
        rows = list(csv.reader(io.StringIO(text), delimiter="\t" if "\t" in text.partition("\n")[0] else ","))
    return [[cell.strip(" *") for cell in row] for row in rows if any(row)]


def _claims(row: Mapping[str, str], path: Path) -> Iterator[Claim]:
    benchmark, k = row.get("benchmark", ""), row.get("k", "")
    if k.lower() not in _BLANK and not k.isdecimal():
        raise InputError(f'{path} gives {benchmark} a k of "{k}". Write a whole number, or leave it empty.')
    for model, text in row.items():
        if model not in _KEYS and text.lower() not in _BLANK:
            try:
                value = float(text.removesuffix("%"))
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise InputError(f'{path} has "{text}" for {model} on {benchmark}. Write a number, or leave it empty.')
            yield Claim(model, benchmark, value, int(k) if k.isdecimal() else None, row.get("metric", ""))
