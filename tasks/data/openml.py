"""OpenML tasks as Parquet files in the cache.

The `openml` client has no time-outs, no locks and global settings, so it runs in a process of its own
(`openml_client`), under a lock, and only complete files reach the cache.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from evalq.errors import UnavailableError
from evalq.tasks.data.sources import OfflineError, Sources
from evalq.tasks.packing import digest


@dataclass(frozen=True)
class Task:
    path: Path
    target: str
    regression: bool


def openml_tasks(sources: Sources, ids: Sequence[int]) -> dict[int, Task | UnavailableError]:
    """Each task, or the reason why it cannot be had."""
    folder = sources.cache / "openml" / (digest(sources.openml_server)[:12] if sources.openml_server else "default")
    folder.mkdir(parents=True, exist_ok=True)
    failures: dict[int, str] = {}
    with FileLock(folder / "download.lock"):
        wanted = [task for task in ids if not (folder / f"{task}.json").exists()]
        if wanted and "openml" not in sources.down:
            failures = _download(sources, folder, wanted)

    def result(task: int) -> Task | UnavailableError:
        if (about := folder / f"{task}.json").exists():
            return Task(about.with_suffix(".parquet"), **json.loads(about.read_text()))
        if task not in failures and "openml" in sources.down:
            return OfflineError(sources.down["openml"])
        return UnavailableError(f"OpenML task {task}: {failures.get(task, 'the client stopped before it')}")

    return {task: result(task) for task in ids}


def _download(sources: Sources, folder: Path, ids: list[int]) -> dict[int, str]:
    failures = {}
    with tempfile.TemporaryDirectory(dir=folder, prefix=".client-") as scratch:
        order = {"server": sources.openml_server, "timeout": sources.timeout, "folder": str(folder), "ids": ids}
        command = [sys.executable, "-P", "-m", "evalq.tasks.data.openml_client", json.dumps(order), scratch]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as client:
            for line in client.stdout or ():
                match json.loads(line):
                    case {"started": task}:
                        sources.say(f"downloading OpenML task {task} ({ids.index(task) + 1} of {len(ids)})")
                    case {"failed": task, "cause": cause}:
                        failures[task] = cause
                    case {"down": cause}:
                        sources.down["openml"] = cause
    return failures
