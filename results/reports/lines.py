"""The lines of a report: one metric of one benchmark at one k, with every model's score."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from evalq.results.display import LENGTHS, label, lower_is_better
from evalq.results.records.choose import Grid
from evalq.results.records.scores import Estimate, Result, measure_of
from evalq.results.reports.published import Reference, references
from evalq.results.statistics.headlines import SuiteScore, mean_of
from evalq.tasks.metrics import METRICS, Metric
from evalq.tasks.protocols import PROTOCOLS
from evalq.tasks.records import CAUSES
from evalq.tasks.tables.members import published_score

_DIAGNOSTICS = {"accuracy_last_token", "no_terminator", "no_label", "bits_per_byte", "sacrebleu", "sacrebleu_intl"}
_DIAGNOSTICS |= {"gold_logprob", "gold_token_perplexity", "gold_bits_per_byte", *LENGTHS}
"""Metrics that are computed whether or not anybody asked. Tables leave them out, unless a task lists them."""


@dataclass(frozen=True)
class ReportRow:
    benchmark: str
    k: int
    metric: str
    scores: dict[str, Estimate | None]
    """By model."""
    n: dict[str, int]
    references: tuple[Reference, ...] = ()
    subset: str = ""
    """Which instances it covers, if not all."""
    apart: tuple[str, ...] = ()
    """Models that were evaluated on other instances than most, and so are not ranked."""
    decides: bool = False
    """Models are ranked on one line of each cell: the headline metric, on the tables that fit at every k."""
    declared: Metric | None = None
    """The metric, if its name alone does not say all about it."""

    @property
    def measure(self) -> Metric:
        return self.declared or METRICS[self.metric]

    @property
    def is_loss(self) -> bool:
        return self.measure.higher_is_better is False

    @property
    def why_unranked(self) -> str:
        if self.measure.higher_is_better is not None:
            return ""
        return (
            f"{self.benchmark} ranks nothing, as it is not known whether a higher {self.metric} is better. Add "
            f"`higher_is_better: {{{self.metric}: true}}` or `false` to the task file, and submit again."
        )

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [label(self.measure), self.subset]))

    @cached_property
    def merits(self) -> dict[str, float]:
        """The scores that can be ranked, signed so that more is better."""
        sign, apart = -1 if self.is_loss else 1, set(self.scores if self.why_unranked else self.apart)
        return {model: sign * score.value for model, score in self.scores.items() if score and model not in apart}

    @property
    def best(self) -> list[str]:
        """Nobody, where all are level."""
        merits = self.merits
        top = max(merits.values(), default=0)
        return [model for model, merit in merits.items() if merit == top] if len(set(merits.values())) > 1 else []


def common_tables(results: Iterable[Result]) -> list[str] | None:
    """The tables that fit in all the results in which any does. None where each covers the same."""
    covered = [result.summary.parts for result in results if result.summary.parts]
    common = [table for table in (covered[0] if covered else ()) if all(table in parts for parts in covered)]
    return common if any(len(parts) > len(common) for parts in covered) else None


def mean_over(tables: Sequence[str], result: Result) -> Estimate | None:
    scores = [result.summary.parts[table].score for table in tables if result.summary.parts]
    return mean_of(scores) if scores else None


def is_tabular(result: Result) -> bool:
    return "majority" in result.summary.baselines


def output_length(result: Result) -> str | None:
    """The name of the metric that holds the mean length of its outputs, if it wrote any."""
    return next((name for name in LENGTHS if name in result.summary.scores), None)


def losses(result: Result) -> str:
    """The shares of its outputs that earned nothing without being wrong, in words."""
    causes = result.summary.causes
    return "; ".join(f"{causes[cause]:.1%} {words}" for cause, words in CAUSES.items() if cause in causes)


def on_other_instances(results: Mapping[str, Result], n: Mapping[str, int]) -> tuple[str, ...]:
    """The models outside the largest group that answered the same instances."""
    groups: dict[tuple[str, int], set[str]] = defaultdict(set)
    for model, size in n.items():
        if size:
            run = results[model].run
            groups[run.data if run.imported else run.plain_data or run.data, size].add(model)
    usual = max(groups.items(), key=lambda pair: (len(pair[1]), pair[0][1]), default=(None, set()))[1]
    return tuple(model for model, size in n.items() if size and model not in usual)


def lines_of(grid: Grid) -> list[ReportRow]:
    results: dict[str, list[Result]] = defaultdict(list)
    for (benchmark, _), by_model in grid.items():
        results[benchmark] += by_model.values()
    common = {name: common_tables(filter(is_tabular, found)) for name, found in results.items()}
    return [line for cell, by_model in grid.items() for line in _lines(cell, by_model, common[cell[0]])]


def _lines(cell: tuple[str, int], results: dict[str, Result], common: list[str] | None) -> list[ReportRow]:
    widest = max(results.values(), key=lambda result: result.summary.n)
    headline, n = widest.summary.metric, {model: result.summary.n for model, result in results.items()}
    common = common if widest.summary.parts else None
    harness = PROTOCOLS[widest.run.conditions.protocol].prompts == "lm-eval"
    listed = {metric for result in results.values() for metric in result.run.metrics}
    # Judges favour long outputs, so their length stands beside a judged score.
    listed |= {name for result in results.values() if result.run.conditions.judge and (name := output_length(result))}
    hidden, apart = _DIAGNOSTICS - listed - ({"sacrebleu"} if harness else set()), on_other_instances(results, n)
    asked = (metric for result in results.values() for metric in result.summary.scores if metric not in hidden)
    lines = [
        ReportRow(
            *cell,
            metric,
            {model: result.summary.scores.get(metric) for model, result in results.items()},
            n,
            tuple(reference for reference in references(widest) if reference.metric == metric),
            apart=apart,
            decides=metric == headline and not common,
        )
        for metric in dict.fromkeys([headline, *asked])
    ]
    if common:
        sizes = {m: sum(r.summary.parts[name].n for name in common if r.summary.parts) for m, r in results.items()}
        subset, means = (
            f"tables that fit at every k ({len(common)})",
            {m: mean_over(common, r) for m, r in results.items()},
        )
        lines.append(
            ReportRow(
                *cell,
                headline,
                means,
                sizes,
                _references_on(common, widest),
                subset,
                on_other_instances(results, sizes),
                True,
            )
        )
    if checked := {model: result.clean for model, result in results.items() if result.clean}:
        sizes = {model: n[model] - clean.dirty for model, clean in checked.items()}
        scores = {model: clean.score for model, clean in checked.items()}
        lines.append(ReportRow(*cell, headline, scores, sizes, (), "clean", on_other_instances(results, sizes)))
    return [replace(line, declared=measure_of(line.metric, results.values())) for line in lines]


def _references_on(tables: Sequence[str], result: Result) -> tuple[Reference, ...]:
    """The level of chance and the published score, on these tables alone."""
    parts = {table: result.summary.parts[table] for table in tables}
    means = {rule: fmean(part.baselines[rule] for part in parts.values()) for rule in parts[tables[0]].baselines}
    published = [score for table in tables if (score := published_score(table, result.run.k)) is not None]
    means |= {"tabula_8b": fmean(published)} if published else {}
    summary = replace(result.summary, parts=parts, baselines=means, published_tables=len(published))
    return tuple(references(replace(result, summary=summary)))


def suite_lines(suites: Mapping[str, Sequence[SuiteScore]], lines: Sequence[ReportRow]) -> list[ReportRow]:
    """A line for each suite, from each model's scores. A mean over fewer members or other instances is not ranked."""
    found = []
    for suite in dict.fromkeys(each.suite for scores in suites.values() for each in scores):
        if scores := {model: each for model, of_model in suites.items() for each in of_model if each.suite == suite}:
            names = {name for each in scores.values() for name in each.members}
            unlike = {model for line in lines if line.decides and line.benchmark in names for model in line.apart}
            fewest = min((each.lacks for each in scores.values()), key=len)
            apart = tuple(model for model, each in scores.items() if each.lacks != fewest or model in unlike)
            metric, means = next(iter(scores.values())).metric, {model: each.score for model, each in scores.items()}
            found.append(ReportRow(f"suite {suite}", 0, metric, {**means}, {}, apart=apart))
    return found


def terms(lines: Iterable[ReportRow]) -> list[tuple[str, str]]:
    """The meaning of each metric, where that is known."""
    return list(dict.fromkeys((line.metric, line.measure.about) for line in lines if line.measure.about))


def across_k(lines: Iterable[ReportRow]) -> list[list[ReportRow]]:
    """The lines that differ only in k, together."""
    groups = defaultdict(list)
    for line in lines:
        groups[line.benchmark, line.metric, line.subset].append(line)
    return list(groups.values())


def over_steps(line: ReportRow, grid: Grid) -> dict[str, dict[int, Estimate]]:
    """For each series with two steps or more, its scores on the same instances, in the order of training."""
    results = grid[line.benchmark, line.k]
    sizes: dict[str, dict[str, int]] = defaultdict(dict)
    for model, score in line.scores.items():
        if score and (series := results[model].run.series) and results[model].run.step is not None:
            sizes[series][model] = line.n[model]
    curves = {}
    for series, n in sizes.items():
        apart = set(on_other_instances(results, n))
        points = {results[m].run.step or 0: score for m in n if m not in apart and (score := line.scores[m])}
        curves[series] = dict(sorted(points.items()))
    return {series: points for series, points in curves.items() if len(points) > 1}


def ceiling(metric: Metric, values: Iterable[float]) -> float:
    """The largest value that a drawing makes room for. A diverged model's perplexity would flatten all others."""
    ordered = sorted(values)
    return (lower_is_better(metric) and 100 * ordered[(len(ordered) - 1) // 2]) or math.inf
