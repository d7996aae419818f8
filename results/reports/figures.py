"""Draws charts with matplotlib: one at a time for a page, or all of a report's as a figure for a paper."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator

from evalq.errors import InputError
from evalq.results.display import APART, colour, lower_is_better, number, printable, scaled
from evalq.results.reports.charts import Chart, Curve, charts
from evalq.results.reports.lines import ceiling
from evalq.results.reports.report import Report
from evalq.tasks.metrics import Array, Metric

MOST_PANELS = 60
_MARKERS, _DASHES = "osD^vPXh", ((5, 2), (1, 1.5), (5, 1.5, 1, 1.5), (2.5, 2.5), (9, 2))
_PLAIN = "#39424c"  # of a ranking, whose rows have names
_BANDS = 2  # more bands would blend into one, so more curves get error bars
_WIDTH, _HEIGHT, _LEGEND_ROW, _NAME_LENGTH = 4.0, 2.7, 0.19, 44
_STYLE = {
    "axes.spines.top": False, "axes.spines.right": False, "axes.axisbelow": True, "axes.titlesize": 10,
    "font.size": 9, "grid.color": "#e3e6ea", "legend.frameon": False, "legend.fontsize": 8.5,
    "legend.handlelength": 2.6, "pdf.fonttype": 42, "svg.fonttype": "none", "text.parse_math": False,
}  # fmt: skip

_ticks = partial(MaxNLocator, 5, steps=[1, 2, 5, 10])


def _short(name: str) -> str:
    return printable(name if len(name) <= _NAME_LENGTH else "…" + name[1 - _NAME_LENGTH :])


def _coloured(among: Sequence[Chart]) -> list[Curve]:
    """The curves that share the colours of a page or a figure, so that each colour means one thing."""
    ordered = sorted(among, key=lambda chart: chart.kind != "against k")
    return [curve for chart in ordered for curve in chart.curves if curve.reference or chart.kind != "ranking"]


def _look(curve: Curve, looks: list[Curve]) -> dict[str, Any]:
    """The same name has the same colour and marker in every chart that shares `looks`."""
    names = dict.fromkeys(each.name.removesuffix(f" {APART}") for each in looks if each.reference == curve.reference)
    at = list(names).index(curve.name.removesuffix(f" {APART}"))
    if curve.reference:
        return {"color": "black", "linewidth": 0.9, "linestyle": (0, _DASHES[at % len(_DASHES)])}
    return {"color": colour(at), "marker": _MARKERS[at % len(_MARKERS)], "markersize": 4}


def _columns(curve: Curve, metric: Metric, top: float) -> tuple[Array, Array, Array]:
    """The values, and the distances to the ends of their intervals. A value above `top` is NaN."""
    rows = np.array([(s.value, s.low, s.high) for s in curve.points.values()], dtype=float)
    values, low, high = np.minimum(rows, top).T * scaled(metric, 1)
    return np.where(rows[:, 0] > top, np.nan, values), (values - low).clip(0), (high - values).clip(0)


def _edge(chart: Chart, top: float) -> float:
    """Where a curve meets the top of the chart to show a value that is off the scale."""
    values = (score.value for curve in chart.curves for score in curve.points.values())
    return scaled(chart.line.measure, 4 * max(value for value in values if value <= top))


def _curves(axes: Axes, chart: Chart, looks: list[Curve], top: float) -> None:
    metric, places = chart.line.measure, sorted({x for curve in chart.curves for x in curve.points})
    models, edge, beyond = sum(not curve.reference for curve in chart.curves), _edge(chart, top), dict[float, float]()
    # The values of k roughly double, so they stand at equal distances. Curves stand a little apart, or they hide.
    gap = 0.02 * min(len(places) - 1, 3) if chart.kind == "against k" else 0.008 * (places[-1] - places[0])
    for at, curve in enumerate(chart.curves):
        look, (values, below, above) = _look(curve, looks), _columns(curve, metric, top)
        aside = 0 if curve.reference or models <= _BANDS else gap * (at - (models - 1) / 2)
        xs = [(places.index(x) if chart.kind == "against k" else x) + aside for x in curve.points]
        look |= {"marker": "_", "markersize": 14} if curve.reference and len(xs) == 1 else {}
        every = math.ceil(len(xs) / 40)
        axes.plot(xs, np.nan_to_num(values, nan=edge), label=curve.name, markevery=every, **look)
        if not curve.reference and len(xs) > 1 and models <= _BANDS:
            band: dict[str, Any] = {
                "facecolor": (look["color"], 0.1),
                "edgecolor": (look["color"], 0.5),
                "linewidth": 0.5,
            }
            axes.fill_between(xs, values - below, values + above, **band)
        elif not curve.reference:
            axes.errorbar(xs, values, (below, above), fmt="none", color=look["color"], linewidth=0.8, errorevery=every)
        if off := {x: score.value for x, score in zip(xs, curve.points.values(), strict=True) if score.value > top}:
            axes.plot(list(off), [edge] * len(off), "^", clip_on=False, color=look["color"], markersize=7)
            beyond |= off
    if beyond:
        axes.set_ylim(top=edge)
        ends = dict.fromkeys(number(metric, end(beyond.values())) for end in (min, max))
        box: dict[str, Any] = {"ha": "right", "va": "top", "fontsize": 8.5, "bbox": {"color": (1, 1, 1, 0.8), "pad": 1}}
        axes.text(0.92, 0.97, f"▲ off the scale: {' to '.join(ends)}", transform=axes.transAxes, **box)
    if chart.kind == "against k":
        every = math.ceil(len(places) / 12)
        axes.set_xticks(range(0, len(places), every), map(str, places[::every]))
    else:
        axes.xaxis.set(major_locator=_ticks(integer=True), major_formatter="{x:,.0f}")
    axes.set(xlabel="few-shot examples (k)" if chart.kind == "against k" else "training step", ylabel=chart.y_label)
    axes.grid(axis="y")


def _ranking(axes: Axes, chart: Chart, looks: list[Curve], top: float) -> None:
    metric, models = chart.line.measure, [curve for curve in chart.curves if not curve.reference]
    for at, curve in enumerate(chart.curves):
        (value,), *errors = _columns(curve, metric, top)
        if curve.reference:
            axes.axvline(value, label=curve.name, **_look(curve, looks))
            continue
        axes.errorbar(value, at, xerr=errors, fmt="o", color=_PLAIN, markersize=4, linewidth=1.2)
        score = number(metric, curve.points[chart.line.k].value) + (", off the scale" if math.isnan(value) else "")
        text: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "fontsize": 8.5, "va": "bottom"}
        axes.text(0.01, at - 0.16, f"{_short(curve.name)}: {score}", bbox={"color": "white", "pad": 0}, **text)
    axes.set(yticks=[], ylim=(len(models) - 0.6, -0.9), xlabel=chart.y_label)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def _height(chart: Chart) -> float:
    return 0.8 + 0.3 * sum(not c.reference for c in chart.curves) if chart.kind == "ranking" else _HEIGHT


def _draw(axes: Axes, chart: Chart, looks: list[Curve]) -> dict[str, Any]:
    """Gives the legend's entries."""
    values = [score.value for curve in chart.curves if not curve.reference for score in curve.points.values()]
    top, ranking = ceiling(chart.line.measure, values), chart.kind == "ranking"
    highest = max(value for value in values if not ranking or value <= top)
    if lower_is_better(chart.line.measure) and 0 < 10 * min(values) < highest:
        (axes.set_xscale if ranking else axes.set_yscale)("log")
        (axes.xaxis if ranking else axes.yaxis).set(major_formatter=EngFormatter(sep=""), minor_locator=NullLocator())
    else:
        (axes.xaxis if ranking else axes.yaxis).set_major_locator(_ticks())
    (_ranking if ranking else _curves)(axes, chart, looks, top)
    return {
        _short(str(line.get_label())): line
        for line in axes.lines
        if not str(line.get_label()).startswith(("_child", "_nolegend"))
    }


def _legend(figure: FigureBase, entries: dict[str, Any], width: float, place: Any) -> int:
    """Gives the number of its rows."""
    columns = max(int(width / (0.5 + 0.068 * max(map(len, entries), default=0))), 1)
    if entries:
        figure.legend(entries.values(), entries, loc=place, ncols=columns, columnspacing=1.2)
    return math.ceil(len(entries) / columns)


@contextmanager
def _styled(salt: str) -> Iterator[None]:
    """Whatever the user's matplotlibrc says. A glyph that the font lacks is no cause for a warning."""
    with style.context(["default", _STYLE, {"svg.hashsalt": ascii(salt)}]), warnings.catch_warnings(action="ignore"):
        yield


def svg(chart: Chart, among: Sequence[Chart]) -> str:
    """An element of a page that also shows the charts `among`. Its margins are fixed, which halves the time."""
    with _styled(f"{chart.kind} {chart.title} {chart.y_label}"):
        figure, out = Figure(), io.StringIO()
        axes = figure.add_subplot()
        entries = _draw(axes, chart, _coloured(among))
        legend = _LEGEND_ROW * _legend(figure, entries, _WIDTH, "lower center") + 0.1 * bool(entries)
        height = _height(chart) + legend
        figure.set_size_inches(_WIDTH, height)
        figure.subplots_adjust(
            0.03 if chart.kind == "ranking" else 0.18, (legend + 0.48) / height, 0.97, 1 - 0.1 / height
        )
        figure.savefig(out, format="svg", metadata={"Date": None})
    return out.getvalue()[out.getvalue().index("<svg") :]


def paper_figure(report: Report, file_format: str) -> bytes:
    """A panel for each benchmark, as `png`, `pdf` or `svg`. Panels of one kind share a legend."""
    panels = list(charts(report, every_metric=False))
    if not panels:
        raise InputError(
            "There is only one score of each benchmark to draw. Evaluate more models, or more values of k."
        )
    if len(panels) > MOST_PANELS:
        raise InputError(
            f"That is {len(panels)} panels, and a figure holds {MOST_PANELS}. Select with --suite or --task."
        )
    groups = [
        group for kind in ("against k", "ranking", "over training") if (group := [p for p in panels if p.kind == kind])
    ]
    columns = min(max(map(len, groups)), 2 if max(map(len, groups)) == 4 else 3)
    heights = [math.ceil(len(group) / columns) * (max(map(_height, group)) + 0.2) + 0.6 for group in groups]
    with _styled("figure"):
        figure, out = Figure((_WIDTH * columns + 0.6, sum(heights)), layout="constrained"), io.BytesIO()
        parts = figure.subfigures(len(groups), squeeze=False, height_ratios=heights)
        for (part,), group in zip(parts, groups, strict=True):
            entries: dict[str, Any] = {}
            for at, panel in enumerate(group, 1):
                axes = part.add_subplot(math.ceil(len(group) / columns), columns, at, title=_short(panel.title))
                entries |= _draw(axes, panel, _coloured(panels))
            _legend(part, entries, _WIDTH * columns + 0.6, "outside lower center")
        figure.savefig(out, format=file_format, dpi=200)
    return out.getvalue()
