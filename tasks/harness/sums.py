"""Turns the value that lm-eval gives for a document into summable statistics."""

import math
from typing import Any

from evalq.errors import ScorerError
from evalq.tasks.harness.definition import Measure
from evalq.tasks.records import Statistics
from evalq.tasks.scorers import bleu

_TEXT_SCORES = {"bleu": "sacrebleu", "chrf": "chrf", "ter": "ter"}


def _terms(measure: Measure, value: Any) -> list[Any]:
    """One term for each statistic that the metric needs."""
    match measure.aggregation:
        case "mean" | "perplexity":
            return [float(value), 1.0]
        case "nanmean":
            return [0.0, 0.0] if math.isnan(value) else [float(value), 1.0]
        case "weighted_perplexity" | "bits_per_byte":
            return [float(value[0]), float(value[1])]
        case "brier_score":
            gold, probabilities = value
            return [float(sum((share - (at == gold)) ** 2 for at, share in enumerate(probabilities))), 1.0]
        case "f1":  # of class 1, as scikit-learn's default is
            gold, predicted = _classes(value, 2)
            return [[float(gold and predicted), float(gold + predicted)]]
        case "matthews_corrcoef":
            gold, predicted = _classes(value, measure.classes)
            return [[float(at == gold * measure.classes + predicted) for at in range(measure.classes**2)]]
    reference, output = value
    if not (isinstance(reference, str) and isinstance(output, str)):
        raise TypeError("it takes one reference and one output")
    return [bleu.sentence_statistics(_TEXT_SCORES[measure.aggregation], output, reference, "en")]


def _classes(pair: Any, classes: int) -> tuple[int, int]:
    if not all(label in range(classes) for label in pair):
        raise ValueError("the gold answer is none of the options")
    return int(pair[0]), int(pair[1])


def statistics(measure: Measure, value: Any, weight: float) -> Statistics:
    """A document's statistics for one metric. `weight` is 1, unless a group counts each of its tasks alike."""
    try:
        terms = _terms(measure, value)
        if not all(isinstance(term, list) or math.isfinite(term) for term in terms):
            raise ValueError("it is no finite number")
    except (TypeError, ValueError, LookupError) as error:
        raise ScorerError(f"{measure.source} is {repr(value)[:80]}, which cannot be summed ({error})") from None
    terms = [term if isinstance(term, list) else term * weight for term in terms]
    return dict(zip(measure.metric.needs, terms, strict=True))


def of_no_value(measure: Measure) -> Statistics:
    """The statistics of a document that does not count for the metric."""
    if measure.aggregation not in _TEXT_SCORES:
        return dict.fromkeys(measure.metric.needs, 0.0)
    counts = bleu.sentence_statistics(_TEXT_SCORES[measure.aggregation], "a", "a", "en")
    return {measure.metric.needs[0]: [0.0] * len(counts)}
