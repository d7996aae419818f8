"""A suite's headline: one number for a model, with an interval, from its members' results."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from evalq.results.display import lower_is_better
from evalq.results.records.scores import Estimate, Result
from evalq.results.reports.published import is_built_in
from evalq.tasks.builtin.catalogue import BUILT_IN_SUITES
from evalq.tasks.headline import Headline
from evalq.tasks.metrics import METRICS

_LEAST_PRESENT = 0.75
_LIKE_ACCURACY = ("gold_probability", "macro_f1", "f1a")


@dataclass(frozen=True)
class SuiteScore:
    suite: str
    metric: str
    score: Estimate
    about: str
    lacks: tuple[str, ...]
    """Members without a result. The score is a mean over the others."""
    partial: bool
    """Some result covers fewer instances than the suite asks for."""
    members: tuple[str, ...] = ()


def mean_of(scores: Sequence[Estimate]) -> Estimate:
    """The mean of independent scores. Their intervals are combined by the method of variance estimates recovery."""
    mean, count = fmean(score.value for score in scores), len(scores)
    stderr = math.hypot(*(score.stderr or 0 for score in scores)) / count
    below = math.hypot(*(score.value - score.low for score in scores if score.low is not None)) / count
    above = math.hypot(*(score.high - score.value for score in scores if score.high is not None)) / count
    return Estimate(mean, stderr, mean - below, mean + above) if stderr else Estimate(mean)


def suite_scores(results: Iterable[Result]) -> list[SuiteScore]:
    """The headline of each suite that one model's results cover, or nearly cover."""
    usable = [result for result in results if result.summary.headline]
    built_in = [result for result in usable if is_built_in(result.run)]
    scores = [_suite_score(suite.headline, built_in) for suite in BUILT_IN_SUITES.values()]
    return [score for score in (*scores, *(_suite_score(each, usable) for each in _users_headlines(usable))) if score]


def _users_headlines(results: Sequence[Result]) -> Iterable[Headline]:
    """Those that the runs hold. After a suite was edited, the benchmarks that it dropped still hold the old one."""
    counts = Counter(headline for result in results for headline in result.run.suites)
    present = Counter(
        {headline: count / len(headline.members) for headline, count in counts.items() if headline.members}
    )
    return {headline.suite: headline for headline, _ in reversed(present.most_common())}.values()


def _suite_score(headline: Headline, results: Sequence[Result]) -> SuiteScore | None:
    """Where the suite names no protocol, it takes the one that most of the results have."""
    members = [member for member in headline.members if headline.metrics or _is_an_accuracy(member.metric)]
    if len(members) < 2 or not results:
        return None
    ((usual, _),) = Counter(result.run.conditions.protocol for result in results).most_common(1)
    cells = {(*result.run.cell, result.run.conditions.protocol): result for result in results}
    metric = next(iter(headline.metrics), "accuracy")
    better = min if lower_is_better(metric) else max
    best: dict[str, Estimate] = {}
    lacks, partial = [], False
    for member in members:
        result = cells.get((member.benchmark, member.k, member.protocol or usual))
        as_asked = result and result.run.conditions.chat_template >= member.chat_template
        if not (result and as_asked and (score := _score(headline, result))):
            lacks.append(member.benchmark)
            continue
        task = member.best_of or member.benchmark
        best[task] = better(score, best.get(task, score), key=lambda each: each.value)
        partial |= result.run.partial or (result.run.conditions.limit or math.inf) < (member.limit or math.inf)
    if len(members) - len(lacks) < _LEAST_PRESENT * len(members):
        return None
    what = f"scores of {metric}" if headline.metrics else "accuracies"
    about = headline.about or f"the mean of {len(best)} {what}, each at its largest k"
    names = tuple(member.benchmark for member in headline.members)
    return SuiteScore(headline.suite, metric, mean_of(list(best.values())), about, tuple(lacks), partial, names)


def _is_an_accuracy(metric: str) -> bool:
    return METRICS[metric].kind == "share" or metric in _LIKE_ACCURACY


def _score(headline: Headline, result: Result) -> Estimate | None:
    summary = result.summary
    metric = next((name for name in headline.metrics or [summary.metric] if name in summary.scores), None)
    if headline.parts_alike and summary.parts and metric == summary.metric:
        return mean_of([part.score for part in summary.parts.values()])
    return summary.scores[metric] if metric else None
