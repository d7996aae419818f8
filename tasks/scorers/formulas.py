"""The formulas of metrics. Each takes an array for each statistic, with a row for each sum, and gives their values."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from evalq.tasks.metrics import Array
from evalq.tasks.scorers import bleu


def _corpus(name: str) -> Callable[[Array], Array]:
    """A row holds the sums of `bleu.sentence_statistics` for the score of this name."""
    return lambda sums: np.array([bleu.corpus_score(name, row) for row in sums.tolist()])


def _f1(counts: Array) -> Array:
    """The mean over classes. A row holds each class's hits, and then how often each was predicted or gold."""
    hits, claims = np.split(counts, 2, axis=1)
    return np.asarray((2 * hits / np.maximum(claims, 1e-9)).mean(1))


def _matthews(counts: Array) -> Array:
    """A row holds the flattened confusion matrix. It is 0 where one side has a single class, as in scikit-learn."""
    classes = math.isqrt(counts.shape[1])
    matrix = counts.reshape(-1, classes, classes)
    gold, predicted, total = matrix.sum(2), matrix.sum(1), counts.sum(1)
    covariance = np.trace(matrix, axis1=1, axis2=2) * total - (gold * predicted).sum(1)
    variances = (total**2 - (gold**2).sum(1)) * (total**2 - (predicted**2).sum(1))
    return np.where(variances > 0, covariance / np.sqrt(variances), 0.0)


_FORMULAS: dict[str, Callable[..., Array]] = {
    "ratio": np.divide,  # a mean divides by the statistic "weight"
    "perplexity": lambda logprob, units: -logprob / units,
    "bits": lambda logprob, units: -logprob / units / np.log(2),
    "bleu": _corpus("sacrebleu"),
    "unsmoothed_bleu": _corpus("bleu"),
    "chrf": _corpus("chrf"),
    "ter": _corpus("ter"),
    "f1": _f1,
    "matthews": _matthews,
    "given": np.divide,  # every record holds the whole job's value, so this is their mean too
}


def compute(formula: str, sums: Sequence[Array]) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return _FORMULAS[formula](*sums)
