"""Runs a program on one test of LiveCodeBench. The scorer sends this file into the sandbox, and calls `check`."""

import builtins
import contextlib
import io
import json
import sys
import threading
from decimal import Decimal, InvalidOperation
from typing import Any

_MODULES = (
    "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys json"
)
"""The authors' harness imports these, and every name in them, so programs that count on that pass there."""


def _run(program: str, name: str) -> dict[str, Any]:
    names: dict[str, Any] = {}
    imports = [f"from {module} import *" for module in (*_MODULES.split(), "builtins", "typing")]
    exec("\n".join([*imports, f"import {', '.join(_MODULES.split())}"]), names)
    names["__name__"] = name
    sys.setrecursionlimit(50_000)
    exec(compile(program, "program", "exec"), names)
    return names


def _returned(program: str, function: str, given: str) -> Any:
    names = _run(program, "program")
    call = getattr(names["Solution"](), function) if "Solution" in names else names[function]
    value = call(*map(json.loads, given.strip().split("\n")))
    return list(value) if isinstance(value, tuple) else value


class _Captured(io.BytesIO):
    def close(self) -> None:
        """What was printed stays readable."""


def _printed(program: str, given: str) -> str:
    def opening(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        stream = {0: sys.stdin, "/dev/stdin": sys.stdin, 1: sys.stdout, "/dev/stdout": sys.stdout}.get(file)
        return (stream.buffer if "b" in mode else stream) if stream else real_open(file, mode, *arguments, **options)

    real_open, printed = builtins.open, _Captured()
    builtins.open = opening
    sys.stdin = io.TextIOWrapper(io.BytesIO(given.encode()), "utf-8")
    sys.stdout = io.TextIOWrapper(printed, "utf-8", write_through=True)
    builtins.__dict__.update(exit=sys.exit, quit=sys.exit)  # the sandbox's Python starts without them
    with contextlib.suppress(SystemExit):
        _run(program, "__main__")
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.daemon:
            thread.join()
    return printed.getvalue().decode(errors="replace")


def _same_line(ours: str, theirs: str) -> bool:
    try:
        return ours.strip() == theirs.strip() or [*map(Decimal, ours.split())] == [*map(Decimal, theirs.split())]
    except InvalidOperation:
        return False


def check(program: str, function: str | None, given: str, expected: str) -> None:
    """Raises `AssertionError` for a wrong result. As for the authors, numbers must be equal, and not only close."""
    if function:
        is_right = _returned(program, function, given) == json.loads(expected)
    else:
        ours, theirs = (text.strip().split("\n") for text in (_printed(program, given), expected))
        is_right = len(ours) == len(theirs) and all(map(_same_line, ours, theirs))
    if not is_right:
        raise AssertionError
