"""Streams a training corpus in blocks of bounded size: text and JSON Lines, plain or compressed, and Parquet."""

import codecs
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, AnyStr, Literal

from evalq.errors import InputError
from evalq.tasks.data.text import Charset, size_text

BLOCK_BYTES = 2 << 20
MAX_DOCUMENT_BYTES = 64 << 20
_OVERLAP = 2048  # of one piece of text, repeated in the next, so that a run of words across the cut is whole there
_SPREAD_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{\s*\n)")  # one value over many lines
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_COMPRESSIONS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".xz": "xz"}
_KEPT = "surrogateescape"  # a byte that cannot be decoded stays, for `documents` to report
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, strict=False)


@dataclass(frozen=True)
class Block:
    kind: Literal["text", "json", "arrow"]
    content: Any
    end: int = 0
    """How many bytes of the file have been read with it."""
    first_line: int = 1


def corpus_files(paths: Iterable[Path], seen: set[str]) -> Iterator[Path]:
    """Each file once, in order. Hidden files in folders are left out."""
    for path in paths:
        if (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            listable = os.access(path, os.R_OK | os.X_OK) and path.is_dir()
            yield from corpus_files(sorted(path.glob("[!.]*")), seen) if listable else [path]


def blocks(path: Path, charset: Charset) -> Iterator[Block]:
    """A file's blocks. A damaged file gives those before the damage, and then its reader's error."""
    from fsspec.compression import compr

    if not path.is_file():
        raise InputError("it is a broken link, a pipe, a device, or a folder that cannot be listed")
    if path.suffix.lower() in (".parquet", ".pq"):
        yield from _parquet(path)
        return
    compression = _COMPRESSIONS.get(path.suffix.lower())
    ending = (Path(path.stem) if compression else path).suffix.lower()
    with path.open("rb") as file:
        chunks = iter(partial(compr[compression](file, mode="rb").read, BLOCK_BYTES), b"")
        encoding, chunks = charset.of(path, head := next(chunks, b"")), chain([head], chunks)
        if not encoding.startswith("utf-8"):
            chunks = (text.encode(errors=_KEPT) for text in codecs.iterdecode(chunks, encoding, _KEPT))
        chunks = chain([head := next(chunks, b"")], chunks)
        if len(_CONTROL.findall(start := head[:4096])) > len(start) // 20:
            raise InputError("it is not text, or is packed in a way that its name does not tell")
        if ending == ".json" and _SPREAD_JSON.match(head):
            chunks = (chunk.translate(None, b"\r\n") for chunk in chunks)
        is_json, line = ending in (".jsonl", ".ndjson", ".json"), 1
        for piece in _whole_lines(chunks) if is_json else overlapping(chunks, (b" ", b"\n")):
            yield Block("json" if is_json else "text", piece, file.tell(), line)
            line += piece.count(b"\n", 0, None if is_json else _next_start(piece, (b" ", b"\n")))


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        if cut := (chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r") + 1):
            yield rest + chunk[:cut]
        if len(rest := chunk[cut:] if cut else rest + chunk) > MAX_DOCUMENT_BYTES:
            raise InputError(f"it has a record over the limit of {size_text(MAX_DOCUMENT_BYTES)}")
    yield rest


def overlapping(chunks: Iterable[AnyStr], spaces: tuple[AnyStr, AnyStr]) -> Iterator[AnyStr]:
    """The chunks, cut again at spaces, each starting with the end of the one before."""
    text = spaces[0][:0]
    for chunk in chunks:
        if len(text) > 4 * _OVERLAP:
            yield (piece := text[: _space_before(text, len(text), spaces)])
            text = text[_next_start(piece, spaces) :]
        text += chunk
    yield text


def _next_start(piece: AnyStr, spaces: tuple[AnyStr, AnyStr]) -> int:
    """Where in a piece the next one starts."""
    return _space_before(piece, len(piece) - _OVERLAP, spaces)


def _space_before(text: AnyStr, end: int, spaces: tuple[AnyStr, AnyStr]) -> int:
    found = max(text.rfind(space, max(end - _OVERLAP, 0), end) for space in spaces)
    return found if found >= 0 else end


def _parquet(path: Path) -> Iterator[Block]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=BLOCK_BYTES, pre_buffer=False) as file:
        about, done = file.metadata, 0
        for number, group in enumerate(map(about.row_group, range(about.num_row_groups))):
            rows = min(max(BLOCK_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), 512)
            for batch in file.iter_batches(rows, row_groups=[number], use_threads=False):
                yield Block("arrow", batch, path.stat().st_size * (done := done + len(batch)) // about.num_rows)


def documents(block: Block) -> tuple[list[str], str | None]:
    """A block's documents, each a record's values in their order; and the first thing that is wrong with it."""
    if block.kind == "arrow":
        try:
            return [_values(row) for row in zip(*(each.to_pylist() for each in block.content), strict=True)], None
        except (ValueError, OverflowError) as error:
            return [], f"a column cannot be read ({error})"
    text, texts, problem = block.content.decode(errors="replace"), [], None
    # The ends of a piece of text may lie within a letter, and the file may hold that sign itself.
    if "\ufffd" in text and text.strip("\ufffd").count("\ufffd") > block.content.count("\ufffd".encode()):
        line = block.first_line + text.count("\n", 0, text.index("\ufffd", len(text) - len(text.lstrip("\ufffd"))))
        problem = f"line {line} is not text in its encoding; name that, as in --encoding cp1252"
    if block.kind == "text":
        return [text], problem
    lines = re.split("\r\n?|\n", text) if "\r" in text else text.split("\n")
    for number, line in enumerate(lines, block.first_line):
        try:
            texts.append(_values(_JSON.decode(line.strip(" \t\ufeff") or "null")))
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
