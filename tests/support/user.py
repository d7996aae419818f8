"""Runs the `evalq` command as a user would, in a home of its own, and ends every process that it started."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

EVALQ = str(Path(sys.executable).with_name("evalq"))


class User:
    def __init__(self, folder: Path, environment: Mapping[str, str] = {}) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.home = folder, folder / "home"
        # The marker is a name of its own, since the model's process is not given the EVALQ_ settings.
        self.environment = {
            **os.environ,
            **environment,
            "EVALQ_HOME": str(self.home),
            "PYTHON_STARTED_FOR": str(folder),
        }
        self._started: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while left := self.processes():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        for started in self._started:
            started.wait()

    def start(self, *arguments: object, **environment: str) -> subprocess.Popen[bytes]:
        out, err = self._outputs(len(self._started))
        with out.open("wb") as stdout, err.open("wb") as stderr:
            self._started.append(
                subprocess.Popen(
                    [EVALQ, *map(str, arguments)],
                    env=self.environment | environment,
                    cwd=self.folder,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                    preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
                )
            )
        return self._started[-1]

    def _outputs(self, number: int) -> tuple[Path, Path]:
        return self.folder / f"{number}.out", self.folder / f"{number}.err"

    def output(self, process: subprocess.Popen[bytes]) -> tuple[str, str]:
        out, err = self._outputs(self._started.index(process))
        return out.read_text(), err.read_text()

    def finish(self, process: subprocess.Popen[bytes], code: int = 0, seconds: float = 300) -> tuple[str, str]:
        if process.wait(seconds) != code:
            raise AssertionError(
                f"{process.args!r} ended with {process.returncode}:\n" + "\n".join(self.output(process))
            )
        return self.output(process)

    def run(self, *arguments: object, code: int = 0, **environment: str) -> tuple[str, str]:
        """Standard output and standard error, if it ends with `code`."""
        return self.finish(self.start(*arguments, **environment), code)

    def json(self, *arguments: object, code: int = 0, **environment: str) -> Any:
        return json.loads(self.run(*arguments, "--json", code=code, **environment)[0])

    def processes(self, module: str = "") -> list[psutil.Process]:
        """Those that came of this user's commands and run `module`."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("PYTHON_STARTED_FOR") == str(self.folder) and (
                    not module or module in process.cmdline()
                ):
                    found.append(process)
        return found
