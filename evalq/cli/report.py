"""`evalq report`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from evalq.cli import options as o
from evalq.cli.formats import NAMED, DataHashes, Format, WithChatTemplate, emit, selectors_of

if TYPE_CHECKING:
    pass


def report(
    models: Annotated[list[str] | None, Argument(help=f"Each {NAMED}. By default all.")] = None,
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
    """Rank models and show their scores with intervals, from the largest runs that they have in common."""
    given = dict(locals())
    from evalq.api import reports
    from evalq.results.reports.html.pages import report_page

    found = reports.report(*models or (), **selectors_of(given))
    others: dict[str, Callable[..., Any]] = {"html": lambda: report_page(found), "rows": found.rows}
    emit(given, found.sheet, others | {"json": found.to_dict, "figure": found.figure})
