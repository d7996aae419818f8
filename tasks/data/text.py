"""Text files and JSON Lines as people save them."""

import codecs
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from evalq.errors import InputError

MAX_FILE_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 16 << 20
MAX_JSON_DEPTH = 100


def size_text(size: int) -> str:
    return next(f"{size >> shift} {unit}" for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")) if size >> shift)


def check_file(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is over the limit of {size_text(limit)}. Make it smaller.")


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        for encoding in (json.detect_encoding(file.read(4)), "cp1252"):
            file.seek(0)
            try:
                if not any(
                    "\0" in text for text in codecs.iterdecode(iter(partial(file.read, 1 << 20), b""), encoding)
                ):
                    return encoding
            except UnicodeError:
                continue
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def text_lines(path: Path) -> Iterator[str]:
    """The lines of a file in UTF-8, UTF-16, UTF-32 or Windows-1252. Every kind of line end becomes `\\n`."""
    check_file(path)
    try:
        with path.open(encoding=_encoding(path)) as file:
            for at, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    limit = f"{MAX_LINE_CHARACTERS:,} characters"
                    raise InputError(f"Line {at} of {path} is over the limit of {limit}. Split or remove it.")
                yield line.lstrip("\ufeff")  # files that were joined carry each one's mark
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None


def _too_deep(value: object) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_JSON_DEPTH + 1):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    return bool(level)


def _decoded(decoder: json.JSONDecoder, text: str, path: Path, line: int) -> Any:
    try:
        value = decoder.decode(text)
        if text.count("[") + text.count("{") > MAX_JSON_DEPTH and _too_deep(value):
            raise RecursionError
        if "\\ud" in text.lower():
            json.dumps(value, ensure_ascii=False).encode()  # half a surrogate pair is no text
    except RecursionError:
        raise InputError(f"Line {line} of {path} is nested over {MAX_JSON_DEPTH} levels deep. Flatten it.") from None
    except ValueError as error:
        line, cause = line + getattr(error, "lineno", 1) - 1, getattr(error, "msg", error)
        raise InputError(f"Line {line} of {path} is not valid JSON ({cause}). Write one object a line.") from None
    return value


def read_json_lines(path: Path, *, numbers_as_written: bool = False) -> Iterator[dict[str, Any]]:
    """An object a line, or one array of objects."""
    number = str if numbers_as_written else None
    decoder, lines = json.JSONDecoder(parse_float=number, parse_int=number), text_lines(path)
    for at, line in enumerate(lines, 1):
        if at == 1 and line.lstrip().startswith("["):
            rows = _decoded(decoder, line + "".join(lines), path, at)
        else:
            rows = [_decoded(decoder, line.strip(), path, at)] if line.strip() else []
        if not all(isinstance(row, dict) for row in rows):
            raise InputError(f"Line {at} of {path} is not a JSON object. Write one object a line.")
        yield from rows
