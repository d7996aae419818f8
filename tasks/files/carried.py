"""The files of a user's task that travel with its results, and where the task lies in its repository."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evalq.errors import redact

MAX_BYTES = 16 << 20
"""Of a task's data files together. Larger data is not carried."""


def carried(task: Path, scorer: str | None, data: Iterable[Path], *, with_data: bool) -> dict[str, str]:
    """By path from the task file's folder, the text of those that lie in or under it and are UTF-8."""
    folder, files, texts = task.resolve().parent, sorted(set(data)), {}
    is_small = with_data and sum(path.stat().st_size for path in files) <= MAX_BYTES
    code = [task.parent / scorer.rpartition(":")[0]] if scorer and ":" in scorer else []
    for path in (task, *code, *(files if is_small else ())):
        with suppress(OSError, ValueError):
            text = path.read_bytes().decode()
            texts[path.resolve().relative_to(folder).as_posix()] = redact(text) if path is task else text
    return texts


def project_path(task: str) -> str:
    """What `--task` takes for a file from the root of the repository that holds it. Empty if none does."""
    file, colon, rest = task.partition(":")
    path = Path(file)
    root = next((each for each in path.parents if (each / ".git").exists() or (each / "evalq.toml").exists()), None)
    return f"{path.relative_to(root)}{colon}{rest}" if root and path.is_absolute() else ""
