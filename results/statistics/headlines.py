"""A suite's headline: one number for a model, with an interval, from its members' results."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from evalq.results.records.scores import Estimate, Result
from evalq.results.reports.published import is_built_in
from evalq.tasks.builtin.catalogue import SUITES, Work
from evalq.tasks.metrics import METRICS

_LEAST_PRESENT = 0.75
_BY_FORM = "storycloze"  # most users lack it, and a mean compares only over the same members
_ABOUT = {
    "olmes": "the mean over ten tasks of the better of cloze and lettered choice",
    "pretrain": "the mean of the members' bits per byte of the gold text",
}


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


def mean_of(scores: Sequence[Estimate]) -> Estimate:
    """Of independent scores. Their intervals are combined by the method of variance estimates recovery."""
    mean, count = fmean(score.value for score in scores), len(scores)
    stderr = math.hypot(*(score.stderr or 0 for score in scores)) / count
    below = math.hypot(*(score.value - score.low for score in scores if score.low is not None)) / count
    above = math.hypot(*(score.high - score.value for score in scores if score.high is not None)) / count
    return Estimate(mean, stderr, mean - below, mean + above) if stderr else Estimate(mean)


def suite_scores(results: Iterable[Result]) -> list[SuiteScore]:
    """For each suite that one model's results cover, or nearly, under the protocol that most of them have."""
    usable = [result for result in results if is_built_in(result.run) and result.summary.headline]
    protocols = Counter(result.run.conditions.protocol for result in usable)
    cells = {each.run.cell: each for each in usable if each.run.conditions.protocol == protocols.most_common(1)[0][0]}
    return [score for suite in SUITES if (score := _suite_score(suite, cells))]


def _suite_score(suite: str, cells: Mapping[tuple[str, int], Result]) -> SuiteScore | None:
    members = [work for work in SUITES[suite] if suite == "pretrain" or _is_an_accuracy(work)]
    best: dict[str, Estimate] = {}
    lacks, partial = [], False
    for work in members:
        result = cells.get((work.benchmark.name, max(work.ks)))
        if not (result and result.run.conditions.chat_template >= work.chat and (score := _score(suite, result))):
            lacks.append(work.benchmark.name)
            continue
        task = work.benchmark.name.rpartition("_")[0] if suite == "olmes" else work.benchmark.name
        best[task] = max(score, best.get(task, score), key=lambda each: each.value)
        partial |= result.run.partial or (result.run.conditions.limit or math.inf) < (work.limit or math.inf)
    if len(members) - len(lacks) < _LEAST_PRESENT * len(members):
        return None
    about = _ABOUT.get(suite, f"the mean of {len(best)} accuracies, each at its largest k")
    metric = "gold_bits_per_byte" if suite == "pretrain" else "accuracy"
    return SuiteScore(suite, metric, mean_of(list(best.values())), about, tuple(lacks), partial)


def _is_an_accuracy(work: Work) -> bool:
    metric = work.benchmark.metric
    return work.benchmark.name != _BY_FORM and metric != "f1" and METRICS[metric].kind in ("share", "score")


def _score(suite: str, result: Result) -> Estimate | None:
    summary = result.summary
    if suite == "pretrain":
        return summary.scores.get("gold_bits_per_byte") or summary.scores.get("bits_per_byte")
    if suite == "olmes" and summary.parts:  # it weighs MMLU's subjects alike
        return mean_of([part.score for part in summary.parts.values()])
    return summary.headline
