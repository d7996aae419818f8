"""Decides at submit which metrics a job has, and which of them are sums. An unknown aggregation is never a mean."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from lm_eval.api.registry import get_aggregation
from lm_eval.api.task import ConfigurableTask

from evalq.errors import InputError
from evalq.tasks.harness import names
from evalq.tasks.harness.configs import listed
from evalq.tasks.harness.definition import Aggregation, Document, Measure
from evalq.tasks.harness.groups import Scored
from evalq.tasks.harness.loading import Task, Values
from evalq.tasks.metrics import METRICS, Formula, Kind, Metric
from evalq.tasks.protocols import LM_EVAL_SHARES

_SHARES = (*LM_EVAL_SHARES, "acc_bytes", "acc_mutual_info")
_FORMULAS: dict[Aggregation, tuple[Formula, Kind]] = {
    "mean": ("ratio", "score"),
    "nanmean": ("ratio", "score"),
    "brier_score": ("ratio", "loss"),
    "perplexity": ("perplexity", "perplexity"),
    "weighted_perplexity": ("perplexity", "perplexity"),
    "bits_per_byte": ("bits", "loss"),
    "bleu": ("bleu", "bleu"),
    "chrf": ("chrf", "bleu"),
    "ter": ("ter", "loss"),
    "f1": ("f1", "score"),
    "matthews_corrcoef": ("matthews", "mean"),
    "given": ("given", "score"),
}
_UNITS = {"bits": "bits", "bleu": "points", "chrf": "points", "ter": "points"}


@dataclass(frozen=True)
class Trial:
    """A task, and what it gave for made-up responses to a few of its documents."""

    task: Task
    documents: Sequence[Document]
    values: Sequence[Values]

    @property
    def filters(self) -> list[str]:
        return [each.name for each in self.task._filters]

    @property
    def is_standard(self) -> bool:
        """lm-eval's own code scores it, which gives every metric for every document."""
        own = type(self.task).process_results is not ConfigurableTask.process_results
        return not (own or callable(self.task.config.process_results))

    @property
    def keys(self) -> list[tuple[str, str]]:
        """The metrics that it gave, and those that it lists and may give for other documents."""
        aggregations = self.task.aggregation()
        given = [key for values in self.values for key in values]
        declared = [] if self.is_standard else [(name, each) for each in self.filters for name in aggregations]
        order = {name: at for at, name in enumerate(aggregations)}
        keys = [key for key in dict.fromkeys(given + declared) if isinstance(key[0], str)]
        keys = [key for key in keys if aggregations.get(key[0]) is not get_aggregation("bypass")]
        return sorted(keys, key=lambda key: (self.filters.index(key[1]), order.get(key[0], len(order))))

    def seen(self, key: tuple[str, str]) -> list[Any]:
        return [values[key] for values in self.values if key in values]

    def aggregation(self, key: tuple[str, str]) -> Aggregation:
        function = self.task.aggregation().get(key[0], get_aggregation("mean"))  # lm-eval's own default
        known: tuple[Aggregation, ...] = get_args(Aggregation)[:-1]
        name: Aggregation = next((name for name in known if get_aggregation(name) is function), "given")
        if name in ("f1", "matthews_corrcoef"):  # the classes must be known before any shard is scored
            has_options = self.is_standard and self.task.OUTPUT_TYPE == "multiple_choice"
            summable = has_options and not self.task.multiple_target and (name != "f1" or self.classes <= 2)
            return name if summable else "given"
        if name in ("bleu", "chrf", "ter"):  # lm-eval cuts every list of references to the job's shortest
            return name if all(isinstance(text, str) for pair in self.seen(key) for text in pair) else "given"
        return name

    @property
    def classes(self) -> int:
        return max(len(document.requests) for document in self.documents)


def _in_group(trials: Sequence[Trial], key: tuple[str, str]) -> Aggregation:
    """A group's score is a mean of its tasks' scores, which is a sum only if each is a mean of all its documents."""
    kinds = {trial.aggregation(key) for trial in trials}
    complete = all(len(trial.seen(key)) == len(trial.values) for trial in trials)
    return kinds.pop() if complete and kinds in ({"mean"}, {"brier_score"}) else "given"


def _direction(trials: Sequence[Trial], metric: str, formula: Formula) -> bool | None:
    stated = {(trial.task.higher_is_better() or {}).get(metric) for trial in trials}
    if formula == "ter":  # lm-eval's registry has it as better when higher
        return False
    return bool(next(iter(stated))) if len(stated) == 1 and None not in stated else None


def _measure(trials: Sequence[Trial], key: tuple[str, str], grouped: bool, by_size: bool, filters: int) -> Measure:
    giving = [trial for trial in trials if key in trial.keys]
    source, applied = key
    aggregation = _in_group(giving, key) if grouped else giving[0].aggregation(key)
    formula, kind = _FORMULAS[aggregation]
    needs: tuple[str, ...] = names.columns(*key)[: 1 if formula in ("bleu", "chrf", "ter", "f1", "matthews") else 2]
    everywhere = len(giving) == len(trials) and all(trial.is_standard for trial in trials)
    is_share = aggregation == "mean" and source in _SHARES and all(trial.is_standard for trial in giving)
    if applied == giving[0].filters[0]:  # the statistics of imported results, with which these then pair
        own = names.IMPORTED.get(source, source)
        same = is_share and everywhere and by_size and source in LM_EVAL_SHARES
        needs = METRICS[own].needs if same or source == aggregation in ("bleu", "bits_per_byte") else needs
    about = f"lm-eval's {source}" + (f" under the filter {applied}." if filters > 1 else ".")
    about += " It is computed from all instances at once, so it has no interval." * (formula == "given")
    metric = Metric(
        names.metric_name(source, applied, filters), needs, formula, "share" if is_share else kind,
        _direction(giving, source, formula), "%" if is_share else _UNITS.get(formula, ""), about,
    )  # fmt: skip
    classes = giving[0].classes if formula == "matthews" else 0
    return Measure(source, applied, aggregation, metric, by_size, classes)


def _wanted(scored: Scored, keys: Sequence[tuple[str, str]]) -> dict[tuple[str, str], bool]:
    """The metrics that lm-eval reports, each with whether it weighs a group's tasks by their size."""
    if not scored.aggregates:
        return dict.fromkeys(keys, True)
    return {
        key: bool(aggregate.get("weight_by_size", True))
        for aggregate in scored.aggregates
        for key in keys
        if key[0] == aggregate["metric"] and key[1] in (listed(aggregate.get("filter_list")) or key[1:])
    }


def measures_of(scored: Scored, trials: Mapping[str, Trial]) -> tuple[Measure, ...]:
    """The job's metrics, with its headline first."""
    tried = list(trials.values())
    wanted = _wanted(scored, list(dict.fromkeys(key for trial in tried for key in trial.keys)))
    if not (given := [key for key in wanted if any(trial.seen(key) for trial in tried)] or list(wanted)):
        advice = f"Run its tasks apart, such as {next(iter(trials))}." if scored.aggregates else "Add a metric."
        raise InputError(f"{scored.name} gives no score in lm-eval, as none of its metrics is computed. {advice}")
    filters = len({applied for _, applied in wanted})
    measures = {key: _measure(tried, key, bool(scored.aggregates), wanted[key], filters) for key in wanted}
    for key, measure in measures.items():
        _check_mean(scored.name, measure, [value for trial in tried for value in trial.seen(key)])
    given = [key for key in given if all(key in trial.keys for trial in tried)] or given
    first = names.headline([metric for metric, applied in given if applied == given[0][1]]), given[0][1]
    headline = measures.pop(first)
    return headline, *(_apart(each) if each.by_size != headline.by_size else each for each in measures.values())


def _apart(measure: Measure) -> Measure:
    """The statistic "weight" follows the headline, so a metric that weighs tasks otherwise has a count of its own."""
    return replace(measure, metric=replace(measure.metric, needs=names.columns(measure.source, measure.filter)))


def _check_mean(name: str, measure: Measure, values: Sequence[Any]) -> None:
    for value in values if measure.aggregation in ("mean", "nanmean") else ():
        if not isinstance(value, numbers.Real | np.bool_):
            raise InputError(
                f"{name} gives {repr(value)[:60]} for {measure.source}, which has no mean. Give it an aggregation."
            )
