"""A card's table as Markdown, LaTeX, HTML, plain text and data."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from evalq.results.display import Sheet, in_latex, in_markdown
from evalq.results.reports.card.gaps import Gaps
from evalq.results.reports.card.table import Card, CardRow, Entry, is_whole

_TITLE = "Evaluation results"
_HEADING_WIDTH = 14


@dataclass(frozen=True)
class CardOutput:
    """A card, with its gaps to published scores if any were given."""

    card: Card
    gaps: Gaps | None = None

    @property
    def _header(self) -> list[str]:
        return ["Benchmark", "Setup", *self.card.models]

    @property
    def _groups(self) -> list[tuple[str, list[CardRow]]]:
        return [(name[:1].upper() + name[1:], list(rows)) for name, rows in groupby(self.card.rows, lambda r: r.group)]

    def sheet(self) -> Sheet:
        """For a terminal, where stars stand for bold."""
        rows = []
        for group, members in self._groups:
            for at, row in enumerate(members):
                scores = [f"*{entry.text}*" if entry.bold else entry.text for entry in row.entries.values()]
                rows.append(["" if at else group, row.line.benchmark, row.setup, *scores])
        more, notes = ([self.gaps.sheet], self.gaps.sheet.notes) if self.gaps else ([], ())
        footnote = self.card.footnote.replace("Bold:", "In stars:").replace(". ", ".\n").splitlines()
        header = ["", *(name.replace("/", "/\n") for name in self._header)]
        return Sheet(_TITLE, header, rows, [*footnote, *notes], more=more, row_names=3)

    def markdown(self) -> str:
        def score(entry: Entry) -> str:
            return f"**{entry.text}**" if entry.bold else entry.text

        count = len(self.card.models)
        rows = [list(map(in_markdown, self._header)), [":--", ":--", *["--:"] * count]]
        for group, members in self._groups:
            rows.append([f"***{in_markdown(group)}***", *[""] * (count + 1)])
            rows += [
                [in_markdown(r.line.benchmark), in_markdown(r.setup), *map(score, r.entries.values())] for r in members
            ]
        table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        return f"{table}\n{in_markdown(self.card.footnote)}\n" + (
            f"\n{self.gaps.sheet.markdown()}" if self.gaps else ""
        )

    def latex(self) -> str:
        """Floats that need no package."""

        def score(entry: Entry) -> str:
            return rf"\textbf{{{in_latex(entry.text)}}}" if entry.bold else in_latex(entry.text)

        def rows() -> Iterator[str]:
            for group, members in self._groups:
                yield rf"\multicolumn{{{len(self._header)}}}{{l}}{{\rule{{0pt}}{{2.8ex}}\textit{{{in_latex(group)}}}}}"
                for row in members:
                    yield " & ".join(
                        [in_latex(row.line.benchmark), in_latex(row.setup), *map(score, row.entries.values())]
                    )

        columns, header = "ll" + "r" * len(self.card.models), list(map(_stacked, self._header))
        text = _float(_TITLE, columns, header, list(rows()), [self.card.footnote])
        if not self.gaps:
            return text
        sheet, widths = self.gaps.sheet, (0.14, 0.16, 0.1, 0.13, 0.06, 0.15, 0.14)
        columns = "@{}" + "@{ }".join(rf"p{{{width}\linewidth}}" for width in widths) + "@{}"
        cells = [
            " & ".join(rf"\parbox[t]{{\linewidth}}{{\raggedright {_breakable(c)}\strut}}" for c in row)
            for row in sheet.rows
        ]
        return text + "\n" + _float(sheet.title, columns, list(map(in_latex, sheet.header)), cells, sheet.notes)

    def html(self) -> str:
        from evalq.results.reports.html.pages import template

        scores = [[row.line.benchmark, row.setup, *(e.text for e in row.entries.values())] for row in self.card.rows]
        return template("card.html.jinja").render(
            title=_TITLE,
            sheet=Sheet(_TITLE, self._header, scores, row_names=2),
            groups=self._groups,
            footnote=self.card.footnote,
            gaps=self.gaps and self.gaps.sheet,
            commands=self.card.report.commands,
        )

    def rows(self) -> list[dict[str, Any]]:
        """One for each score, on the scale of `evalq.scores`. A gap's columns are on the scale that reports print."""
        gaps = {(g.model, g.benchmark, g.k, g.metric): g for g in self.gaps.gaps} if self.gaps else {}
        rows = []
        for row in self.card.rows:
            line = row.line
            for model, entry in row.entries.items():
                if entry.score:
                    result = self.card.report.grid[line.benchmark, line.k][model]
                    fields = {"model": model, "group": row.group, "benchmark": line.benchmark, "k": line.k}
                    fields |= {"metric": line.metric, "setup": row.setup, **asdict(entry.score), "n": line.n[model]}
                    fields |= {
                        "whole": is_whole(result),
                        "bold": entry.bold,
                        "lost": sum(result.summary.causes.values()),
                    }
                    if not line.subset and (gap := gaps.get((model, line.benchmark, line.k, line.metric))):
                        fields |= {"published": gap.published, "gap": gap.gap, "reading": gap.reading}
                    rows.append(fields)
        return rows

    def to_dict(self) -> dict[str, Any]:
        gaps = [asdict(gap) | {"reading": gap.reading} for gap in self.gaps.gaps] if self.gaps else []
        return {"models": self.card.models, "scores": self.rows(), "footnote": self.card.footnote, "gaps": gaps}


def _breakable(text: str) -> str:
    return in_latex(text).replace("/", r"/\allowbreak{}").replace(r"\_", r"\_\allowbreak{}")


def _stacked(name: str) -> str:
    """A column's heading, in lines that end after a slash or a dash, so that long names do not widen the table."""
    lines = [""]
    for piece in name.replace("/", "/\n").replace("-", "-\n").split("\n"):
        if lines[-1] and len(lines[-1] + piece) > _HEADING_WIDTH:
            lines.append("")
        lines[-1] += piece
    return r"\shortstack[r]{" + r"\\".join(rf"{{{in_latex(line)}}}\strut" for line in lines) + "}"


def _float(caption: str, columns: str, header: Sequence[str], rows: Sequence[str], notes: Sequence[str]) -> str:
    lines = [r"\begin{table}[htbp]", r"\centering\footnotesize", rf"\caption{{{in_latex(caption)}.}}\smallskip"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\hline", " & ".join(header) + r" \\", r"\hline"]
    lines += [*(rf"{row} \\" for row in rows), r"\hline", r"\end{tabular}", r"\par\smallskip"]
    lines += [rf"\parbox{{\linewidth}}{{\scriptsize\raggedright {in_latex(' '.join(notes))}}}", r"\end{table}"]
    return "\n".join(lines) + "\n"
