"""What a page needs to know of a table: the room that it takes, and what a filter can select in it."""

import re
from collections.abc import Sequence

from evalq.results.display import Sheet

WIDTHS = (320, 360, 420, 500, 600, 700, 800, 900, 1000, 1100, 1200, 1300, 9999)
"""In pixels. The page has a rule for each, since a container query takes no variable."""
_CHARACTER, _PADDING, _LONG_TEXT = 7.8, 16, 20
_K = re.compile(r"\bk ?= ?(\d+)")


def _width(columns: Sequence[Sequence[str]]) -> int:
    pixels = sum(
        _PADDING + _CHARACTER * max(len(line) for text in column for line in text.split("\n")) for column in columns
    )
    return next((width for width in WIDTHS if width >= pixels), WIDTHS[-1])


def layout(sheet: Sheet) -> str:
    """The classes that say below which widths a table wraps its cells, and turns its rows into cards.

    Either way no column is ever out of view, on a phone or on paper.
    """
    columns = list(zip(sheet.header, *sheet.rows, strict=True))
    wrapped = [
        [text[:_LONG_TEXT] if at < sheet.row_names else text.replace(" [", "\n[") for text in column]
        for at, column in enumerate(columns)
    ]
    return f"wrap-{_width(columns)} cards-{_width(wrapped)}"


def facets(sheet: Sheet, texts: Sequence[str]) -> dict[str, str]:
    """The attributes by which the filter finds a row, or a heading's column: its k, and its models."""
    named = list(zip(sheet.header, texts, strict=False)) if len(texts) > 1 else [("benchmark", texts[0])]
    ks = [text for name, text in named if name == "k" and text]
    ks += [k for name, text in named if name == "benchmark" for k in _K.findall(text)]
    models = [text for name, text in named if name in ("model", "against", "series")]
    return {name: "\n".join(values) for name, values in (("data-k", ks), ("data-models", models)) if values}
