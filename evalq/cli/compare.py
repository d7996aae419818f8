"""`evalq compare`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from evalq.cli import console
from evalq.cli.formats import NAMED, Output, emit
from evalq.options.verdicts import CompareOptions

if TYPE_CHECKING:
    from evalq.results.verdicts.verdict import Comparison


def exit_code(comparisons: Sequence["Comparison"]) -> int:
    if any(comparison.verdict == "regressed" for comparison in comparisons):
        return console.REGRESSED
    return console.INCOMPLETE if any(comparison.is_open for comparison in comparisons) else 0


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
    if to.get("output"):
        console.show(f"{(shown := sheet(found)).title}. {shown.answer}")
    raise Exit(exit_code([found]))
