"""`evalq report`."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument

from evalq.cli.formats import NAMED, Output, emit
from evalq.options.evaluation import Selectors


def report(
    models: Annotated[list[str] | None, Argument(help=f"Each {NAMED}. By default all.")] = None,
    *,
    selectors: Selectors,
    to: Output,
) -> None:
    """Rank models and show their scores with intervals, from the largest runs that they have in common."""
    from evalq.api import reports
    from evalq.results.reports.html.pages import report_page

    found = reports.report(*models or (), **selectors)
    others: dict[str, Callable[..., Any]] = {"html": lambda: report_page(found), "rows": found.rows}
    emit(to, found.sheet, others | {"json": found.to_dict, "figure": found.figure})
