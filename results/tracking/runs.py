"""What each kind of MLflow run holds. Nothing here talks to MLflow.

A job run is one job under one model name. A summary run holds all scores of one model under one set of conditions,
and a series run those of one training run. Curves are metrics of a single run, so the UI never averages over runs.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from evalq.results.display import MAX_VALUE, label, number, printable
from evalq.results.records.choose import in_order
from evalq.results.records.scores import DEFAULT_BACKEND, Result, Run
from evalq.results.reports.html.pages import report_page
from evalq.results.reports.lines import common_tables, is_tabular, mean_over
from evalq.results.reports.report import Report
from evalq.results.statistics.headlines import suite_scores
from evalq.tasks.packing import digest, set_fields, zstd
from evalq.tasks.records import Instance
from evalq.tasks.tables.members import published_score

WHOLE_PROMPTS = 50_000_000
"""Characters of prompts that `instances.json` holds whole. A browser has to load that file."""
_PROMPT_END = 1000


@dataclass(frozen=True)
class Point:
    key: str
    value: float
    step: int
    time: float
    """From the ledger, so that MLflow takes a repeated point for the same one."""


@dataclass(frozen=True)
class RunContent:
    name: str
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point]
    write: Callable[[Path], None] = lambda folder: None
    """Puts the artifacts in a folder."""
    inputs: list[Any] = field(default_factory=list)
    """What the artifacts depend on besides the fields above."""
    results: Sequence[Result] = ()
    """The run lasts as long as they took."""

    @property
    def revision(self) -> str:
        return digest([self.name, self.params, self.tags, [vars(point) for point in self.points], self.inputs])


def safe_name(name: str) -> str:
    """A name that MLflow accepts in a key. Names that had to change get a suffix that keeps them apart."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:150]
    return safe if safe == name else f"{safe.strip('_')}-{digest(name)[:6]}"


def cell_key(benchmark: str, k: int) -> str:
    return f"{safe_name(benchmark)}/k{k}"


def column_key(benchmark: str, k: int | None, metric: str) -> str:
    """Of a score that is rounded for the leaderboard, whose only heading is the key. MLflow takes no "%" or "="."""
    scored = f"suite {benchmark}" if k is None else f"{safe_name(benchmark)} k{k}"
    return f"{scored} {safe_name(metric)}" + " pct" * label(metric).endswith("%")


def date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def metric_key(metric: str) -> str:
    """MLflow takes no "@"."""
    return metric.replace("@", "_at_")


def curve_key(benchmark: str, metric: str) -> str:
    return f"{safe_name(benchmark)}/{metric_key(metric)}"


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


def _text(values: Mapping[str, object]) -> dict[str, str]:
    return {name: printable(str(value))[:MAX_VALUE] for name, value in values.items() if value not in (None, "")}


def _table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    path.write_text(json.dumps({"columns": columns, "data": [[row.get(name) for name in columns] for row in rows]}))


def job_run(result: Result, instances: Callable[[], Iterator[Instance]]) -> RunContent:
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
    numbers |= {"output_tokens": cost.output_tokens} if cost.output_tokens else {}
    points = [Point(metric_key(name), value, 0, result.finished) for name, value in numbers.items()]
    notes = list(result.notes) + (["prompts and outputs were pruned"] if result.pruned else [])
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
        printable(f"{run.model} {run.benchmark} k={run.k}"),
        _text(params | {"partial": run.partial, "finished": date(result.finished)}),
        _text(run.tags | tags),
        points,
        partial(_write_job, result, instances),
        results=[result],
    )


def _side_by_side(instance: Instance) -> dict[str, str]:
    """MLflow joins runs on a table's first column, and shows only that and `output`."""
    mark = {True: "✓ right: ", False: "✗ wrong: ", None: ""}[instance.correct]
    output = f"log-probability {instance.logprob or 0:.2f}" if instance.output is None else instance.output
    return {
        "instance": f"{instance.id}, gold: {instance.gold}",
        "output": mark + output,
        "prompt": instance.prompt[-200:],
    }


def _write_job(result: Result, instances: Callable[[], Iterator[Instance]], folder: Path) -> None:
    whole = sum(len(instance.prompt) for instance in instances()) <= WHOLE_PROMPTS
    if not whole:
        with zstd.open(folder / "prompts.jsonl.zst", "wt", encoding="utf-8") as file:
            file.writelines(json.dumps({"id": each.id, "prompt": each.prompt}) + "\n" for each in instances())
    rows = []
    for instance in instances():
        row = dict(vars(instance))
        if not whole and len(instance.prompt) > _PROMPT_END:
            row["prompt"] = "[all of it is in prompts.jsonl.zst] …" + instance.prompt[-_PROMPT_END:]
        scores = row.pop("scores")
        del row["samples"]  # their thoughts would be too much for a browser
        rows.append(row | scores)
    if rows:
        _table(folder / "instances.json", rows)
        _table(folder / "answers.json", [_side_by_side(instance) for instance in instances()])
    summary, k = result.summary, result.run.k
    parts = [
        {"table": name, "n": part.n, summary.metric: part.score.value, "low": part.score.low, "high": part.score.high}
        | part.baselines
        | {"tabula_8b": published_score(name, k)}
        for name, part in summary.parts.items()
    ]
    if listed := [*parts, *({"table": name, "n": 0, "left_out": why} for name, why in summary.left_out.items())]:
        _table(folder / "tables.json", listed)


def summary_run(
    run: Run, results: Sequence[Result], pages: Mapping[str, Callable[[], str]], tags: Mapping[str, str]
) -> RunContent:
    """`run` is any of the model's runs. `results` has one for each cell, and `pages` are further artifacts."""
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
                points.append(Point(column_key(benchmark, k, metric), float(number(metric, headline.value)), 0, time))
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
        points.append(
            Point(column_key(suite.suite, None, suite.metric), float(number(suite.metric, mean.value)), 0, time)
        )

    def write(folder: Path) -> None:
        report = Report((run.model,), {result.run.cell: {run.model: result} for result in results})
        if results:
            (folder / "report.html").write_text(report_page(report), encoding="utf-8")
        for name, page in pages.items():
            (folder / name).write_text(page(), encoding="utf-8")

    partials = ", ".join(name for name, found in by_benchmark.items() if found[0].run.partial)
    return RunContent(
        printable(run.model),
        _text(_model(run)),
        _text({**tags, **run.tags, "evalq.partial": partials}),
        points,
        write,
        [[result.run.key for result in results], sorted(pages)],
        results,
    )


def series_run(results: Sequence[Result]) -> RunContent:
    """`results` has one for each step and cell."""
    run, points = results[0].run, []
    for result in sorted(results, key=lambda result: (in_order(result.run.cell), result.run.step)):
        key, step, scores = cell_key(*result.run.cell), result.run.step or 0, result.summary.scores
        for name, suffix in ((result.summary.metric, ""), ("gold_logprob", "_gold_logprob")):
            if name in scores:
                points.append(Point(key + suffix, scores[name].value, step, result.finished))
    return RunContent(printable(str(run.series)), _text(_conditions(run)), {}, points, results=results)
