"""Child processes. None is forked, and each ends when its parent does, which it learns by watching its parent's id.

`start` runs a module of evalq, `start_program` another program, and `call` and `pool` a function. Run as a program,
this module is the guard that `start_program` puts in between.
"""

import ctypes
import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")
Process = subprocess.Popen[bytes]

_PARENT_VARIABLE = "EVALQ_PARENT_PID"
_PARENT = int(os.environ.pop(_PARENT_VARIABLE, os.getppid()))
"""The parent names itself, since it may be dead by the time that its child looks."""
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 5
_PR_SET_PDEATHSIG = 1


def start(module: str, *arguments: str, env: Mapping[str, str] = os.environ, **options: Any) -> Process:
    """Run a module with the options of `Popen`. It calls `die_with_parent` or `stop_signal`, unless it is to stay."""
    options = {"stdin": subprocess.DEVNULL, "stdout": sys.__stderr__} | options
    command = [sys.executable, "-P", "-m", module, *arguments]  # -P keeps a user's own `tasks.py` off the path
    return subprocess.Popen(command, env={**env, _PARENT_VARIABLE: str(os.getpid())}, **options)


def start_program(command: Sequence[str], env: Mapping[str, str] = os.environ, **options: Any) -> Process:
    """Run a program that knows nothing of evalq, such as a server. It and all its children end with this process."""
    return start("evalq.processes", *command, env=env, start_new_session=True, **options)


def stop(process: Process, seconds: float) -> None:
    """Ask a process to end, and kill it if it has not after `seconds`."""
    process.terminate()
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def pool(size: int) -> Executor:
    """A pool of processes, or the last one again. It needs no `__main__` guard in the user's script."""
    import loky

    return _executor(loky.get_reusable_executor, size, os.environ)


def call(function: Callable[..., T], *arguments: object, env: Mapping[str, str] = os.environ) -> T:
    """Call a function in a new process, with `env` added to the environment, and return or raise what it does.

    Raises `BrokenExecutor` if the process dies.
    """
    import loky

    with _executor(loky.ProcessPoolExecutor, 1, env) as executor:
        return executor.submit(function, *arguments).result()


def _executor(make: Callable[..., Executor], size: int, env: Mapping[str, str]) -> Executor:
    """Its processes import nothing from the working directory, and start no BLAS thread for every core."""
    from multiprocessing import resource_tracker

    before, os.environ["PYTHONSAFEPATH"] = os.environ.get("PYTHONSAFEPATH", ""), "1"
    try:
        resource_tracker.ensure_running()  # loky would start it later, without that setting
        env = {**env, "PYTHONSAFEPATH": "1", "OPENBLAS_NUM_THREADS": "1"}
        return make(size, env=env, initializer=_join_pool, initargs=(os.getpid(),))
    finally:
        os.environ["PYTHONSAFEPATH"] = before


def _join_pool(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the parent's to report
    _when_orphaned(lambda: exit_now(1), parent)


def _when_orphaned(action: Callable[[], object], parent: int = _PARENT) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        action()

    threading.Thread(target=watch, daemon=True).start()


def stop_signal(*, with_parent: bool = True) -> threading.Event:
    """An event that is set on SIGTERM, on SIGINT, and when the parent dies. It is for a process that tidies up."""
    event = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Through a thread, since the interrupted code may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=event.set).start())
    if with_parent:
        _when_orphaned(event.set)
    return event


def die_with_parent() -> None:
    """End this process as soon as its parent dies.

    Linux does so even while a C call holds the interpreter, but also when the thread that started this process ends.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _when_orphaned(lambda: exit_now(1))


def exit_now(code: int) -> NoReturn:
    """End this process from any thread, without the seconds that large libraries take to unload."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


@contextmanager
def importing(*, without: tuple[str, ...] = ()) -> Iterator[None]:
    """Speed up large imports by pausing the garbage collector, and keeping it off the new modules from then on.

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
    """An id shared by processes that see the same files and processes. A host name is not, as containers share it."""
    links = [Path("/proc/self/ns", kind) for kind in ("mnt", "pid")]
    return " ".join(
        [socket.gethostname(), str(os.getuid()), *(str(link.readlink()) for link in links if link.exists())]
    )


def _guard(command: Sequence[str]) -> int:
    """Run a program in a process group of its own, and leave nothing of that group behind."""
    stopped = stop_signal()
    program = subprocess.Popen(command, process_group=0)
    while program.poll() is None and not stopped.wait(_POLL_SECONDS):
        pass
    if program.poll() is None and os.getppid() == _PARENT:  # an orphan gets no grace, as another may need its GPU
        os.killpg(program.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            program.wait(_GRACE_SECONDS)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(program.pid, signal.SIGKILL)
    code = program.wait()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    exit_now(_guard(sys.argv[1:]))
