"""`evalq compare`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.formats import NAMED, DataHashes, Format, WithChatTemplate, emit, selectors_of

if TYPE_CHECKING:
    from evalq.results.verdicts.compare import Comparison


def exit_code(comparisons: Iterable["Comparison"]) -> int:
    verdicts = {comparison.verdict for comparison in comparisons}
    return console.REGRESSED if "regressed" in verdicts else console.INCOMPLETE if "missing" in verdicts else 0


def compare(
    base: Annotated[str, Argument(help=f"What to hold NEW against: {NAMED}.")],
    new: Annotated[str, Argument(help="What is judged. Several training runs count as seeds.")],
    max_drop: o.MaxDrop = 1.0,
    alpha: Annotated[float, Option(help="The accepted chance of a false alarm, over all cells.")] = 0.05,
    suite: o.Suites = None,
    task: o.Tasks = None,
    k: o.Ks = None,
    limit: o.Limit = None,
    seed: o.Seed = None,
    protocol: o.ProtocolName = None,
    chat_template: WithChatTemplate = None,
    dtype: o.DtypeName = None,
    data_hash: DataHashes = None,
    format: Format = None,
    output: o.Output = None,
    json: o.Json = False,
) -> None:
    """Test NEW against BASE, instance by instance. Exits 1 on a regression, and 3 if a cell cannot be compared."""
    given = dict(locals())
    from evalq.api import verdicts

    conclude_comparison(given, verdicts.compare(base, new, max_drop=max_drop, alpha=alpha, **selectors_of(given)))


def conclude_comparison(given: o.Given, found: "Comparison") -> None:
    from evalq.api import verdicts
    from evalq.results.verdicts.wording import rows, sheet

    others = {"html": lambda: verdicts.comparison_html(found), "rows": lambda: rows(found), "json": found.to_dict}
    emit(given, lambda: sheet(found), others)
    raise Exit(exit_code([found]))
