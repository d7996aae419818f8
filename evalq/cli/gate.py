"""`evalq gate`."""

from typing import Annotated

from typer import Argument, Exit

from evalq.cli import console
from evalq.cli.compare import conclude_comparison
from evalq.cli.console import messages_of_the_api
from evalq.cli.formats import Output, chosen_format
from evalq.options.verdicts import GateOptions


def gate(
    base: Annotated[str, Argument(help="The model to hold NEW against: a hub id, a folder, or a name that it has.")],
    new: Annotated[str, Argument(help="The model that is judged.")],
    options: GateOptions,
    to: Output,
) -> None:
    """Evaluate BASE and NEW in growing steps, until each cell is decided. Prints and exits as compare does."""
    from evalq.cli.progress import Meter
    from evalq.nightly.gate import gate as decide

    chosen_format(to)  # a mistake in it shows before the work
    try:
        with messages_of_the_api(), Meter() as meter:
            found = decide(base, new, on_progress=meter.jobs, **options)
    except KeyboardInterrupt:
        console.say("Stopped. Finished shards are kept, and the same command resumes.")
        raise Exit(console.INTERRUPTED) from None
    conclude_comparison(to, found)
