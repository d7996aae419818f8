"""`evalq report`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from evalq.cli import console
from evalq.cli.formats import NAMED, Output, chosen_format, emit
from evalq.errors import InputError
from evalq.options.evaluation import Selectors

if TYPE_CHECKING:
    from evalq.results.reports.card.table import Card

_CARD = "Model card"


def report(
    models: Annotated[list[str] | None, Argument(help=f"Each {NAMED}. By default all.")] = None,
    *,
    selectors: Selectors,
    to: Output,
    card: Annotated[bool, Option("--card", help="One table, as a model card has it.", rich_help_panel=_CARD)] = False,
    published: Annotated[
        Path | None,
        Option(help="Hold the card against these scores: CSV or Markdown.", metavar="FILE", rich_help_panel=_CARD),
    ] = None,
    metadata: Annotated[
        Path | None,
        Option(help="Also write the hub's and Every Eval Ever's files here.", metavar="FOLDER", rich_help_panel=_CARD),
    ] = None,
) -> None:
    """Rank models and show their scores with intervals, from the largest runs that they have in common."""
    from evalq.api import reports
    from evalq.results.reports.html.pages import report_page

    if card or published or metadata:
        chosen_format(to)
        table = reports.card(*models or (), published=published, **selectors)
        writers: dict[str, Callable[..., Any]] = {"md": table.markdown, "latex": table.latex, "html": table.html}
        emit(to, table.sheet, writers | {"rows": table.rows, "json": table.to_dict})
        if metadata:
            _write_metadata(table.card, metadata)
        return
    found = reports.report(*models or (), **selectors)
    others: dict[str, Callable[..., Any]] = {"html": lambda: report_page(found), "rows": found.rows}
    emit(to, found.sheet, others | {"json": found.to_dict, "figure": found.figure})


def _write_metadata(card: "Card", folder: Path) -> None:
    from evalq.results.reports.card.metadata import metadata_files

    for name, text in metadata_files(card).items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"{folder} cannot be written: {error.strerror}. Choose another --metadata.") from None
        console.say(f"wrote {folder / name}")
