"""Reads the data files of a task as rows."""

from collections.abc import Iterator
from pathlib import Path

from evalq.errors import InputError
from evalq.tasks.data.splits import Row
from evalq.tasks.data.text import UNNAMED, Charset, check_file, read_json_lines, size_text, text_lines

MAX_DATA_BYTES = 256 << 20
PASSAGE_CHARACTERS = 4000


def read_rows(paths: list[Path], limit: int, charset: Charset = UNNAMED) -> Iterator[Row]:
    for path in paths:
        check_file(path, limit)
    if sum(path.stat().st_size for path in paths) > limit:
        raise InputError(f"its {len(paths)} files are over the limit of {size_text(limit)}. Use fewer.")
    for path in paths:
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json", ".gz"):
            yield from read_json_lines(path, charset)
        elif path.suffix.lower() in (".txt", ".md"):
            yield from _passages(text_lines(path, charset))
        else:
            yield from _table_rows(path, limit, charset)


def _passages(lines: Iterator[str]) -> Iterator[Row]:
    """Plain text, cut at line ends, so that a score has many parts to take its interval from."""
    text = ""
    for line in lines:
        if len(text) >= PASSAGE_CHARACTERS and line.strip():
            yield {"text": text}
            text = ""
        text += line
    if text.strip():
        yield {"text": text}


def _table_rows(path: Path, limit: int, charset: Charset) -> Iterator[Row]:
    from evalq.tasks.data.files import read_parquet, read_table

    if path.suffix.lower() in (".parquet", ".pq"):
        for batch in read_parquet(path, limit).to_batches(1024):
            yield from batch.to_pylist()
    else:
        for row in read_table(path, charset).to_pylist():
            yield {name: cell or "" for name, cell in row.items()}
