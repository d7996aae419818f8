"""Fills a user's templates in a process of their own. Jinja keeps them from Python; the kernel bounds time and memory.

The process reads the templates and then the rows, a JSON value a line. It answers each template as it compiles it, and
then each template for each row, with a list of texts or, last, a message.
"""

import json
import resource
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import IO

from evalq import processes
from evalq.tasks.data.splits import Row
from evalq.tasks.data.text import MAX_LINE_CHARACTERS, size_text
from evalq.tasks.files.templates import Refusal, Renderer, Template, cause

MAX_MEMORY_BYTES = 1 << 30
MAX_RENDERED_BYTES = 512 << 20
SPARE_SECONDS = 3.0
ROW_SECONDS = 0.01
"""Each row adds this much processor time to the spare seconds, up to their full amount."""

Texts = dict[str, list[str]]
"""What one row gives for each field."""


class FieldError(Exception):
    """A field of the task, what is wrong with it, and the row's number if one is at fault."""

    def __init__(self, field: str, reason: str, row: int = 0) -> None:
        self.field, self.reason, self.row = field, reason, row


def fill(templates: Sequence[Template], rows: Sequence[Row]) -> list[Texts]:
    with tempfile.TemporaryFile() as order:
        order.writelines(map(_line, ([asdict(template) for template in templates], *rows)))
        order.seek(0)
        sandbox = _start(order)
        try:
            return [_collect(sandbox, templates, number) for number in range(len(rows) + 1)][1:]
        finally:
            _end(sandbox)


def filler(templates: Sequence[Template], rows: Sequence[Row]) -> Callable[[int], Texts]:
    """Fills one row at a time, by its index. The process lives as long as the function does."""
    sandbox = _start(subprocess.PIPE)

    def ask(value: object, number: int) -> Texts:
        assert sandbox.stdin
        with suppress(BrokenPipeError):  # its answers say why it has ended
            sandbox.stdin.write(_line(value))
            sandbox.stdin.flush()
        return _collect(sandbox, templates, number)

    weakref.finalize(ask, _end, sandbox)
    ask([asdict(template) for template in templates], 0)
    return lambda index: ask(rows[index], index + 1)


def _line(value: object) -> bytes:
    return json.dumps(value, default=str).encode() + b"\n"


def _start(order: IO[bytes] | int) -> processes.Process:
    """It needs no watch on its parent: it ends with its input, and its processor time is bounded."""
    return processes.start(__name__, stdin=order, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _end(sandbox: processes.Process) -> None:
    sandbox.kill()
    sandbox.communicate()


def _collect(sandbox: processes.Process, templates: Sequence[Template], number: int) -> Texts:
    lines: IO[bytes] = sandbox.stdout  # type: ignore[assignment]
    texts: Texts = {}
    for template in templates:
        line = lines.readline()
        answer = json.loads(line) if line.endswith(b"\n") else _cause_of_death(sandbox.wait())
        if isinstance(answer, str):
            raise FieldError(template.field, answer, number)
        texts.setdefault(template.field, []).extend(answer)
    return texts


def _cause_of_death(status: int) -> str:
    if status == -signal.SIGPROF:
        return (
            f"it takes too long (the limit is {ROW_SECONDS * 1000:g} ms a row, and {SPARE_SECONDS:g} s). Simplify it."
        )
    return f"the process that fills it in ended with status {status}. Simplify it."


def _allow(seconds: float) -> None:
    """SIGPROF has no handler, so it also ends a computation that never returns to Python, such as 9 ** 9 ** 9."""
    left, _ = signal.getitimer(signal.ITIMER_PROF)
    signal.setitimer(signal.ITIMER_PROF, min(left + seconds, SPARE_SECONDS))


def _answers(row: Row) -> Iterator[list[str]]:
    """`row` is kept up to date, for the message about a failure."""
    _allow(SPARE_SECONDS)
    renderer, templates = Renderer(), [Template(**fields) for fields in json.loads(sys.stdin.readline())]
    for template in templates:
        renderer.compile(template)
        yield []
    for line in sys.stdin:
        _allow(ROW_SECONDS * (1 + len(line) // 10_000))
        row.clear()
        row.update(json.loads(line))
        yield from map(renderer.filler(row), templates)


def main() -> None:
    with suppress(ValueError):  # macOS has no such limit, and a lower one may be in force
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    row: Row = {}
    written = 0
    try:
        for texts in _answers(row):
            if sum(map(len, texts)) + len(texts) > MAX_LINE_CHARACTERS:
                raise Refusal(f"its text is over the limit of {MAX_LINE_CHARACTERS:,} characters. Shorten it.")
            line = json.dumps(texts, ensure_ascii=False).encode() + b"\n"
            if (written := written + len(line)) > MAX_RENDERED_BYTES:
                raise Refusal(f"the prompts pass {size_text(MAX_RENDERED_BYTES)} in all. Use fewer or shorter rows.")
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()  # if the timer ends this process, the last line tells where it was
    except Exception as error:  # a template can fail in any way that Python can
        error.__traceback__ = None  # frees what it built
        too_large = f"it needs over {size_text(MAX_MEMORY_BYTES)} of memory. Simplify it."
        print(json.dumps(too_large if isinstance(error, MemoryError) else cause(error, row)), flush=True)


if __name__ == "__main__":
    main()
