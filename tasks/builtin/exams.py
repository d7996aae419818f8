"""Reads GPQA and MMLU-Redux."""

from collections.abc import Iterator
from pathlib import Path

from evalq.errors import InputError, describe
from evalq.tasks.data.splits import Format, Row
from evalq.tasks.packing import digest
from evalq.tasks.prompting.shots import shuffled


def gpqa(rows: list[Row]) -> Iterator[Row]:
    """The right option has a column of its own, so the `options` are shuffled, with the question as the seed."""
    for row in rows:
        columns = ("Correct Answer", *(f"Incorrect Answer {n}" for n in (1, 2, 3)))
        question = row["Question"].strip()
        order = list(shuffled(len(columns), 0, digest(question)))
        options = [str(row[columns[at]]).strip() for at in order]
        domain = row.get("High-level domain") or ""
        yield {"question": question, "options": options, "right": order.index(0), "domain": domain}


def _read_redux(paths: list[Path]) -> Iterator[Row]:
    """The hub has an Arrow file in a folder for each subject. A copy in one file names the subject in each row."""
    import pyarrow as pa

    from evalq.tasks.data.text import read_json_lines

    for path in paths:
        if path.suffix == ".jsonl":
            yield from read_json_lines(path)
            continue
        try:
            with pa.ipc.open_stream(str(path)) as stream:
                rows = stream.read_all().to_pylist()
        except pa.ArrowException as error:
            raise InputError(f"{path} is not an Arrow file ({describe(error)})") from None
        yield from (row | {"subject": path.parent.name} for row in rows)


STEPS = (gpqa,)
FORMATS = {"mmlu_redux": Format(lambda name: [name], _read_redux, reads_copies=True)}
