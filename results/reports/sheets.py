"""The tables of a report. One model has a row for each score; several models have a row each."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from evalq.results.display import (
    APART,
    BARS,
    BEST,
    Sheet,
    counted,
    label,
    listing,
    number,
    with_interval,
)
from evalq.results.records.choose import Grid, in_order
from evalq.results.records.scores import Result, Run
from evalq.results.reports.lines import ReportRow, across_k, ceiling, is_tabular, over_steps, terms
from evalq.results.reports.published import Reference
from evalq.results.reports.ranking import are_percentages, contested, places, standings
from evalq.results.reports.reproduce import selecting
from evalq.tasks.metrics import Metric

LOST = "lost outputs %"
_CURVE_WIDTH, _RIVALS = 24, 8


def is_baseline(run: Run) -> bool:
    return run.source.startswith("baseline:")


def _published(reference: Reference) -> str:
    return number(reference.metric, reference.value) + ("*" if reference.differs else "")


def _sizes(line: ReportRow) -> str:
    return "/".join(f"{n:,}" for n in sorted(set(line.n.values()), reverse=True))


def _trimmed(sheet: Sheet) -> Sheet:
    """Without its last column, if that is empty."""
    if any(row[-1] for row in sheet.rows):
        return sheet
    return replace(sheet, header=sheet.header[:-1], rows=[row[:-1] for row in sheet.rows])


def one_model(lines: Sequence[ReportRow], model: str) -> Sheet:
    header = ["benchmark", "k", "metric", "n", model, "for scale"]
    rows = [
        [
            line.benchmark, str(line.k) if line.n else "", line.title, _sizes(line),
            with_interval(line.measure, line.scores.get(model)),
            ", ".join(f"{each.name} {_published(each)}" for each in line.references),
        ]
        for line in lines
    ]  # fmt: skip
    return _trimmed(Sheet("Scores with 95% intervals", header, rows))


def _column(line: ReportRow, models: Iterable[str]) -> dict[str, str]:
    marks = dict.fromkeys(line.best, f" {BEST}") | dict.fromkeys(line.apart, f" {APART}")
    return {model: with_interval(line.measure, line.scores.get(model)) + marks.get(model, "") for model in models}


def by_suite(suites: Sequence[ReportRow], order: Sequence[str]) -> Sheet:
    columns = [_column(line, order) for line in suites]
    rows = [
        [model, *(column[model] for column in columns)] for model in order if any(model in s.scores for s in suites)
    ]
    return Sheet("Suites", ["model", *(f"{line.benchmark}\n{line.title}" for line in suites)], rows, row_names=1)


def ranking(lines: Sequence[ReportRow], models: Sequence[str]) -> Sheet:
    cells, ranked, rows = contested(lines), places(lines, None, models), []
    best = Counter(model for line in cells for model in line.best)
    for model in standings(lines, models):
        place, lacks = ranked.get(model), sum(model not in line.merits for line in cells)
        figures = [str(place.rank), f"{100 * place.score:.1f}" + f" {BEST}" * (place.rank == 1)] if place else ["–"] * 2
        rows.append([model, *figures, str(best[model]), counted(lacks, "cell") if lacks else ""])
    header = ["model", "rank", "mean %" if are_percentages(cells) else "wins %", "best in", "lacks"]
    title = f"Ranking on {len(cells)} cells of {listing(line.benchmark for line in cells)}"
    return _trimmed(Sheet(title, header, rows if len(cells) > 1 else [], row_names=1))


def benchmark(lines: Sequence[ReportRow], grid: Grid, models: Sequence[str]) -> Sheet:
    """The models in the order of this benchmark alone, then what is there for scale."""
    columns = [line for group in across_k(lines) for line in group]
    cells = {line.k: grid[line.benchmark, line.k] for line in lines}
    lost = {
        f"{LOST}\nk = {k}": {model: f"{100 * sum(r.summary.causes.values()):.1f}" for model, r in results.items()}
        for k, results in cells.items()
        if any(result.summary.causes for result in results.values())
    }
    scores = [_column(line, models) for line in columns]
    rows = [
        [model, *(column.get(model, "–") for column in (*scores, *lost.values()))]
        for model in standings(lines, models)
        if any(model in line.scores for line in lines)
    ]
    for name in dict.fromkeys(each.name for line in columns for each in line.references):
        found = [next((_published(each) for each in line.references if each.name == name), "") for line in columns]
        rows.append([f"({name})", *found])
    sizes = [_sizes(line) for line in columns]
    rows += [["(n)", *sizes]] if len(set(sizes)) > 1 else []
    header = ["model", *(f"{line.title}\nk = {line.k}" for line in columns), *lost]
    rows = [row + [""] * (len(header) - len(row)) for row in rows]
    ranked = "" if lines[0].why_unranked else "ranked by "
    title = f"{lines[0].benchmark}: {ranked}{label(lines[0].measure)}" + f", n = {sizes[0]}" * (len(set(sizes)) == 1)
    return Sheet(title, header, rows, benchmark=lines[0].benchmark, row_names=1, terms=terms(lines))


def _bars(metric: Metric, values: Sequence[float], among: Sequence[float]) -> str:
    """A curve in text, on a scale that holds 0 and all values `among`. A perplexity's is logarithmic."""
    top = ceiling(metric, among)
    high, low = max([0, *(value for value in among if value <= top)]), min([0, *among])
    height = (lambda value: math.log(max(value, 1))) if metric.kind == "perplexity" else (lambda value: value - low)
    steps = len(BARS) - 1 - (max(among) > top)  # the highest bar is then for what is off the scale
    kept = values[:: -math.ceil(len(values) / _CURVE_WIDTH)][::-1]
    return "".join(BARS[-1 if v > top else round(steps * height(v) / (height(high) or 1))] for v in kept)


def training(lines: Sequence[ReportRow], grid: Grid) -> Sheet:
    curves = [
        (series, line, {step: score.value for step, score in points.items()})
        for line in lines
        if line.decides
        for series, points in over_steps(line, grid).items()
    ]

    def scale(line: ReportRow) -> str:
        return "%" if line.measure.kind == "share" and not line.is_loss else line.metric

    on_scale, rows = defaultdict[str, list[float]](list), []
    for _, line, values in curves:
        on_scale[scale(line)] += values.values()
    for series, line, values in sorted(curves, key=lambda curve: curve[0]):
        best = (min if line.is_loss else max)(values, key=values.__getitem__)
        ends = [f"{number(line.measure, values[step])} at {step:,}" for step in (min(values), max(values), best)]
        bars = _bars(line.measure, list(values.values()), on_scale[scale(line)])
        rows.append(
            [
                series,
                f"{line.benchmark} k={line.k}",
                label(line.measure),
                bars,
                *ends[:2],
                "–" if line.why_unranked else ends[2],
            ]
        )
    header = ["series", "benchmark", "metric", "over steps", "first", "last", "best"]
    return Sheet("Over training", header, rows, row_names=2)


def _by_table(model: Result | None, rival: Result | None) -> str:
    if not (model and rival and model.run.data == rival.run.data):
        return "–"
    ours, theirs = model.summary.parts, rival.summary.parts
    gaps = [round(ours[table].score.value - theirs[table].score.value, 9) for table in ours if table in theirs]
    return f"{sum(g > 0 for g in gaps)} / {gaps.count(0)} / {sum(g < 0 for g in gaps)}" if gaps else "–"


def _shots_to_match(line: ReportRow, curve: Sequence[ReportRow], model: str, baseline: str) -> str:
    wanted, reached = (
        line.merits.get(model),
        {each.k: each.merits[baseline] for each in curve if baseline in each.merits},
    )
    if wanted is None or not reached:
        return "–"
    return next((str(k) for k, merit in reached.items() if merit >= wanted - 1e-9), f"over {max(reached)}")


def head_to_head(lines: Sequence[ReportRow], grid: Grid, order: Sequence[str]) -> Iterator[Sheet]:
    """On tables: the leading models against each baseline, or with no baseline the leader against the next models."""
    curve = [line for line in lines if line.decides]
    results = {model: r for line in curve for model, r in grid[line.benchmark, line.k].items() if is_tabular(r)}
    baselines = [model for model in order if model in results and is_baseline(results[model].run)]
    models = [model for model in order if model in results and model not in baselines][:_RIVALS]
    pairs = [(model, rival) for model in models for rival in baselines] or [(models[0], m) for m in models[1:]]
    cells, header = [grid[line.benchmark, line.k] for line in curve], [f"k = {line.k}" for line in curve]
    tables = {
        "wins / ties / losses by table": [[_by_table(c.get(m), c.get(rival)) for c in cells] for m, rival in pairs],
        "shots that the baseline needs to match the model": [
            [_shots_to_match(line, curve, *pair) if baselines else "–" for line in curve] for pair in pairs
        ],
    }
    for title, figures in tables.items():
        rows = [[*pair, *row] for pair, row in zip(pairs, figures, strict=True) if set(row) != {"–"}]
        yield Sheet(
            f"{lines[0].benchmark}: {title}",
            ["model", "against", *header],
            rows,
            benchmark=lines[0].benchmark,
            row_names=2,
        )


def _difference(result: Result, shown: Result) -> str:
    ours, theirs = (f"{each.run.conditions}, {each.run.computed_with}".split(", ") for each in (result, shown))
    words = [word for word in ours if word not in theirs] or [f"no {word}" for word in theirs if word not in ours]
    return ", ".join(words) or f"{'an earlier' if result.finished < shown.finished else 'a later'} version of the task"


def other_settings(others: Sequence[tuple[str, Result]], grid: Grid) -> Sheet:
    runs = defaultdict(list)
    for model, result in others:
        runs[model, result.run.cell].append(result.run)
    rows = []
    for model, result in sorted(others, key=lambda pair: in_order(pair[1].run.cell)):
        run, summary, shown = result.run, result.summary, grid[result.run.cell][model]
        rest = [each for each in [shown.run, *runs[model, run.cell]] if each.key != run.key]
        rows.append([
            model, f"{run.benchmark} k={run.k}", _difference(result, shown),
            f"{label(result.metric())} {with_interval(result.metric(), summary.headline)}", f"{summary.n:,}",
            selecting(run, rest),
        ])  # fmt: skip
    return Sheet("Under other settings", ["model", "benchmark", "differs by", "score", "n", "select with"], rows)
