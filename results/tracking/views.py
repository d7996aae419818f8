"""Saved views of the MLflow UI. Their format is the UI's own, so a browser test guards it.

A view is filtered to one leaderboard (one experiment and set of conditions) and one kind of run, and groups nothing.
The UI applies a view only while the address holds no filter, and then writes its filter there. A reload therefore loses
the columns and charts, whatever is stored. The Views menu and the experiment's description lead back to them.
"""

import base64
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evalq.results.display import in_markdown, lower_is_better, printable
from evalq.results.records.choose import in_order
from evalq.results.statistics.headlines import SuiteScore
from evalq.results.tracking.runs import cell_key, column_key, curve_key

_MOST_CHARTS = 200  # a tag holds 20,000 characters
_LEGEND = 4  # the names that fit under a chart; the list of runs is the legend of more
_LISTED = 4  # leaderboards in the Views menu, which takes no more of a user's own views once it holds 40
_PREFIX, _DESCRIPTION = "mlflow.sharedViewState.", "mlflow.note.content"
_TITLES = {"leaderboard": "TABLE", "against k": "CHART", "over training": "CHART", "side by side": "ARTIFACT"}
_TITLES |= {"runs": "TABLE"}
_KEY = re.compile(rf"{re.escape(_PREFIX)}({'|'.join(_TITLES).replace(' ', '-')})-([0-9a-f]{{8}})")
_LINKS = re.compile(r"(?m)^.*&viewStateShareKey=.* <!-- evalq -->\n*")


@dataclass(frozen=True)
class ScoredCell:
    """What a leaderboard holds for one benchmark and k."""

    metric: str
    models: int
    in_series: bool
    left_out: bool


@dataclass(frozen=True)
class View:
    title: str
    leaderboard: str
    state: dict[str, Any]

    @property
    def key(self) -> str:
        return f"{self.title.replace(' ', '-')}-{self.leaderboard[:8]}"

    def path(self, experiment: str) -> str:
        return f"{runs_path(experiment)}&viewStateShareKey={self.key}&compareRunsMode={_TITLES[self.title]}"


def runs_path(experiment: str) -> str:
    """Without the workflow type, a new browser lands on an empty page about tracing."""
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning"


def _columns(columns: list[str], order: str | None = None, *, ascending: bool = False) -> dict[str, Any]:
    widths = {"attributes.`Run Name`": 270} | {name: 60 + 7 * len(name.partition("`")[2]) for name in columns}
    state = {"selectedColumns": columns, "columnOrder": list(widths), "columnWidths": widths}
    return state | ({"orderByKey": order, "orderByAsc": ascending} if order else {})


def _charts(titles: Mapping[str, str], lines: int) -> dict[str, Any]:
    """Each in a section of its own, since the UI shows a section's title but not a chart's."""
    shown = dict(enumerate(list(titles.items())[:_MOST_CHARTS]))
    charts = [
        {"uuid": f"chart{at}", "type": "LINE", "metricSectionId": f"section{at}", "metricKey": key}
        | {"selectedMetricKeys": [key], "deleted": False, "isGenerated": False}
        | {"xAxisKey": "step", "scaleType": "linear", "xAxisScaleType": "linear", "lineSmoothness": 0}
        | {"displayPoints": True, "range": {}, "runsCountToCompare": 100}
        for at, (key, _) in shown.items()
    ]
    sections = [
        {"uuid": f"section{at}", "name": printable(title), "display": True, "isReordered": True, "columns": 1}
        for at, (_, title) in shown.items()
    ]
    layout = {"isAccordionReordered": True, "runListHidden": lines <= _LEGEND}
    return layout | {"compareRunSections": sections, "compareRunCharts": charts}


def _named(metric: str) -> str:
    return metric + " (lower is better)" * lower_is_better(metric)


def widest(cells: Mapping[tuple[str, int], ScoredCell]) -> tuple[str, int]:
    """The cell that ranks a leaderboard and is shown side by side: most models have it, and it has outputs."""
    return max(
        sorted(cells, key=in_order), key=lambda cell: (cells[cell].models, not lower_is_better(cells[cell].metric))
    )


def views(
    leaderboard: str, cells: Mapping[tuple[str, int], ScoredCell], suites: Sequence[SuiteScore] = ()
) -> list[View]:
    def view(title: str, kind: str, state: dict[str, Any], also: Sequence[str] = ()) -> View:
        query = " and ".join([f"tags.`evalq.kind` = '{kind}'", f"tags.`evalq.board` = '{leaderboard}'", *also])
        return View(title, leaderboard, {"searchFilter": query, "runsHiddenMode": "SHOW_ALL", "groupBy": None} | state)

    ordered, first = {cell: cells[cell] for cell in sorted(cells, key=in_order)}, widest(cells)
    against_k = {}
    for (name, _), scored in ordered.items():
        against_k[curve_key(name, scored.metric)] = f"{name}: {_named(scored.metric)} against k (step)"
        if scored.left_out:
            against_k[curve_key(name, "fit_at_every_k")] = f"{name}: the same, on the tables that fit at every k"
    over_training = {
        cell_key(*cell): f"{cell[0]} k={cell[1]}: {_named(s.metric)} against training step"
        for cell, s in ordered.items()
        if s.in_series
    }
    shown: list[tuple[str, int | None, str]] = [(each.suite, None, each.metric) for each in suites if not each.lacks]
    shown += [(*cell, cells[cell].metric) for cell in dict.fromkeys([first, *ordered])]
    scores = [f"metrics.`{column_key(*each)}`" for each in shown]
    columns = ["tags.`evalq.verdict`", *scores, "params.`step`"] if over_training else scores
    ranked = _columns(
        [*columns, "params.`dtype`", "params.`fingerprint`", "tags.`evalq.partial`"],
        scores[0],
        ascending=lower_is_better(shown[0][2]),
    )
    runs = ["params.`model`", "params.`benchmark`", "params.`k`"]
    runs += [f"metrics.`{name}`" for name in (*dict.fromkeys(s.metric for s in ordered.values()), "n", "seconds")]

    found = [
        view("leaderboard", "summary", ranked),
        view("against k", "summary", ranked | _charts(against_k, cells[first].models)),
    ]
    if over_training:
        found.append(view("over training", "series", _charts(over_training, 1)))
    side_by_side = {"runsHiddenMode": "FIRST_10_RUNS", "runListHidden": True}
    found.append(view("side by side", "job", side_by_side, [f"tags.`evalq.cell` = '{cell_key(*first)}'"]))
    return [*found, view("runs", "job", _columns(runs))]


def is_unlisted(tags: Mapping[str, str], view: View) -> bool:
    """The experiment has the view, but not in the menu's form: it has not been used lately."""
    return tags.get(_PREFIX + view.key, "").startswith("deflate;")


def experiment_tags(
    present: Mapping[str, str], experiment: str, new: Sequence[View], conditions: str, time: float
) -> dict[str, str]:
    """The experiment's tags with these views, and with the latest leaderboards in its menu and its description."""
    tags = dict(present)
    for at, view in enumerate(new):
        state = "deflate;" + base64.b64encode(zlib.compress(json.dumps(view.state).encode())).decode()
        saved = {"name": f"{view.title} ({conditions})", "createdAt": int(time * 1000) - at, "state": state}
        tags[_PREFIX + view.key] = json.dumps(saved)
    listed = [
        (found, json.loads(text)) for key, text in tags.items() if (found := _KEY.fullmatch(key)) and text[0] == "{"
    ]
    links: dict[str, list[str]] = {}
    for found, saved in sorted(listed, key=lambda pair: -pair[1]["createdAt"]):
        view = View(found[1].replace("-", " "), found[2], {})
        if view.leaderboard in links or len(links) < _LISTED:
            name = in_markdown(saved["name"].removeprefix(view.title).strip()[:300])
            links.setdefault(view.leaderboard, [name]).insert(-1, f"[{view.title}]({view.path(experiment)[1:]})")
        else:
            tags[found[0]] = saved["state"]  # its link goes on working
    lines = "".join(f"{' · '.join(words[:-1])} {words[-1]} <!-- evalq -->\n\n" for words in links.values())
    return tags | {_DESCRIPTION: lines + _LINKS.sub("", tags.get(_DESCRIPTION, ""))}
