"""Text files and JSON Lines as people save them."""

import codecs
import gzip
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pydantic_core

from evalq.errors import InputError, describe

MAX_FILE_BYTES = 4 << 30
MAX_GZIP_BYTES = 256 << 20
MAX_LINE_CHARACTERS = 16 << 20
MAX_JSON_DEPTH = 100
_SPARE_DEPTH = 200 - MAX_JSON_DEPTH  # pydantic's parser stops at 200 levels
_NAME_THE_ENCODING = "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a surrogate stands for a byte that could not be decoded


def size_text(size: int) -> str:
    return next(f"{size >> shift} {unit}" for shift, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")) if size >> shift)


def check_file(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    check_size(path, path.stat().st_size, limit, "is")


def check_size(path: Path, size: int, limit: int = MAX_FILE_BYTES, verb: str = "unpacks to") -> None:
    if size > limit:
        raise InputError(f"{path} {verb} over the limit of {size_text(limit)}. Make it smaller.")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Give one message for the many ways in which codecs and parsers fail on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as {kind} ({describe(error)}). Check it, or save it again.") from error


@dataclass(frozen=True)
class Charset:
    """How bytes become text: as Unicode if they are that, and else in the `encoding` that the user names."""

    encoding: str | None = None
    note: Callable[[str], None] = logging.getLogger("evalq").warning

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(f'There is no encoding "{self.encoding}". Name one such as cp1251 or shift_jis.') from None

    def of(self, path: Path, head: bytes, rest: Iterable[bytes] = ()) -> str:
        """A file's encoding. One `--encoding` serves many files, so those that are in Unicode do not take it."""
        found: str = json.detect_encoding(head)
        if found == "utf-8" and self.encoding and not _is_utf8(head, rest):
            found = self.encoding
        if not codecs.lookup(found).name.startswith("utf-8"):
            self.note(f"{path.name} was read as {found}")
        return found


def _is_utf8(head: bytes, rest: Iterable[bytes]) -> bool:
    """Whether the bytes are UTF-8 and no mere ASCII, which some encodings of Japanese also look like."""
    texts = map(codecs.getincrementaldecoder("utf-8")().decode, chain([head], rest))
    try:
        return sum(not text.isascii() for text in texts) > 0
    except UnicodeDecodeError:
        return False


UNNAMED = Charset()


def text_lines(path: Path, charset: Charset = UNNAMED) -> Iterator[str]:
    """The lines of a file. Every kind of line end becomes `\\n`."""
    check_file(path)
    opened, limit = (gzip.open, MAX_GZIP_BYTES) if path.suffix.lower() == ".gz" else (open, MAX_FILE_BYTES)
    with reading(path, "text"):
        with opened(path, "rb") as file:
            chunks = islice(iter(partial(file.read, 1 << 20), b""), (limit >> 20) + 1)
            encoding = charset.of(path, next(chunks, b""), chain(chunks, [b"\n"]))
            check_size(path, file.seek(limit + 1) if opened is gzip.open else 0, limit)
        with opened(path, "rt", encoding=encoding, errors="surrogateescape") as text:
            for at, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(f"Line {at} of {path} is over the limit of {MAX_LINE_CHARACTERS:,} characters.")
                if _NOT_TEXT.search(line):
                    raise InputError(f"Line {at} of {path} is not text in {encoding}. {_NAME_THE_ENCODING}")
                yield line.lstrip("\ufeff")  # files that were joined carry each one's mark


def read_json_lines(path: Path, charset: Charset = UNNAMED, *, as_written: bool = False) -> Iterator[dict[str, Any]]:
    """An object a line, or one array of objects. With `as_written`, numbers stay text."""
    number = str if as_written else None
    decoder, lines = json.JSONDecoder(parse_float=number, parse_int=number), text_lines(path, charset)
    for at, line in enumerate(lines, 1):
        array = at == 1 and line.lstrip().startswith("[")
        text = line + "".join(lines) if array else line.strip()
        try:
            rows = decoder.decode(text) if array else [decoder.decode(text)] if text else []
            if text.count("[") + text.count("{") >= MAX_JSON_DEPTH or "\\ud" in text or "\\uD" in text:
                pydantic_core.from_json("[" * _SPARE_DEPTH + text + "]" * _SPARE_DEPTH)  # also refuses half an emoji
        except (ValueError, RecursionError) as error:
            if "recursion" in str(error):
                raise InputError(f"Line {at} of {path} is nested over {MAX_JSON_DEPTH} levels. Flatten it.") from None
            at, cause = at + getattr(error, "lineno", 1) - 1, getattr(error, "msg", str(error).partition(" at ")[0])
            raise InputError(f"Line {at} of {path} is not valid JSON ({cause}). Write one object a line.") from None
        if not all(isinstance(row, dict) for row in rows):
            raise InputError(f"Line {at} of {path} is not a JSON object. Write one object a line.")
        yield from rows
