"""`evalq bisect`."""

from typing import Annotated

from typer import Argument, Exit

from evalq.cli import console
from evalq.cli import options as o
from evalq.options.verdicts import BisectOptions


def bisect(
    run: Annotated[str, Argument(help="A training run's folder, or its series.")],
    options: BisectOptions,
    json: o.Json = False,
) -> None:
    """Find the first bad checkpoint of a run. Exits 3 if there is no regression, or noise leaves a stretch open."""
    from evalq.cli.progress import Meter
    from evalq.nightly import bisection

    try:
        with console.messages_of_the_api(), Meter() as meter:
            found = bisection.bisect(run, on_progress=meter.jobs, **options)
    except KeyboardInterrupt:
        console.say("Stopped. Finished shards are kept, and the same command resumes.")
        raise Exit(console.INTERRUPTED) from None
    if json:
        console.show_json(found.to_dict())
    else:
        console.show_sheet(found.sheet())
    raise Exit(0 if found.first_bad and not found.between else console.INCOMPLETE)
