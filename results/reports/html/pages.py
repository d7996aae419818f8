"""Reports and comparisons as HTML files that need nothing else. Templates escape every value."""

from collections.abc import Sequence
from functools import cache, partial
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from evalq.results.display import Sheet, label, number, printable, with_interval
from evalq.results.reports.charts import MOST_CURVES, Chart, charts
from evalq.results.reports.report import Report
from evalq.results.verdicts import wording
from evalq.results.verdicts.verdict import Comparison
from evalq.tasks.tables.members import published_score


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("evalq.results.reports.html", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )


def _parts(report: Report, benchmark: str) -> Sheet:
    """The leading models' scores on each table or subject, with a column for each k."""
    cells = {k: results for (name, k), results in report.grid.items() if name == benchmark}
    summaries = [result.summary for results in cells.values() for result in results.values()]
    baselines: dict[str, dict[str, float]] = {name: {} for s in summaries for name in s.left_out if name} | {
        name: part.baselines for s in summaries for name, part in s.parts.items()
    }
    models = [model for model in report.ranking if any(model in results for results in cells.values())]
    metric, rows = summaries[0].metric, []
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
    models, template = report.models, _templates().get_template("report.html.jinja")
    return template.render(
        title="evalq report: " + (", ".join(models) if len(models) < 4 else f"{len(models)} models"),
        sheet=report.sheet(),
        provenance=report.provenance,
        charts=by_benchmark,
        svg=partial(_svg, drawn),
        parts={name: _parts(report, name) for name in dict.fromkeys(name for name, _ in report.grid)},
    )


def comparison_page(comparison: Comparison, flips: Sequence[wording.Flips]) -> str:
    template = _templates().get_template("comparison.html.jinja")
    sheet = wording.sheet(comparison)
    return template.render(comparison=comparison, sheet=sheet, flips=flips, most=wording.FLIPS_SHOWN)
