"""Streams a training corpus in blocks of bounded size: text and JSON Lines, plain or compressed, and Parquet."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any, AnyStr, Literal

from evalq.errors import InputError
from evalq.tasks.data.text import size_text

BLOCK_BYTES = 2 << 20
MAX_DOCUMENT_BYTES = 64 << 20
_OVERLAP = 2048  # of one piece of text, repeated in the next, so that a run of words across the cut is whole there
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_SPREAD_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{\s*\n)")
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("evalq-cp1252", _as_cp1252)


@dataclass(frozen=True)
class Block:
    kind: Literal["text", "json", "arrow"]
    content: Any
    stored_bytes: int
    """How much of the file it took up."""
    first_line: int = 1


def corpus_files(corpus: Sequence[Path]) -> tuple[dict[Path, int], dict[str, str]]:
    """Each file once, in order, with its size; and what could not be listed. Hidden files in folders are left out."""
    files: dict[Path, int] = {}
    problems: dict[str, str] = {}
    seen: set[Path] = set()

    def visit(path: Path) -> None:
        try:
            if (real := Path(os.path.realpath(path))) in seen:
                return
            seen.add(real)
            if path.is_dir():
                for child in sorted(path.iterdir()):
                    if not child.name.startswith("."):
                        visit(child)
            elif path.is_file():
                files[path] = path.stat().st_size
            else:
                problems[str(path)] = "it is a broken link, a pipe or a device, not a file"
        except OSError as error:
            problems[str(path)] = str(error.strerror)

    for path in corpus:
        if not os.path.lexists(path):
            raise InputError(f"There is no file or folder {path}. Check --corpus.")
        visit(path)
    if not files and not problems:
        raise InputError(f"The corpus {' '.join(map(str, corpus))} holds no files. Check --corpus.")
    return files, problems


def _zstd(file: IO[bytes]) -> Any:
    import pyarrow  # unlike the zstandard package, it notices a file that is cut short

    return pyarrow.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".zst": _zstd,
    ".zstd": _zstd,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def blocks(path: Path) -> Generator[Block]:
    """Raises whatever the file's reader raises, after the blocks that came before the damage."""
    suffixes = [suffix.lower() for suffix in path.suffixes] or [""]
    if suffixes[-1] in (".parquet", ".pq"):
        yield from _parquet(path)
        return
    with path.open("rb") as file:
        stream = _UNPACKERS[suffixes.pop()](file) if suffixes[-1] in _UNPACKERS else file
        chunks = _utf8(iter(partial(stream.read, BLOCK_BYTES), b""))
        is_json = bool(suffixes) and suffixes[-1] in (".jsonl", ".ndjson", ".json")
        if suffixes[-1:] == [".json"]:
            chunks = _on_one_line_if_spread(chunks)
        position, line = 0, 1
        for piece in _whole_lines(chunks) if is_json else overlapping(chunks, (b" ", b"\n")):
            stored, position = file.tell() - position, file.tell()
            yield Block("json" if is_json else "text", piece, stored, line)
            line += piece.count(b"\n") if is_json else 0


def _utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        texts = codecs.iterdecode(chain([first], chunks), json.detect_encoding(first), "replace")
        yield from (text.encode() for text in texts)
    elif len(_CONTROL.findall(start := first[:4096])) > len(start) // 20:
        raise InputError("it is not text, or is packed in a way that its name does not tell")
    else:
        yield from chain([first], chunks)


def _on_one_line_if_spread(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """A .json file holds a value a line, or one value over many lines."""
    first = next(chunks, b"")
    spread = _SPREAD_JSON.match(first)
    for chunk in chain([first], chunks):
        yield chunk.translate(None, b"\r\n") if spread else chunk


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = bytearray()
    for chunk in chunks:
        if cut := (chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1):
            yield bytes(rest) + chunk[:cut]
            rest.clear()
        rest += chunk[cut:]
        if len(rest) > MAX_DOCUMENT_BYTES:
            raise InputError(f"it has a record over the limit of {size_text(MAX_DOCUMENT_BYTES)}")
    yield bytes(rest)


def overlapping(chunks: Iterable[AnyStr], spaces: tuple[AnyStr, AnyStr]) -> Iterator[AnyStr]:
    """The chunks, cut again at spaces, each starting with the end of the one before."""

    def space_before(text: AnyStr, end: int) -> int:
        found = max(text.rfind(space, max(end - _OVERLAP, 0), end) for space in spaces)
        return found if found >= 0 else end

    text = spaces[0][:0]
    for chunk in chunks:
        if len(text) > 4 * _OVERLAP:
            cut = space_before(text, len(text))
            yield text[:cut]
            text = text[space_before(text, cut - _OVERLAP) :]
        text += chunk
    yield text


def _parquet(path: Path) -> Iterator[Block]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=BLOCK_BYTES, pre_buffer=False) as file:
        about, stored = file.metadata, path.stat().st_size
        for number in range(about.num_row_groups):
            group = about.row_group(number)
            rows = min(max(BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), 8192)
            for batch in file.iter_batches(rows, row_groups=[number], use_threads=False):
                yield Block("arrow", batch, stored * len(batch) // about.num_rows)


def documents(block: Block) -> tuple[list[str], str | None]:
    """A block's documents, each a record's values in their order; and the first thing that is wrong with it."""
    if block.kind == "arrow":
        try:
            columns = [column.to_pylist() for column in block.content.columns]
        except (ValueError, OverflowError) as error:
            return [], f"a column cannot be read ({error})"
        return [_values(row) for row in zip(*columns, strict=True)], None
    text = block.content.decode("utf-8", "evalq-cp1252")
    if block.kind == "text":
        return [text], None
    texts, problem = [], None
    for number, line in enumerate(
        io.StringIO(text, newline=None) if "\r" in text else text.split("\n"), block.first_line
    ):
        if line := line.strip(" \t\n\ufeff"):
            try:
                texts.append(_values(_JSON.decode(line)))
            except (ValueError, RecursionError):
                problem = problem or f"line {number} is not valid JSON"
                texts.append(line)
    return texts, problem


def _values(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list | tuple):
        return " ".join(map(_values, value.values() if isinstance(value, dict) else value))
    if isinstance(value, bytes):
        return "" if _CONTROL.search(value) else value.decode(errors="replace")
    return "" if value is None else str(value)
