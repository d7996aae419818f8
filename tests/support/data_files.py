"""Small data files for tests. All of their rows are model-written."""

import json

from evalq.tasks.data.sources import Sources
from evalq.tasks.selection import benchmark_named


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def data_folder(folder, benchmark, test, demos=()):
    write_rows(folder / benchmark / "test.jsonl", test)
    write_rows(folder / benchmark / "demos.jsonl", demos)
    return Sources(folder / "cache", folder)


def questions(count, word="thing"):
    return [{"question": f"what is {word} {at}", "answer": [f"{word} {at * 7}"]} for at in range(count)]


def table(folder, content, target, name="table.csv"):
    """A user's table as a benchmark, and the sources to freeze it with."""
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return benchmark_named(f"{folder / name}:{target}"), Sources(folder / "cache")


def task(folder, text, rows=None, name="mine.yaml"):
    """A task file as a benchmark, and the sources to freeze it with."""
    if rows is not None:
        write_rows(folder / "rows.jsonl", rows)
    (folder / name).write_text(text)
    return benchmark_named(str(folder / name)), Sources(folder / "cache")
