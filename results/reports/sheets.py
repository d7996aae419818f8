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
    lower_is_better,
    number,
    with_interval,
)
from evalq.results.records.choose import Grid, in_order
from evalq.results.records.scores import Result, Run
from evalq.results.reports.lines import ReportRow, across_k, ceiling, is_tabular, over_steps
from evalq.results.reports.published import Reference
from evalq.results.reports.ranking import are_percentages, contested, standings
from evalq.results.reports.reproduce import selecting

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
            with_interval(line.metric, line.scores.get(model)),
            ", ".join(f"{each.name} {_published(each)}" for each in line.references),
        ]
        for line in lines
    ]  # fmt: skip
    return _trimmed(Sheet("Scores with 95% intervals", header, rows))


def _column(line: ReportRow, models: Iterable[str]) -> dict[str, str]:
    marks = dict.fromkeys(line.best, f" {BEST}") | dict.fromkeys(line.apart, f" {APART}")
    return {model: with_interval(line.metric, line.scores.get(model)) + marks.get(model, "") for model in models}


def by_suite(suites: Sequence[ReportRow], order: Sequence[str]) -> Sheet:
    columns = [_column(line, order) for line in suites]
    rows = [
        [model, *(column[model] for column in columns)] for model in order if any(model in s.scores for s in suites)
    ]
    return Sheet("Suites", ["model", *(f"{line.benchmark}\n{line.title}" for line in suites)], rows, row_names=1)


def ranking(lines: Sequence[ReportRow], models: Sequence[str]) -> Sheet:
    cells, means, rows = contested(lines), standings(lines, models), []
    best = Counter(model for line in cells for model in line.best)
    for model, mean in means.items():
        place, has = 1 + sum(other > mean for other in means.values()), sum(model in line.merits for line in cells)
        whole = has == len(cells)
        figures = [str(place), f"{100 * mean:.1f}" + f" {BEST}" * (place == 1)] if whole else ["–", "–"]
        rows.append([model, *figures, str(best[model]), "" if whole else counted(len(cells) - has, "cell")])
    header = ["model", "rank", "mean %" if are_percentages(cells) else "wins %", "best in", "lacks"]
    title = f"Ranking on {len(cells)} cells of {listing(line.benchmark for line in cells)}"
    return _trimmed(Sheet(title, header, rows if len(cells) > 1 else [], row_names=1))


def benchmark(lines: Sequence[ReportRow], models: Sequence[str]) -> Sheet:
    """The models in the order of this benchmark alone, then what is there for scale."""
    columns = [line for group in across_k(lines) for line in group]
    scores = [_column(line, models) for line in columns]
    rows = [
        [model, *(column[model] for column in scores)]
        for model in standings(lines, models)
        if any(model in line.scores for line in lines)
    ]
    for name in dict.fromkeys(each.name for line in columns for each in line.references):
        found = [next((_published(each) for each in line.references if each.name == name), "") for line in columns]
        rows.append([f"({name})", *found])
    sizes = [_sizes(line) for line in columns]
    rows += [["(n)", *sizes]] if len(set(sizes)) > 1 else []
    title = f"{lines[0].benchmark}: ranked by {label(lines[0].metric)}" + f", n = {sizes[0]}" * (len(set(sizes)) == 1)
    return Sheet(
        title,
        ["model", *(f"{line.title}\nk = {line.k}" for line in columns)],
        rows,
        benchmark=lines[0].benchmark,
        row_names=1,
    )


def _curve(metric: str, values: list[float]) -> str:
    top = ceiling(metric, values)
    if lower_is_better(metric) and min(values) > 0:  # these fall by factors
        top, values = math.log(top), [math.log(value) for value in values]
    low, high = min(values), max(value for value in values if value <= top)
    kept = values[:: -math.ceil(len(values) / _CURVE_WIDTH)][::-1]
    return "".join(BARS[round((len(BARS) - 1) * (min(value, high) - low) / (high - low or 1))] for value in kept)


def training(lines: Sequence[ReportRow], grid: Grid) -> Sheet:
    rows = []
    for line in (line for line in lines if line.decides):
        for series, points in over_steps(line, grid).items():
            values = {step: score.value for step, score in points.items()}
            best = (min if lower_is_better(line.metric) else max)(values, key=values.__getitem__)
            ends = [f"{number(line.metric, values[step])} at {step:,}" for step in (min(values), max(values), best)]
            curve = _curve(line.metric, list(values.values()))
            rows.append([series, f"{line.benchmark} k={line.k}", label(line.metric), curve, *ends])
    header = ["series", "benchmark", "metric", "over steps", "first", "last", "best"]
    return Sheet("Over training", header, sorted(rows, key=lambda row: row[0]), row_names=2)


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
            f"{label(summary.metric)} {with_interval(summary.metric, summary.headline)}", f"{summary.n:,}",
            selecting(run, rest),
        ])  # fmt: skip
    return Sheet("Under other settings", ["model", "benchmark", "differs by", "score", "n", "select with"], rows)
