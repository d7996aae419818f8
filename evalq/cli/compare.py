"""`evalq compare`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from evalq.cli import console
from evalq.cli.formats import NAMED, Output, emit
from evalq.options.verdicts import CompareOptions

if TYPE_CHECKING:
    from evalq.results.verdicts.compare import Comparison


def exit_code(comparisons: Iterable["Comparison"]) -> int:
    verdicts = {comparison.verdict for comparison in comparisons}
    return console.REGRESSED if "regressed" in verdicts else console.INCOMPLETE if "missing" in verdicts else 0


def compare(
    base: Annotated[str, Argument(help=f"What to hold NEW against: {NAMED}.")],
    new: Annotated[str, Argument(help="What is judged. Several training runs count as seeds.")],
    options: CompareOptions,
    to: Output,
) -> None:
    """Test NEW against BASE, instance by instance. Exits 1 on a regression, and 3 if a cell cannot be compared."""
    from evalq.api import verdicts

    conclude_comparison(to, verdicts.compare(base, new, **options))


def conclude_comparison(to: Output, found: "Comparison") -> None:
    from evalq.api import verdicts
    from evalq.results.verdicts.wording import rows, sheet

    others = {"html": lambda: verdicts.comparison_html(found), "rows": lambda: rows(found), "json": found.to_dict}
    emit(to, lambda: sheet(found), others)
    raise Exit(exit_code([found]))
