"""Numbers and users' text as they are shown, and the plain table that every text format is made from."""

import colorsys
import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from evalq.results.records.scores import Estimate
from evalq.tasks.metrics import METRICS, Metric

BEST, APART, LOWER, BARS = "★", "†", "↓", "▁▂▃▄▅▆▇█"
"""Marks of the best score, of one under other settings and of a metric where lower is better; and a curve in text."""
LENGTHS = ("output_tokens", "output_characters")
"""The metrics of an output's length, the more telling one first."""

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b07c00", "#6f42c1", "#3a9fd6", "#8c2d19")
MAX_VALUE = 5000
"""Characters of a tag or param that every MLflow server accepts."""
_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " "}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"} | {BEST: r"$\star$", APART: r"\dag{}", LOWER: r"$\downarrow$"}
_LATEX |= {"‡": r"\ddag{}", "–": "--"}
_LATEX |= {bar: rf"\rule{{2pt}}{{{height}pt}}" for height, bar in enumerate(BARS, 1)}


def printable(text: str) -> str:
    """With escape codes and other controls spelled out, so that a terminal shows them and does not obey."""
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&#~@$!]|:(?=//)", r"\\\g<0>", printable(text).replace("\n", " "))


def in_latex(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in printable(text))


def colour(number: int) -> str:
    """First colours after Okabe and Ito's, which colour-blind readers can tell apart, then hues by the golden angle."""
    if number < len(_COLOURS):
        return _COLOURS[number]
    channels = colorsys.hls_to_rgb(number * 0.382 % 1, (0.3, 0.45, 0.6)[number % 3], 0.7)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def _metric(metric: str | Metric) -> Metric:
    return METRICS[metric] if isinstance(metric, str) else metric


def lower_is_better(metric: str | Metric) -> bool:
    """A name alone does not say what a task declares."""
    return _metric(metric).higher_is_better is False


def scaled(metric: str | Metric, value: float) -> float:
    """Shares are shown in percent."""
    return 100 * value if _metric(metric).kind == "share" else value


def number(metric: str | Metric, value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return "–"
    kind, shown = _metric(metric).kind, scaled(metric, value)
    digits = {"share": ".1f", "loss": ".3f", "score": ".3f"}.get(kind, ".2f") if abs(shown) < 1e6 else ".2e"
    digits = ".0f" if kind == "perplexity" and 1e3 <= abs(shown) < 1e6 else digits
    digits = ".1f" if _metric(metric).name in LENGTHS else digits
    return format(shown, "+" + digits if signed else digits)


def with_interval(metric: str | Metric, score: Estimate | None) -> str:
    if score is None or score.low is None:
        return number(metric, score.value if score else None)
    return f"{number(metric, score.value)} [{number(metric, score.low)}, {number(metric, score.high)}]"


def date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], most: int = 4) -> str:
    names = list(dict.fromkeys(names))
    return (
        ", ".join(names) if len(names) <= most else f"{', '.join(names[: most - 1])} and {len(names) - most + 1} more"
    )


def cells_named(cells: Collection[tuple[str, int]], among: Collection[tuple[str, int]]) -> str:
    """As in "lambada, nq k=1,5": a benchmark's name alone stands for all of its cells."""
    named = []
    for benchmark in dict.fromkeys(name for name, _ in cells):
        ks, every = ({k for name, k in some if name == benchmark} for some in (cells, among))
        named.append(benchmark if ks == every else f"{benchmark} k={','.join(map(str, sorted(ks)))}")
    return ", ".join(named)


def label(metric: str | Metric) -> str:
    """A metric's name, with its marks for percent and for lower is better."""
    metric = _metric(metric)
    marks = ["%"] * (metric.kind == "share") + [LOWER] * (metric.higher_is_better is False)
    return " ".join([metric.name, *marks])


@dataclass(frozen=True)
class Sheet:
    """A title, the answer in words, a table, further tables, and the lines below them."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    commands: Sequence[str] = ()
    answer: str = ""
    more: Sequence["Sheet"] = ()
    """Only their titles and tables are shown."""
    benchmark: str = ""
    """The one that it is about, if any. A page shows it beside that benchmark's charts."""
    row_names: int = 0
    """How many columns name a row. If any do, a terminal cuts a wide table into blocks and repeats them in each."""
    terms: Sequence[tuple[str, str]] = ()
    """The metrics in its tables, each with its meaning."""

    @property
    def tables(self) -> list["Sheet"]:
        return [sheet for sheet in (self, *self.more) if sheet.rows]

    @property
    def remarks(self) -> list[str]:
        """The notes, and then the terms."""
        return [*self.notes, *(f"{term}: {meaning}" for term, meaning in self.terms)]

    def markdown(self) -> str:
        blocks = [[f"### {in_markdown(self.title)}"], [in_markdown(self.answer)] if self.answer else []]
        for sheet in self.tables:
            table = ["| " + " | ".join(map(in_markdown, row)) + " |" for row in [sheet.header, *sheet.rows]]
            table.insert(1, "|" + " --- |" * len(sheet.header))
            blocks += [[] if sheet is self else [f"#### {in_markdown(sheet.title)}"], table]
        commands = ["    " + line for command in self.commands for line in printable(command).split("\n")]
        blocks += [[f"- {in_markdown(note)}" for note in self.remarks], ["To reproduce:"] if commands else [], commands]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def latex(self) -> str:
        def line(row: Sequence[str]) -> str:
            return " & ".join(map(in_latex, row)) + r" \\"

        def comments(*texts: str) -> list[str]:
            return ["% " + part for text in texts if text for part in printable(text).split("\n")]

        lines = comments(self.title, self.answer, *self.remarks, *self.commands)
        for sheet in self.tables:
            lines += [] if sheet is self else comments(sheet.title)
            lines += [r"\begin{tabular}{" + "l" * len(sheet.header) + "}", r"\hline", line(sheet.header), r"\hline"]
            lines += [*map(line, sheet.rows), r"\hline", r"\end{tabular}", ""]
        return "\n".join(lines)


def as_csv(rows: Iterable[dict[str, object]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""

    def inert(value: object) -> object:
        if not isinstance(value, str):
            return value
        return "'" + printable(value) if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)

    listed, out = list(rows), io.StringIO()
    writer = csv.DictWriter(out, list(dict.fromkeys(name for row in listed for name in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: inert(value) for name, value in row.items()} for row in listed)
    return out.getvalue()
