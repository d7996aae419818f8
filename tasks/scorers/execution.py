"""Runs a Python program that a model wrote, in bubblewrap and within limits, and says whether it reached its end."""

import errno
import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

import psutil

from evalq.disk import check_space
from evalq.errors import RetryLaterError, ScorerError
from evalq.tasks.scorers import sandbox

UNSANDBOXED = "EVALQ_UNSANDBOXED_CODE"
CPU_SECONDS = 10
SLEEP_SECONDS = 20
"""For which a program may do nothing. The time that it waits for a busy or suspended machine does not count."""
_STALL_SECONDS, _POLL_SECONDS = 800, 0.2
MEMORY_BYTES = 1 << 30
FILE_BYTES = 16 << 20
PASSED, STOPPED = "passed", "stopped by the limit of"
_KILLED = "was killed"


# Only a program that runs to its end has the token written, so that `exit(0)` is no pass.
_RUNNER = """
import json, os, random, resource, sys, types
def run(program, token, limits):
    report, write, leave = os.dup(1), os.write, os._exit
    os.dup2(2, 1)
    for name, limit in limits.items():
        resource.setrlimit(getattr(resource, "RLIMIT_" + name), (limit, limit + (name == "CPU")))
    write(report, b"started ")
    random.seed(0)
    module = sys.modules["solution"] = types.ModuleType("solution")
    try:
        exec(compile(program, "solution", "exec"), vars(module))
    except BaseException as error:
        token = "raised " + type(error).__name__ + " %s" % getattr(error, "errno", "")
    write(report, token.encode())
    leave(0)
run(*json.load(sys.stdin))
"""


def _is_asleep(processes: list[psutil.Process]) -> bool:
    """Whether all of their threads wait for something other than a processor or a disk."""
    threads = [
        psutil.Process(thread.id) if sys.platform == "linux" else each
        for each in processes
        for thread in each.threads()
    ]
    return all(thread.status() in (psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE) for thread in threads)


def _sleeps_too_long(child: subprocess.Popen[bytes]) -> bool:
    """Wait for a program to end, or until it has slept for its limit. The kernel limits its processor time."""
    slept = 0.0
    for _ in range(int(_STALL_SECONDS / _POLL_SECONDS)):
        with suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_SECONDS)
            return False
        with suppress(psutil.Error):
            outer = psutil.Process(child.pid)
            if (slept := slept + _POLL_SECONDS * _is_asleep([outer, *outer.children(recursive=True)])) > SLEEP_SECONDS:
                return True
    raise RetryLaterError("A generated program got too little of the processor to end. It is tried again.", 5)


def _outcome(report: str, code: int, slept: bool) -> str:
    words = report.split()
    if slept or code in (-signal.SIGXCPU, 128 + signal.SIGXCPU):
        return f"{STOPPED} time"
    if words[1:2] == ["MemoryError"]:
        return f"{STOPPED} memory"
    if words[2:] in ([str(errno.EFBIG)], [str(errno.ENOSPC)], [str(errno.EMFILE)]):
        return f"{STOPPED} files"
    if code in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return _KILLED
    return " ".join(words[:2]) if report.startswith("raised ") else "ended early"


def _run(program: str, seconds: int | None = None, *, sandboxed: bool) -> str:
    python, token = Path(getattr(sys, "_base_executable", sys.executable)).resolve(), secrets.token_hex(16)
    limits = {"CPU": seconds or CPU_SECONDS, "FSIZE": FILE_BYTES, "NOFILE": 64, "CORE": 0}
    limits |= {"AS": MEMORY_BYTES} if sys.platform == "linux" else {}
    with ExitStack() as stack:
        order, seccomp, printed = (stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(3))
        order.write(json.dumps([program, token, limits]).encode())
        wrapper = sandbox.command(python, seccomp.fileno(), FILE_BYTES) if sandboxed else []
        seccomp.write(sandbox.seccomp_filter() if sandboxed else b"")
        order.seek(0)
        seccomp.seek(0)
        child = subprocess.Popen(
            [*wrapper, python, "-SBP", "-Xutf8", "-c", _RUNNER],
            stdin=order,
            stdout=subprocess.PIPE,
            stderr=printed,
            pass_fds=[seccomp.fileno()],
            cwd=stack.enter_context(tempfile.TemporaryDirectory(prefix="evalq-sandbox-", ignore_cleanup_errors=True)),
            env={
                "PYTHONHASHSEED": "0",
                "PYTHONPATH": sandbox.PACKAGES if sandboxed else str(sandbox.numpy_folder().parent),
                "LD_LIBRARY_PATH": f"{python.parents[1]}/lib",
                # Each thread of BLAS, and each arena of malloc, would take a share of the limit of memory.
                **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MALLOC_ARENA_MAX"), "1"),
            },
            start_new_session=True,
        )
        with child:
            try:
                slept = _sleeps_too_long(child)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
            assert child.stdout
            started, _, report = os.read(child.stdout.fileno(), 200).decode(errors="replace").partition(" ")
        if report != token:  # on a full disk, a right program fails as it prints
            check_space(Path(tempfile.gettempdir()))
        if started != "started":  # no fault of the program's, so it must not count as a wrong answer
            printed.seek(0)
            raise ScorerError(f"Python did not start: {printed.read(300).decode(errors='replace').strip()}")
    return PASSED if report == token else _outcome(report, child.returncode, slept)


@cache
def sandbox_problem() -> str | None:
    """Why generated code cannot run in a sandbox here, and the next step."""
    try:
        _run("", sandboxed=True)
    except ScorerError as error:
        return (
            f"There is no sandbox for generated code ({error}). {sandbox.advice(str(error))}, or set "
            f"{UNSANDBOXED}=true to run the code with your files and network in its reach."
        )
    return None


def run(program: str, seconds: int | None = None) -> str:
    """`PASSED`, or how the program failed. Where there is a sandbox it is used, whatever the user allows."""
    if (problem := sandbox_problem()) and os.environ.get(UNSANDBOXED) != "True":  # a worker sets it for its scorer
        raise ScorerError(problem)
    outcome = _run(program, seconds, sandboxed=not problem)
    # The kernel may have killed it for another process's memory, which is no fault of the program's.
    return _run(program, seconds, sandboxed=not problem) if outcome == _KILLED else outcome
