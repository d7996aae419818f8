"""`evalq watch`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli.compare import exit_code
from evalq.cli.console import say
from evalq.errors import InputError
from evalq.options import checked
from evalq.options.flags import read_seconds
from evalq.options.verdicts import WatchOptions
from evalq.results.display import counted


def watch(
    run: Annotated[
        str, Argument(metavar="FOLDER", help="Where a trainer writes its checkpoints: a folder, or s3://bucket/run.")
    ],
    options: WatchOptions,
    once: Annotated[bool, Option("--once", help="Make one pass, and exit as compare does.")] = False,
    accept: Annotated[str | None, Option(help="Make this checkpoint the baseline.", metavar="CHECKPOINT")] = None,
    json: Annotated[bool, Option("--json", help="With --once one JSON object, else one a line per verdict.")] = False,
) -> None:
    """Evaluate each new checkpoint, compare it with the baseline, and record the verdict."""
    from evalq.home import ledger_of
    from evalq.nightly import baselines
    from evalq.nightly.contests import SequentialSubmitter
    from evalq.nightly.watch import Policy, Watch, series_id
    from evalq.results.verdicts.verdict import worst
    from evalq.results.verdicts.wording import sheet
    from evalq.scheduler.models.buckets import is_url
    from evalq.settings import Settings
    from evalq.submitting.submitter import Submitter

    names_work = bool(options.get("suite") or options.get("task"))
    options = checked(WatchOptions, options)
    settings, pause, verdicts = Settings.load(), read_seconds("--every", options.get("every", "10m")), []
    folder = run.rstrip("/") if is_url(run) else Path(run)
    if isinstance(folder, Path) and not folder.is_dir():
        if once or accept or folder.exists():
            raise InputError(f"There is no folder {folder}. Give the one that holds checkpoint-500 and its like.")
        say(f"{folder} does not exist yet")
    if accept and options.get("baseline"):
        raise InputError("--accept moves the baseline that --baseline fixes. Give one of them.")
    with ledger_of(settings) as ledger:
        if accept:
            cells = baselines.accept(
                ledger, series_id(settings.experiment, folder, options.get("series")), folder, accept
            )
            say(f"{accept} is now the baseline in {counted(cells, 'cell')}")
        if accept and not names_work:
            return
        if options.get("adaptive"):
            submitter: Submitter = SequentialSubmitter.within(options.get("budget"), options, say)
        else:
            submitter = Submitter.of(options, say)
        watching = Watch(folder, submitter, ledger, Policy.of(options, submitter), say)
        try:
            for comparison in watching.run(None if once else max(pause, 0.1)):
                verdicts += [comparison] if once else []
                if not json:
                    console.show_sheet(sheet(comparison))
                    console.show()
                elif not once:
                    console.show_json(comparison.to_dict())
        except KeyboardInterrupt:
            say("Stopped. Checkpoints that are queued go on, and the next watch judges them.")
            raise Exit(console.INTERRUPTED) from None
        latest = watching.latest_verdict()  # so that a second try of a red job is red too
    counted_verdicts = [*verdicts, *filter(None, [latest])]
    is_open = watching.is_silent or not counted_verdicts
    if json:
        overall = worst([*(each.verdict for each in counted_verdicts), "missing" if is_open else "passed"])
        listed = [comparison.to_dict() for comparison in verdicts]
        console.show_json({"verdict": overall, "checkpoints": listed, "latest": latest and latest.to_dict()})
    elif not verdicts and latest:
        console.show(f"no new checkpoint to judge in {folder}; the latest verdict stands\n")
        console.show_sheet(sheet(latest))
    elif not verdicts:
        console.show(f"no checkpoint to judge in {folder}, so there is no verdict")
    raise Exit(exit_code(counted_verdicts) or (console.INCOMPLETE if is_open else 0))
