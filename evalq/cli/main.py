"""The `evalq` command. Commands import what they need when they run, so that `--help` answers at once."""

import atexit
import gc
import io
import re
import sys
import traceback
from collections.abc import Callable
from importlib import metadata
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperGroup

from evalq.cli import (
    benchmarks,
    bisect,
    compare,
    console,
    database,
    gate,
    report,
    services,
    show,
    status,
    submit,
    watch,
)
from evalq.cli.options import with_flags
from evalq.disk import is_full
from evalq.errors import EvalqError, InputError, suggest

_NOT_UTF8 = re.compile('[^"]{0,80}[\udc80-\udcff][^"]{0,80}')  # Python reads a stray byte as a surrogate
_DELETING = ("prune", "forget")


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """A guess at a mistyped command is never one that deletes."""
        if not (args[0] in self.commands or args[0].startswith("-") or ctx.resilient_parsing):
            safe = [name for name in self.commands if name not in _DELETING]
            ctx.fail(f'There is no command "{args[0]}". {suggest(args[0], safe, "`evalq submit` evaluates a model.")}')
        return super().resolve_command(ctx, args)


app = Typer(
    cls=_Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Evaluate": (submit.submit, status.status, status.cancel, gate.gate, watch.watch, bisect.bisect),
    "Read results": (report.report, compare.compare, database.best, show.show, services.ui),
    "Manage results": (database.models, database.rename, database.forget, database.export, database.import_),
    "Benchmarks": (benchmarks.tasks, benchmarks.contamination),
    "Operate": (services.worker, database.logs, services.doctor, services.metrics, services.prune),
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(command.__name__.rstrip("_"), rich_help_panel=panel)(with_flags(command))


def _version(asked: bool) -> None:
    if asked:
        console.show(f"evalq {metadata.version('evalq')}")
        raise Exit


@app.callback()
def _evalq(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Evaluate language models on a job queue, and track the results in MLflow."""


def _explained(error: Exception) -> Exception:
    """Two faults can strike at almost any line: a name that is not UTF-8, and a full disk."""
    cause = error.__cause__ or error
    if isinstance(cause, UnicodeEncodeError) and (name := _NOT_UTF8.search(cause.object)):
        shown = name[0].encode(errors="surrogateescape").decode(errors="backslashreplace")
        return InputError(f'"{shown}" is not UTF-8. Write it in UTF-8, or rename the file or folder.')
    if isinstance(error, OSError) and is_full(error):
        return EvalqError(f"The disk of {error.filename or 'a file that evalq writes'} is full. Free some space.")
    return error


def main() -> None:
    gc.set_threshold(50_000)  # imports and rows of data are many objects, and hardly any garbage
    atexit.register(gc.freeze)  # or Python would search them all once more
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # cron's locale may be ASCII
    try:
        for argument in sys.argv[1:]:
            argument.encode()
        app(prog_name="evalq")
    except SystemExit as ending:  # Typer and Rich end with 1, the code of a regression, when a pipe closes
        if isinstance(ending.__context__, BrokenPipeError):
            sys.exit(console.BROKEN_PIPE)
        raise
    except Exception as raised:  # exit code 1 means a regression, so a fault must not end with it
        error = _explained(raised)
        console.say(f"error: {error}" if isinstance(error, EvalqError) else "".join(traceback.format_exception(error)))
        sys.exit(console.BAD_INPUT if isinstance(error, InputError) else console.INCOMPLETE)
