"""The rows of an experiment's leaderboard: a run for each model name, with its results as a report shows them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalq.results.display import MAX_VALUE, cells_named, in_markdown, label, listing, with_interval
from evalq.results.records.scores import Result
from evalq.results.reports.lines import ReportRow, losses, output_length
from evalq.results.reports.ranking import are_percentages, contested, places
from evalq.results.reports.report import Report
from evalq.results.tracking.content import (
    Point,
    RunContent,
    as_text,
    safe_name,
    short_name,
    shown_key,
    shown_value,
    suite_key,
)
from evalq.results.tracking.runs import why
from evalq.results.verdicts.verdict import Comparison

POSITION, RANK, HEADLINE, NOTES = "position", "evalq.rank", "evalq.headline", "evalq.notes"
_MOST_DESCRIBED = MAX_VALUE - 1000  # leaves room for what a user writes


@dataclass(frozen=True)
class Published:
    """A model's other runs in MLflow."""

    jobs: Mapping[tuple[str, int], str]
    """The page of each cell's job run."""
    verdict: tuple[Comparison, str] | None = None
    """The latest of `watch`, with the page of the summary run that holds it."""


@dataclass(frozen=True)
class Row:
    """One model's run. What changes with the other models' results lies outside `content`, and is cheap to update."""

    content: RunContent
    position: int
    standing: dict[str, str]
    """Tags."""


def score_lines(report: Report) -> list[ReportRow]:
    """The lines that have a column: each cell's headline, and beside it the one that ranks, if that is another."""
    headlines = {(*result.run.cell, result.summary.metric) for _, result in report.results}
    return [
        line
        for line in report.lines
        if line.decides or (not line.subset and (line.benchmark, line.k, line.metric) in headlines)
    ]


def line_key(line: ReportRow, *, against_k: bool = False) -> str:
    key = shown_key(line.measure, line.benchmark, None if against_k else line.k)
    return key + " fit at every k" * bool(line.subset) + " by k" * against_k


def suite_column(line: ReportRow) -> str:
    return suite_key(line.measure, line.benchmark.removeprefix("suite "))


def length_column(result: Result) -> str | None:
    """The key of its outputs' length if a judge has scored them, as judges favour long ones."""
    length = output_length(result) if result.run.conditions.judge else None
    return length and f"{safe_name(result.run.benchmark)} k{result.run.k} {length}"


def rows(report: Report, published: Mapping[str, Published]) -> dict[str, Row]:
    """By model, the best first."""
    lines, cells = score_lines(report), contested(report.lines)
    ranked = places(report.lines, report.deciding_suite, report.models)
    mean = "mean" if are_percentages(cells) else "wins"
    found = {}
    for position, model in enumerate(report.ranking, 1):
        place = ranked.get(model)
        standing = {
            RANK: str(place.rank) if place else "–",
            HEADLINE: f"{mean} {100 * place.score:.1f}%" if place and has_headline(report) else "",
            NOTES: _cautions(report, model, cells),
        }
        found[model] = Row(_content(report, model, lines, published[model]), position, standing)
    return found


def has_headline(report: Report) -> bool:
    """Whether the models are ranked by a figure that no column of scores holds."""
    return not report.deciding_suite and len(contested(report.lines)) > 1


def _cautions(report: Report, model: str, cells: Sequence[ReportRow]) -> str:
    """Why its numbers cannot simply be held against the others' in their columns."""
    apart = [line for line in report.lines if line.decides and model in line.apart]
    lacks = [(line.benchmark, line.k) for line in cells if model not in line.scores]
    runs = [by_model[model].run for by_model in report.grid.values() if model in by_model]
    notes = [f"other instances in {line.benchmark} k={line.k} (n = {line.n[model]:,})" for line in apart]
    notes += [f"lacks {cells_named(lacks, report.grid)}"] if lacks else []
    notes += [f"partial {suite.suite}" for suite in report.suites[model] if suite.lacks]
    notes += ["may have stopped early"] if any("interim analysis" in note for run in runs for note in run.notes) else []
    return as_text({NOTES: "; ".join(notes)}).get(NOTES, "")


def _content(report: Report, model: str, lines: Sequence[ReportRow], published: Published) -> RunContent:
    results = {cell: by_model[model] for cell, by_model in report.grid.items() if model in by_model}
    run = max(results.values(), key=lambda result: result.submitted).run
    time, points = max(result.finished for result in results.values()), []
    for line in lines:
        if score := line.scores.get(model):
            value, finished = shown_value(line.measure, score.value), results[line.benchmark, line.k].finished
            points += [Point(line_key(line), value, 0, finished)]
            points += [Point(line_key(line, against_k=True), value, line.k, finished)]
    whole = {f"suite {suite.suite}" for suite in report.suites[model] if not suite.lacks}
    for line in report.suite_lines:
        if (score := line.scores.get(model)) and (line.benchmark in whole or line is report.deciding_suite):
            points.append(Point(suite_column(line), shown_value(line.measure, score.value), 0, time))
    for result in results.values():
        if (key := length_column(result)) and (name := output_length(result)):
            points.append(Point(key, round(result.summary.scores[name].value, 1), 0, result.finished))
    tags = {
        "evalq.verdict": published.verdict[0].verdict if published.verdict else "",
        "evalq.step": "" if run.step is None else str(run.step),
        "evalq.partial": listing((result.run.benchmark for result in results.values() if result.run.partial), 20),
        "evalq.weights": run.fingerprint[:12],
        "evalq.dtype": listing(result.run.computed_with for result in results.values()),
    }
    description = _description(model, list(results.values()), published)
    return RunContent(
        short_name(model),
        as_text({"model": model}),
        as_text(run.tags) | tags,
        points,
        results=list(results.values()),
        describe=lambda page: description,
    )


def _description(model: str, results: Sequence[Result], published: Published) -> str:
    """Its verdict, and a table of its results that links to their runs."""
    text = f"{why(*published.verdict)}\n\n" if published.verdict else ""
    text += "| benchmark | score [95%] | n | settings | notes |\n| --- | --- | --- | --- | --- |"
    for at, result in enumerate(results):
        run, summary, metric = result.run, result.summary, result.metric()
        name, page = in_markdown(f"{run.benchmark} k={run.k}"), published.jobs.get(run.cell)
        score = f"{label(metric)} {with_interval(metric, summary.headline)}"
        cells = [score, f"{summary.n:,}", f"{run.conditions}, {run.computed_with}", losses(result)]
        row = "\n| " + " | ".join([f"[{name}]({page})" if page else name, *map(in_markdown, cells)]) + " |"
        if len(text) + len(row) > _MOST_DESCRIBED:
            return f"{text}\n\nThe leaderboard has the other {len(results) - at} cells of {in_markdown(model)}."
        text += row
    return text
