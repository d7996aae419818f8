"""What a report draws: score against k, a ranking where there is one k, and score against training step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from evalq.results.display import APART, LOWER
from evalq.results.records.scores import Estimate
from evalq.results.reports.lines import ReportRow, across_k, over_steps
from evalq.results.reports.report import Report
from evalq.results.reports.sheets import is_baseline

MOST_CURVES, _MOST_RANKED = 8, 15


@dataclass(frozen=True)
class Curve:
    name: str
    points: dict[int, Estimate]
    """By k or by step."""
    reference: bool = False
    """A published score or the level of chance, not a model that was run."""


@dataclass(frozen=True)
class Chart:
    kind: Literal["against k", "ranking", "over training"]
    line: ReportRow
    """One of the lines that it draws."""
    curves: list[Curve]
    left_out: int = 0
    """The number of curves that there is no room for."""
    ks: tuple[int, ...] = ()
    models: tuple[str, ...] = ()
    """The values of k and the models or series that it shows."""

    @property
    def y_label(self) -> str:
        return self.line.title.replace(LOWER, "(lower is better)")

    @property
    def title(self) -> str:
        shown = sum(not curve.reference for curve in self.curves)
        remarks = [f"k = {self.line.k}"] if self.kind == "ranking" else []
        remarks += [f"{shown} of {shown + self.left_out} shown"] if self.left_out else []
        return ", ".join([self.line.benchmark, *remarks])


def _featured(report: Report, models: Sequence[str]) -> list[str]:
    """As many as can be told apart: the baselines, the best checkpoint of each series, then the rest by rank."""
    runs = {model: result.run for model, result in report.results}
    best = set({runs[model].series or model: model for model in reversed(models)}.values())
    chosen = sorted(models, key=lambda model: (not is_baseline(runs[model]), model not in best))[:MOST_CURVES]
    return [model for model in models if model in chosen]


def _against_k(report: Report, lines: Sequence[ReportRow]) -> Chart:
    def curve(model: str) -> Curve:
        points = {line.k: score for line in lines if (score := line.scores.get(model))}
        return Curve(model + f" {APART}" * any(model in line.apart for line in lines), points)

    references: dict[str, dict[int, Estimate]] = {}
    for line in lines:
        for each in line.references:
            references.setdefault(each.name + "*" * bool(each.differs), {})[line.k] = Estimate(each.value)
    dashed = [Curve(name, points, reference=True) for name, points in references.items()]
    models = [model for model in report.ranking if any(line.scores.get(model) for line in lines)]
    ks = tuple(line.k for line in lines)
    if len(lines) > 1:
        shown = _featured(report, models)
        return Chart("against k", lines[0], [*map(curve, shown), *dashed], len(models) - len(shown), ks, tuple(shown))
    merits = lines[0].merits
    shown = sorted(models, key=lambda model: (model not in merits, -merits.get(model, 0)))[:_MOST_RANKED]
    return Chart("ranking", lines[0], [*map(curve, shown), *dashed], len(models) - len(shown), ks, tuple(shown))


def _over_training(report: Report, lines: Sequence[ReportRow]) -> Chart:
    found = [(line.k, *pair) for line in lines for pair in over_steps(line, report.grid).items()]
    curves = [Curve(f"{series}, k = {k}", points) for k, series, points in found]
    ks, names = tuple(k for k, _, _ in found[:MOST_CURVES]), tuple(name for _, name, _ in found[:MOST_CURVES])
    return Chart("over training", lines[0], curves[:MOST_CURVES], len(curves[MOST_CURVES:]), ks, names)


def charts(report: Report, *, every_metric: bool) -> Iterator[Chart]:
    """Those with two points or more. Without `every_metric`, only of the lines that decide the ranking."""
    for lines in across_k(line for line in report.lines if any(line.scores.values())):
        if every_metric or any(line.decides for line in lines):
            drawn = [_over_training(report, lines), _against_k(report, lines)]
            yield from (chart for chart in drawn if sum(len(c.points) for c in chart.curves if not c.reference) > 1)
