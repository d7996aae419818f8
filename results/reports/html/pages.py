"""Reports and comparisons as HTML files that need nothing else. Templates escape every value."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from html import escape
from importlib.metadata import version
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from evalq.results.display import Sheet, date, label, number, printable, with_interval
from evalq.results.reports.charts import MOST_CURVES, Chart, charts
from evalq.results.reports.html.tables import WIDTHS, facets, layout
from evalq.results.reports.report import Report
from evalq.results.verdicts import wording
from evalq.results.verdicts.verdict import Comparison
from evalq.tasks.tables.members import published_score


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("evalq.results.reports.html", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals |= {"layout": layout, "widths": WIDTHS, "facets": facets, "version": version("evalq")}
    return environment


def template(name: str) -> Template:
    return _templates().get_template(name)


def _parts(report: Report, benchmark: str) -> Sheet:
    """The leading models' scores on each table or subject, with a column for each k."""
    cells = {k: results for (name, k), results in report.grid.items() if name == benchmark}
    summaries = [result.summary for results in cells.values() for result in results.values()]
    baselines: dict[str, dict[str, float]] = {name: {} for s in summaries for name in s.left_out if name} | {
        name: part.baselines for s in summaries for name, part in s.parts.items()
    }
    models = [model for model in report.ranking if any(model in results for results in cells.values())]
    metric, rows = next(iter(next(iter(cells.values())).values())).metric(), []
    for name, chance in baselines.items():
        for model in models[:MOST_CURVES]:
            found = [results[model].summary if model in results else None for results in cells.values()]
            scores = [
                with_interval(metric, s.parts[name].score) if s and name in s.parts
                else "does not fit" if s and name in s.left_out else "–"
                for s in found
            ]  # fmt: skip
            rows.append([name, model, *scores])
        if any(published := [published_score(name, k) for k in cells]):
            rows.append([name, "(TabuLa-8B*)", *(number(metric, score) for score in published)])
        rows += [[name, f"({rule})", *[number(metric, score)] * len(cells)] for rule, score in chance.items()]
    title = f"{benchmark}: {label(metric)} of each part" + f", first {MOST_CURVES} models" * (len(models) > MOST_CURVES)
    return Sheet(title, ["part", "model", *(f"k = {k}" for k in cells)], rows, row_names=2)


def _svg(among: Sequence[Chart], chart: Chart) -> str:
    from evalq.results.reports import figures  # matplotlib takes half a second to import, and many pages have no chart

    return figures.svg(chart, among)


def report_page(report: Report) -> str:
    drawn = list(charts(report, every_metric=len(report.models) > 1))
    by_benchmark = {name: list(group) for name, group in groupby(drawn, lambda chart: chart.line.benchmark)}
    models = report.models
    return template("report.html.jinja").render(
        title="evalq report: " + (", ".join(models) if len(models) < 4 else f"{len(models)} models"),
        sheet=report.sheet(),
        names={"models": list(models), "benchmarks": list(dict.fromkeys(name for name, _ in report.grid))},
        date=date(max(result.finished for _, result in report.results) or time.time()),
        provenance=report.provenance,
        charts=by_benchmark,
        svg=partial(_svg, drawn),
        parts={name: _parts(report, name) for name in dict.fromkeys(name for name, _ in report.grid)},
    )


def comparison_page(
    comparison: Comparison,
    flips: Sequence[wording.Flips] = (),
    commands: Sequence[str] = (),
    private: Sequence[str] = (),
) -> str:
    """`private` names the benchmarks whose instances are withheld."""
    terms = list(dict.fromkeys((cell.metric, cell.measure.about) for cell in comparison.cells if cell.measure.about))
    benchmarks = list(dict.fromkeys(cell.benchmark for cell in comparison.cells))
    return template("comparison.html.jinja").render(
        comparison=comparison,
        sheet=replace(wording.sheet(comparison), commands=commands, terms=terms),
        flips=flips,
        most=wording.FLIPS_SHOWN,
        private=list(dict.fromkeys(private)),
        names={"models": [], "benchmarks": benchmarks},
        date=date(time.time()),
    )


def framed(page: str) -> str:
    """A page as an element of a notebook. The frame keeps its styles and its script to itself."""
    style = "width: 100%; height: 720px; border: 1px solid #e3e6ea; resize: vertical"
    return f'<iframe title="evalq" sandbox="allow-scripts" style="{style}" srcdoc="{escape(page)}"></iframe>'
