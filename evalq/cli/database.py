"""`evalq models`, `best`, `logs`, `rename`, `forget`, `export` and `import`."""

import sys
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, confirm

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.console import say, show
from evalq.cli.formats import NAMED
from evalq.errors import InputError
from evalq.options.flags import read_ks, read_seconds, read_tags
from evalq.options.verdicts import BestOptions
from evalq.results.display import counted, listing

if TYPE_CHECKING:
    from evalq.scheduler.ledger.inventory import Forgotten

_ANY = f"Each {NAMED}."
_WHEN = "a date such as 2026-03-01, or a time ago such as 7d"


def _date(seconds: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(form, time.localtime(seconds))


def _moment(option: str, text: str | None, *, end: bool = False) -> datetime | None:
    """With `end`, a day without a time counts whole."""
    if text is None:
        return None
    with suppress(ValueError):
        return datetime.fromisoformat(text) + timedelta(days=end and len(text) <= len("2026-03-01"))
    with suppress(InputError, OverflowError):
        return datetime.now() - timedelta(seconds=read_seconds(option, text))
    raise InputError(f"{option} {text} is no time. Give {_WHEN}.")


def models(
    names: Annotated[list[str] | None, Argument(help=f"{_ANY} By default all.", metavar="[MODEL]...")] = None,
    series: Annotated[str | None, Option(help="Only this series, or those that match a pattern.")] = None,
    tag: Annotated[list[str] | None, Option(help="Only models with this tag.", metavar="KEY=VALUE")] = None,
    since: Annotated[str | None, Option(help=f"Only those last submitted since {_WHEN}.", metavar="WHEN")] = None,
    until: Annotated[str | None, Option(help="Only those last submitted until then.", metavar="WHEN")] = None,
    json: o.Json = False,
) -> None:
    """List the models that have been submitted."""
    tags = read_tags(tag)
    start, end = _moment("--since", since), _moment("--until", until, end=True)
    from evalq.api.models import models as listed

    found = listed(*names or (), series=series, tags=tags, since=start, until=end)
    if json:
        return console.show_json({"models": list(map(asdict, found))})
    if not found:
        filtered = any([series, tag, since, until])
        return show("No model matches." if filtered else "No model has been submitted yet. Start with `evalq submit`.")
    rows = [
        [
            model.name, model.series or "–", "–" if model.step is None else str(model.step), str(model.results),
            _date(model.submitted), model.fingerprint[:12], " ".join(f"{key}={v}" for key, v in model.tags.items()),
        ]
        for model in found
    ]  # fmt: skip
    return console.show_table(["model", "series", "step", "results", "submitted", "fingerprint", "tags"], rows)


def best(
    series: Annotated[list[str], Argument(help="A series or a run's folder; or any models and patterns.")],
    options: BestOptions,
    json: o.Json = False,
) -> None:
    """Name the best checkpoint of a series, and those that cannot be told from it."""
    from evalq.api import verdicts

    found = verdicts.best(*series, **options)
    return console.show_json(found.to_dict()) if json else console.show_sheet(found.sheet())


def logs(
    job: Annotated[str, Argument(help="The start of a job's key; or a model, series or pattern, for all its jobs.")],
    task: Annotated[list[str] | None, Option(help="With a model: only these benchmarks.")] = None,
    k: Annotated[list[str] | None, Option("--k", help="With a model: only these values of k.", metavar="K,K")] = None,
    json: o.Json = False,
) -> None:
    """Show a job's attempts and errors, whichever machines made them."""
    from evalq.api import instances

    found = instances.logs(job, task=task or (), k=read_ks(k))
    if json:
        return console.show_json({"jobs": list(map(asdict, found))})
    for log in found:
        show(f"job {log.key[:12]}: {log.model}, {log.benchmark} k={log.k}: {log.state}")
        rows = [
            [
                _date(each.started, "%Y-%m-%d %H:%M:%S"), each.shard, each.stage, f"{each.host} ({each.device})",
                "–" if each.seconds is None else f"{each.seconds:.1f}", each.outcome, each.error or "",
            ]
            for each in log.attempts
        ]  # fmt: skip
        if rows:
            console.show_table(["started", "shard", "stage", "worker", "seconds", "outcome", "error"], rows)
        else:
            show("No attempt is recorded.")
        show(f"error: {log.error}\n" if log.error else "")
    return None


def rename(
    old: Annotated[str, Argument(help="A model, or a series with all its checkpoints.")],
    new: Annotated[str, Argument(help="Its new name.")],
    json: o.Json = False,
) -> None:
    """Rename a model or a series, in the ledger and in MLflow."""
    from evalq.api.models import rename as change

    renamed = change(old, new, say=say)
    if json:
        return console.show_json({"renamed": renamed})
    return show("\n".join(f"{before} is now {after}" for before, after in renamed.items()))


def _what_goes(forgotten: "Forgotten") -> str:
    size = f"{forgotten.freed_bytes / 1e6:,.2f} MB"
    lines = [f"{counted(forgotten.results, 'result')} of {listing(forgotten.models, 20)}: {size} in the ledger."]
    if forgotten.shared:
        lines.append(f"Kept for another model with the same weights: {counted(forgotten.shared, 'result')}.")
    if forgotten.baselines:
        lines.append(f"Kept out of sight as baselines of `watch`: {counted(forgotten.baselines, 'result')}.")
    return "\n".join(lines)


def forget(
    names: Annotated[list[str], Argument(help=_ANY, metavar="MODEL...")],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
    json: o.Json = False,
) -> None:
    """Delete models' results, in the ledger and in MLflow. Their weights are not touched."""
    from evalq.api.models import forget as delete

    if not yes:
        say(f"This deletes {_what_goes(delete(*names, dry_run=True))}")
        if not sys.stdin.isatty():
            raise InputError("Nothing was deleted, as there is no terminal to ask in. Add --yes.")
        if not confirm("Delete them, and their runs in MLflow?", err=True):
            say("Nothing was deleted.")
            raise Exit
    forgotten = delete(*names, say=say)
    return console.show_json(asdict(forgotten)) if json else show(f"Deleted {_what_goes(forgotten)}")


def export(
    output: Annotated[Path, Option("--output", "-o", help="The file to write, such as results.zip.")],
    names: Annotated[list[str] | None, Argument(help=f"{_ANY} By default all.", metavar="[MODEL]...")] = None,
    private_rows: Annotated[bool, Option("--private-rows", help="Include the rows of tasks such as GPQA.")] = False,
    json: o.Json = False,
) -> None:
    """Write results, with their instances, to a file that `evalq import` reads in another home."""
    from evalq.api.transfer import export_results

    done = export_results(*names or (), output=output, private_rows=private_rows)
    if json:
        return console.show_json(asdict(done))
    return show(f"wrote {counted(done.results, 'result')} of {counted(len(done.models), 'model')} to {output}")


def import_(
    path: Annotated[Path, Argument(help="A file that `evalq export` wrote, or lm-eval's --output_path.")],
    json: o.Json = False,
) -> None:
    """Add results from another home or from lm-eval. Those that are here already stay as they are."""
    from evalq.api.transfer import import_results

    done = import_results(path, say=say)
    if json:
        return console.show_json(asdict(done))
    return show(
        f"{listing(done.models, 8)}: {counted(done.results, 'result')} added, {done.already_there} already here"
    )
