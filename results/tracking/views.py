"""Saved views of the MLflow UI. Their format is the UI's own, so a browser test guards it.

The UI applies a view only while the address holds no filter, and then writes its filter there. A reload therefore keeps
the rows and their order, but loses the columns and charts. The experiment's description leads back to every view. The
Views menu lists only the tables, since only an address can say that a view is a chart.
"""

import base64
import json
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from evalq.results.display import LOWER, in_markdown, listing, printable
from evalq.results.reports.lines import ReportRow, across_k, output_length
from evalq.results.reports.ranking import contested
from evalq.results.reports.report import Report
from evalq.results.tracking import leaderboard
from evalq.results.tracking.content import DESCRIPTION, cell_key, metric_key, shown_key
from evalq.results.tracking.leaderboard import HEADLINE, NOTES, POSITION, RANK, Row, line_key
from evalq.tasks.metrics import Metric

Cell = tuple[str, int]
_MOST_CHARTS = 200  # a tag holds 20,000 characters
_LEGEND = 4  # the names that fit under a chart; the list of runs is the legend of more
_SIDE_BY_SIDE = 10  # MLflow shows no more runs' outputs
_MOST_BENCHMARKS = 8  # that have a link to their outputs
_PREFIX = "mlflow.sharedViewState."
_OF_ONE_LIMIT = re.compile(
    rf"{re.escape(_PREFIX)}(leaderboard|against-k|over-training|side-by-side|runs)-[0-9a-f]{{8}}"
)
_LINKS = re.compile(r"(?m)^.*&viewStateShareKey=.* <!-- evalq -->\n*")


@dataclass(frozen=True)
class View:
    title: str
    mode: Literal["TABLE", "CHART", "ARTIFACT"]
    state: dict[str, Any]
    about: str = ""
    """The text of its link, if not its title."""

    @property
    def key(self) -> str:
        return self.title.replace(" ", "-")

    def path(self, experiment: str) -> str:
        """Without the workflow type, a new browser lands on an empty page about tracing."""
        page = f"/#/experiments/{experiment}/runs?workflowType=machine_learning"
        return f"{page}&viewStateShareKey={self.key}&compareRunsMode={self.mode}"


def _of_kind(kind: str) -> dict[str, Any]:
    return {"searchFilter": f"tags.`evalq.kind` = '{kind}'", "runsHiddenMode": "SHOW_ALL", "groupBy": None}


def _of_runs(run_ids: Collection[str]) -> dict[str, Any]:
    listed = ", ".join(f"'{run_id}'" for run_id in run_ids)
    return {"searchFilter": f"attributes.run_id IN ({listed})", "runsHiddenMode": "SHOW_ALL", "groupBy": None}


def _columns(columns: Sequence[str], name_length: int) -> dict[str, Any]:
    widths = {"attributes.`Run Name`": max(60 + 7 * name_length, 200)}
    widths |= {name: max(20 + 7 * len(name.partition("`")[2]), 70) for name in columns}
    widths |= {name: 280 for name in columns if NOTES in name}
    return {"selectedColumns": list(columns), "columnOrder": list(widths), "columnWidths": widths}


def _charts(titles: Mapping[str, str], lines: int) -> dict[str, Any]:
    """Each in a section of its own, since the UI shows a section's title but not a chart's."""
    shown = dict(enumerate(list(titles.items())[:_MOST_CHARTS]))
    charts = [
        {"uuid": f"chart{at}", "type": "LINE", "metricSectionId": f"section{at}", "metricKey": key}
        | {"selectedMetricKeys": [key], "deleted": False, "isGenerated": False, "xAxisKey": "step"}
        | {"scaleType": "log" if "perplexity" in key else "linear", "xAxisScaleType": "linear", "lineSmoothness": 0}
        | {"displayPoints": True, "range": {}, "runsCountToCompare": 100}
        for at, (key, _) in shown.items()
    ]
    sections = [
        {"uuid": f"section{at}", "name": printable(title), "display": True, "isReordered": True, "columns": 1}
        for at, (_, title) in shown.items()
    ]
    layout = {"isAccordionReordered": True, "runListHidden": lines <= _LEGEND}
    return layout | {"compareRunSections": sections, "compareRunCharts": charts}


def _named(line: ReportRow) -> str:
    return line.title.replace(LOWER, "(lower is better)")


def _ranked(report: Report, rows: Collection[Row]) -> dict[str, Any]:
    """The leaderboard's table: what ranks the models comes first."""
    tags = [{**row.content.tags, **row.standing} for row in rows]
    first = [f"tags.`{name}`" for name in (RANK, HEADLINE, "evalq.verdict") if any(each[name] for each in tags)]
    deciding, cells = report.deciding_suite, contested(report.lines)
    keys = [leaderboard.suite_column(line) for line in sorted(report.suite_lines, key=lambda s: s is not deciding)]
    for line in sorted(leaderboard.score_lines(report), key=lambda line: all(line is not cell for cell in cells)):
        lengths = map(leaderboard.length_column, report.grid[line.benchmark, line.k].values())
        keys += [line_key(line), *filter(None, lengths)]
    logged = {point.key for row in rows for point in row.content.points}
    scores = [f"metrics.`{key}`" for key in dict.fromkeys(keys) if key in logged]
    notes = [f"tags.`{NOTES}`"] if any(each[NOTES] for each in tags) else []
    last = [f"tags.`evalq.{name}`" for name in ("step", "dtype", "weights", "partial")]
    columns = _columns([*first, *scores[:1], *notes, *scores[1:], *last], max(len(row.content.name) for row in rows))
    return _of_kind("model") | columns | {"orderByKey": f"metrics.`{POSITION}`", "orderByAsc": True}


def _over_training(report: Report, cells: Collection[Cell]) -> dict[str, str]:
    """The charts' titles by metric: each cell's headline, and then the length of its outputs."""
    titles = {}
    for line in leaderboard.score_lines(report):
        if (cell := (line.benchmark, line.k)) in cells and not line.subset:
            where = f"{line.benchmark} k={line.k}"
            titles[line_key(line)] = f"{where}: {_named(line)} against training step"
            for name in filter(None, map(output_length, report.grid[cell].values())):
                unit = name.removeprefix("output_")
                titles[f"{cell_key(*cell)}_{name}"] = f"{where}: mean output length in {unit} against training step"
    return titles


def side_by_side(report: Report) -> dict[Cell, list[str]]:
    """For some benchmarks, the cell that most models have, with the best of the models that had the same instances."""
    chosen: dict[str, tuple[Cell, list[str]]] = {}
    for line in (line for line in report.lines if line.decides):
        results = report.grid[line.benchmark, line.k]
        models = [m for m in report.ranking if m in results and line.n[m] and m not in line.apart]
        models = [model for model in models if not (results[model].run.private or results[model].pruned)]
        if len(models) > len(chosen.get(line.benchmark, ((), ()))[1]):
            chosen[line.benchmark] = (line.benchmark, line.k), models
    widest = sorted(chosen.values(), key=lambda pair: -len(pair[1]))[:_MOST_BENCHMARKS]
    return {cell: models[:_SIDE_BY_SIDE] for cell, models in widest}


def _job_column(metric: Metric) -> str:
    return f"metrics.`{shown_key(metric) if metric.kind == 'share' else metric_key(metric.name)}`"


def views(
    report: Report, rows: Collection[Row], outputs: Mapping[Cell, Sequence[str]], curves: Mapping[Cell, Sequence[str]]
) -> list[View]:
    """The leaderboard first. By cell, `outputs` has the ids of job runs, and `curves` those of series runs."""
    lines, ranked = leaderboard.score_lines(report), _ranked(report, rows)
    groups = sorted(across_k(lines), key=lambda group: len(group) == 1)
    against_k = {
        line_key(line, against_k=True): f"{line.benchmark}: {_named(line)} against k (step)" for line, *_ in groups
    }
    charts = _charts(against_k, len(rows))
    about = f"leaderboard of {listing((line.benchmark for line in lines), 3)}"
    found = [
        View("leaderboard", "TABLE", ranked | charts | {"runListHidden": False}, about),
        View("against k", "CHART", ranked | charts),
    ]
    if series := dict.fromkeys(run_id for run_ids in curves.values() for run_id in run_ids):
        state = _of_runs(list(series)[:100]) | _charts(_over_training(report, curves), max(map(len, curves.values())))
        found.append(View("over training", "CHART", state))
    columns = [*dict.fromkeys(_job_column(line.measure) for line in lines), "metrics.`n`", "metrics.`seconds`"]
    columns += [f"params.`{name}`" for name in ("limit", "protocol", "dtype", "model", "benchmark", "k")]
    found.append(View("runs", "TABLE", _of_kind("job") | _columns(columns, 40)))
    for at, (cell, run_ids) in enumerate((cell, run_ids) for cell, run_ids in outputs.items() if run_ids):
        total = len(report.grid[cell])
        about = f"{cell[0]} k={cell[1]}" + f" ({len(run_ids)} of {total} models)" * (len(run_ids) < total)
        title = f"side by side {at + 1}" if at else "side by side"
        found.append(View(title, "ARTIFACT", _of_runs(run_ids) | {"runListHidden": True}, about))
    return found


def _packed(view: View) -> str:
    return "deflate;" + base64.b64encode(zlib.compress(json.dumps(view.state).encode())).decode()


def experiment_tags(present: Mapping[str, str], experiment: str, saved: Sequence[View], time: float) -> dict[str, str]:
    """The experiment's tags with these views, and with links to them before what users wrote in its description."""
    tags, states = dict(present), {view.key: _packed(view) for view in saved}
    for key in present:  # earlier releases printed links to a leaderboard for each limit
        if found := _OF_ONE_LIMIT.fullmatch(key):
            tags[key] = states.get(found[1], states["leaderboard"])
    for at, view in enumerate(saved):
        if view.mode != "TABLE":  # a bare state has a link, but no entry in the menu
            tags[_PREFIX + view.key] = states[view.key]
        elif states[view.key] not in present.get(_PREFIX + view.key, ""):
            entry = {"name": view.title, "createdAt": int(time * 1000) - at, "state": states[view.key]}
            tags[_PREFIX + view.key] = json.dumps(entry)

    def links(*modes: str) -> str:
        shown = (view for view in saved if view.mode in modes)
        return " · ".join(f"[{in_markdown((v.about or v.title)[:200])}]({v.path(experiment)[1:]})" for v in shown)

    line = links("TABLE", "CHART") + (f" · side by side: {outputs}" if (outputs := links("ARTIFACT")) else "")
    return tags | {DESCRIPTION: f"{line} <!-- evalq -->\n\n" + _LINKS.sub("", tags.get(DESCRIPTION, ""))}
