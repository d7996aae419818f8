"""Scores as a DataFrame, with the columns of the ledger's view `scores`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from evalq.results.reports.report import Report

if TYPE_CHECKING:
    import pandas

COLUMNS = (
    "model", "benchmark", "k", "metric", "subset", "headline", "value", "stderr", "low", "high", "n", "partial",
    "protocol", "seed", "limit", "max_length", "terminator", "chat_template", "system", "thinking", "max_tokens",
    "temperature", "top_p", "samples", "dtype", "device", "series", "step", "key", "notes", "fingerprint", "source",
    "tags", "date", "data_hash", "imported", "part", "top_k", "presence_penalty", "reasoning_effort", "sampling",
    "judge",
)  # fmt: skip


def scores_frame(report: Report, *, parts: bool = False) -> "pandas.DataFrame":
    """With `parts`, the headline score of each subject, table or language follows, as in the view `part_scores`."""
    import pandas

    more = {
        (model, *result.run.cell): {name: getattr(result.run, name) for name in ("fingerprint", "source", "tags")}
        | {"date": datetime.fromtimestamp(int(result.finished), UTC) if result.finished else None}
        | {"data_hash": result.run.data, "imported": result.run.imported, "part": ""}
        for model, result in report.results
    }
    rows: list[dict[str, Any]] = [
        row | more.get((row["model"], row["benchmark"], row["k"]), {}) for row in report.rows()
    ]
    rows += [
        row | {"headline": False, "part": name, "n": part.n, **vars(part.score)}
        for row in rows
        if parts and row["headline"]
        for name, part in report.grid[row["benchmark"], row["k"]][row["model"]].summary.parts.items()
    ]
    return pandas.DataFrame(rows, columns=COLUMNS)
