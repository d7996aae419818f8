"""evalq's own processes. None is forked, and each ends when its parent does."""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from evalq.processes import die_with_parent as die_with_parent

Process = subprocess.Popen[bytes]


def start(module: str, *arguments: str, env: Mapping[str, str], **options: Any) -> Process:
    """`-P` keeps the user's own `tasks.py` off the path. The pipe to its input closes when this process ends."""
    options = {"stdin": subprocess.PIPE, "stdout": sys.__stderr__} | options
    return subprocess.Popen([sys.executable, "-P", "-m", module, *arguments], env=env, **options)


def stop(process: Process, seconds: float) -> None:
    """Ask it to end by closing its input, and kill it if it has not in `seconds`."""
    if process.stdin:
        process.stdin.close()
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _when_input_closes(action: Callable[[], None]) -> None:
    def wait() -> None:
        while os.read(0, 1):
            pass
        action()

    threading.Thread(target=wait, daemon=True).start()


def stop_signal(*, with_parent: bool = True) -> threading.Event:
    """Set on SIGTERM and SIGINT, and when the parent closes this process's input or dies."""
    event = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Through a thread, since the interrupted code may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=event.set).start())

    if with_parent:
        _when_input_closes(event.set)
    return event


def exit_now(code: int) -> NoReturn:
    """From any thread, and without the seconds that large libraries take to unload."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


@contextmanager
def importing(*, without: tuple[str, ...] = ()) -> Iterator[None]:
    """For large imports: it pauses the garbage collector, and keeps it off the new modules from then on.

    Meanwhile the packages `without` seem not to be installed, so a library that can do without them does not load them.
    """
    hidden = [name for name in without if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


def host_id() -> str:
    """Equal for processes that see the same files and the same processes. Containers can share a host name."""
    links = [Path("/proc/self/ns", kind) for kind in ("mnt", "pid")]
    return " ".join(
        [socket.gethostname(), str(os.getuid()), *(str(link.readlink()) for link in links if link.exists())]
    )
