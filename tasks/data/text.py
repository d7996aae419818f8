"""Text files and JSON Lines as people save them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalq.errors import InputError

MAX_FILE_BYTES = 4 << 30
MAX_LINE_CHARACTERS = 16 << 20


def check_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Use a sample of its rows.")


def read_text(path: Path) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252, with any line ends."""
    check_file(path)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check its permissions.") from None
    for encoding in (json.detect_encoding(data), "cp1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def read_json_lines(path: Path, *, numbers_as_written: bool = False) -> Iterator[dict[str, Any]]:
    number = str if numbers_as_written else None
    decoder = json.JSONDecoder(parse_float=number, parse_int=number)
    for at, line in enumerate(read_text(path).split("\n"), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"Line {at} of {path} is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            row = decoder.decode(line)
            if "\\ud" in line.lower():
                json.dumps(row, ensure_ascii=False).encode()  # half a surrogate pair is no text
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
            raise InputError(f"Line {at} of {path} is not valid JSON ({cause}). Write one object a line.") from None
        if not isinstance(row, dict):
            raise InputError(f"Line {at} of {path} is not a JSON object. Write one object a line.")
        yield row
