"""What each kind of MLflow run holds. Nothing here talks to MLflow.

A job run is one job under one model name. A summary run holds all scores of one model under one set of conditions,
and a series run those of one training run. Curves are metrics of a single run, so the UI never averages over runs.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from textwrap import shorten

from evalq.results.display import date, in_markdown, printable
from evalq.results.records.choose import in_order
from evalq.results.records.scores import DEFAULT_BACKEND, NO_DTYPE, Result, Run
from evalq.results.reports.html.pages import report_page
from evalq.results.reports.lines import common_tables, is_tabular, mean_over, output_length
from evalq.results.reports.report import Report
from evalq.results.statistics.headlines import suite_scores
from evalq.results.tracking.artifacts import Instances, write_job
from evalq.results.tracking.content import (
    Point,
    RunContent,
    as_text,
    cell_key,
    curve_key,
    metric_key,
    short_name,
    shown_key,
    shown_value,
    suite_key,
)
from evalq.results.verdicts import wording
from evalq.results.verdicts.verdict import Comparison
from evalq.tasks.conditions import Conditions
from evalq.tasks.metrics import METRICS
from evalq.tasks.packing import set_fields

_REASONS = 3


def _conditions(run: Run) -> dict[str, object]:
    conditions = run.conditions
    always = {
        "protocol": conditions.protocol,
        "seed": conditions.seed,
        "limit": run.limits or conditions.limit or "none",
    }
    always |= {} if run.backend == DEFAULT_BACKEND else {"backend": run.backend}
    return {**set_fields(conditions), **always, "dtype": run.dtype, "series": run.series}


def _model(run: Run) -> dict[str, object]:
    return {"model": run.model, "fingerprint": run.fingerprint, "step": run.step, **_conditions(run)}


def _settings(run: Run) -> str:
    """What is not the default in its settings, to tell it from other runs of its name."""
    usual = str(Conditions()).split(", ")[:2]
    words = [word for word in run.leaderboard.split(", ") if word not in usual]
    text = ", ".join([*words, *([] if run.computed_with == NO_DTYPE else [run.computed_with])])
    return printable(shorten(text, 80, placeholder="…"))


def why(comparison: Comparison, page: str) -> str:
    """A verdict with its reasons in Markdown, and a link to the comparison among the artifacts of the run at `page`."""
    sheet = wording.sheet(comparison)
    reasons = [
        f"{cell.benchmark} k={cell.k}: {reason}."
        for cell in comparison.cells
        if cell.verdict in ("regressed", "missing")
        for reason in (cell.notes if cell.verdict == "missing" else wording.where_lost(cell, comparison.gate.alpha))
    ]
    text = in_markdown(" ".join([sheet.answer, *reasons[:_REASONS]])[:1000])
    verdict = wording.verdict_in_words(comparison)
    return f"**{verdict}.** [Open the comparison]({page}/artifacts/comparison.html). {text}"


def job_run(result: Result, instances: Instances) -> RunContent:
    run, summary, cost = result.run, result.summary, result.summary.cost
    params = _model(replace(run, limits=None)) | {
        "benchmark": run.benchmark,
        "k": run.k,
        "data_hash": run.data,
        "path": cost.path,
    }
    params |= {f"signature_{name}": text for name, text in summary.signatures.items()} | summary.environment
    numbers = summary.numbers() | {"n": summary.n, "shots": summary.shots, "seconds": cost.seconds}
    numbers |= {"prompt_tokens": cost.prompt_tokens, "computed_tokens": cost.computed_tokens}
    numbers |= {"total_output_tokens": cost.output_tokens} if cost.output_tokens else {}
    points = [Point(metric_key(name), value, 0, result.finished) for name, value in numbers.items()]
    if summary.headline and (metric := result.metric()).kind == "share":
        points.append(Point(shown_key(metric), shown_value(metric, summary.headline.value), 0, result.finished))
    notes = list(result.notes) + (["prompts and outputs were pruned"] if result.pruned else [])
    notes += ["its rows are private, so MLflow does not hold them"] if run.private else []
    if clean := result.clean:
        checked = {
            "dirty": clean.dirty,
            f"{metric_key(summary.metric)}_clean": clean.score.value if clean.score else None,
        }
        points += [Point(name, value, 0, clean.checked) for name, value in checked.items() if value is not None]
        notes.append(f"checked against {clean.corpus}" + ("" if clean.complete else ", of which some was unreadable"))
    tags = {"evalq.key": run.key, "evalq.cell": cell_key(*run.cell), "evalq.source": run.source}
    tags |= {"evalq.split": run.split, "evalq.notes": "; ".join(notes)}
    return RunContent(
        printable(f"{short_name(run.model)} {run.benchmark} k={run.k}"),
        as_text(params | {"partial": run.partial, "finished": date(result.finished)}),
        as_text(run.tags | tags),
        points,
        partial(write_job, result, instances),
        results=[result],
    )


def summary_run(
    run: Run,
    results: Sequence[Result],
    judged: tuple[Comparison, float] | None = None,
    page_of: Callable[[Comparison], str] = lambda comparison: "",
) -> RunContent:
    """`run` is any of the model's runs. `results` has one for each cell, and `judged` is a verdict with its time."""
    results = sorted(results, key=lambda result: in_order(result.run.cell))
    by_benchmark: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_benchmark[result.run.benchmark].append(result)
    points = []
    for benchmark, of_benchmark in by_benchmark.items():
        common = common_tables(of_benchmark)
        for result in of_benchmark:
            k, metric, time = result.run.k, result.summary.metric, result.finished
            if headline := result.summary.headline:
                points.append(Point(cell_key(benchmark, k), headline.value, 0, time))
                points.append(Point(curve_key(benchmark, metric), headline.value, k, time))
                measure = result.metric()
                points.append(Point(shown_key(measure, benchmark, k), shown_value(measure, headline.value), 0, time))
            tables = list(result.summary.parts) if common is None else common
            if is_tabular(result) and (mean := mean_over(tables, result)):
                points.append(Point(curve_key(benchmark, "fit_at_every_k"), mean.value, k, time))
            if result.clean and result.clean.score:
                points.append(
                    Point(f"{cell_key(benchmark, k)}_clean", result.clean.score.value, 0, result.clean.checked)
                )
    for suite in (each for each in suite_scores(results) if not each.lacks):
        mean, time = suite.score, max(result.finished for result in results)
        ends = {"": mean.value, "_low": mean.low, "_high": mean.high}
        points += [
            Point(f"suite/{suite.suite}{end}", value, 0, time) for end, value in ends.items() if value is not None
        ]
        measure = METRICS[suite.metric]
        points.append(Point(suite_key(measure, suite.suite), shown_value(measure, mean.value), 0, time))

    def write(folder: Path) -> None:
        report = Report((run.model,), {result.run.cell: {run.model: result} for result in results})
        if results:
            (folder / "report.html").write_text(report_page(report), encoding="utf-8")
        if judged:
            (folder / "comparison.html").write_text(page_of(judged[0]), encoding="utf-8")

    tags = {"evalq.verdict": judged[0].verdict, "evalq.judged": date(judged[1])} if judged else {}
    partials = ", ".join(name for name, found in by_benchmark.items() if found[0].run.partial)
    return RunContent(
        f"{short_name(run.model)} ({_settings(run)}, weights {run.fingerprint[:6]})",
        as_text(_model(run)),
        as_text({**tags, **run.tags, "evalq.partial": partials}),
        points,
        write,
        [[result.run.key for result in results]],
        results,
        partial(why, judged[0]) if judged else lambda page: "",
    )


def series_run(results: Sequence[Result]) -> RunContent:
    """`results` has one for each step and cell."""
    run, points = results[0].run, []
    for result in sorted(results, key=lambda result: (in_order(result.run.cell), result.run.step)):
        cell, scores, length = result.run.cell, result.summary.scores, output_length(result)
        headline = result.summary.metric
        keys = {cell_key(*cell): headline} | {f"{cell_key(*cell)}_{n}": n for n in ("gold_logprob", length) if n}
        values = {key: scores[name].value for key, name in keys.items() if name in scores}
        if headline in scores:
            values[shown_key(result.metric(), *cell)] = shown_value(result.metric(), scores[headline].value)
        points += [Point(key, value, result.run.step or 0, result.finished) for key, value in values.items()]
    name = f"{short_name(str(run.series))} ({_settings(run)})"
    return RunContent(name, as_text(_conditions(run)), {}, points, results=results)
