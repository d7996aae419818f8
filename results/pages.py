"""Reports and comparisons as HTML files that need nothing else. Templates escape every value."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from evalq.results import verdicts
from evalq.results.charts import charts
from evalq.results.compare import Comparison
from evalq.results.display import Sheet, label, number, printable, with_interval
from evalq.results.report import Report
from evalq.tasks.tables.members import published_score


@cache
def _templates() -> Environment:
    return Environment(
        loader=PackageLoader("evalq.results", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )


def _parts(report: Report, benchmark: str) -> Sheet:
    """The score of each table or subject, with a column for each k."""
    cells = {k: own for (name, k), own in report.grid.items() if name == benchmark}
    summaries = [result.summary for own in cells.values() for result in own.values()]
    baselines: dict[str, dict[str, float]] = {name: {} for s in summaries for name in s.left_out if name} | {
        name: part.baselines for s in summaries for name, part in s.parts.items()
    }
    metric, rows = summaries[0].metric, []
    for name, own_baselines in baselines.items():
        for model in report.models:
            found = [own[model].summary if model in own else None for own in cells.values()]
            scores = [
                with_interval(metric, s.parts[name].score) if s and name in s.parts
                else "does not fit" if s and name in s.left_out else "–"
                for s in found
            ]  # fmt: skip
            rows.append([name, model, *scores])
        if any(published := [published_score(name, k) for k in cells]):
            rows.append([name, "TabuLa-8B*", *(number(metric, score) for score in published)])
        if own_baselines:
            rows.append(
                [name, ", ".join(f"{n} {number(metric, v)}" for n, v in own_baselines.items()), *[""] * len(cells)]
            )
    return Sheet(f"{benchmark}: {label(metric)} of each part", ["part", "model", *(f"k = {k}" for k in cells)], rows)


def report_page(report: Report) -> str:
    parts = [_parts(report, benchmark) for benchmark in dict.fromkeys(name for name, _ in report.grid)]
    template = _templates().get_template("report.html.jinja")
    return template.render(models=report.models, sheet=report.sheet(), charts=charts(report), parts=parts)


def comparison_page(comparison: Comparison, flips: Sequence[verdicts.Flips]) -> str:
    template = _templates().get_template("comparison.html.jinja")
    return template.render(sheet=verdicts.sheet(comparison), flips=flips, most=verdicts.FLIPS_SHOWN)
