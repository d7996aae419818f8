"""Every metric, as a function of summed statistics. Shards then merge exactly, and one jackknife serves all."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from evalq.tasks.protocols import LM_EVAL_SHARES
from evalq.tasks.scorers import bleu

PASS_AT_K = re.compile(r"pass@[0-9]+")
Array = NDArray[np.float64]
Kind = Literal["share", "perplexity", "loss", "bleu", "mean", "score"]
"""A perplexity and a loss are better when lower. A score is the mean of what a user's scorer gives."""


@dataclass(frozen=True)
class Metric:
    kind: Kind
    needs: tuple[str, ...]
    formula: Callable[..., Array]
    """Takes one array per needed statistic, each with a row per sum, and gives a value per row.

    A perplexity's formula gives its logarithm, the scale on which it is estimated and compared.
    """

    def __call__(self, sums: Mapping[str, Array]) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.formula(*(sums[name] for name in self.needs))


def _mean(statistic: str, kind: Kind = "share") -> Metric:
    return Metric(kind, (statistic, "weight"), np.divide)


def _perplexity(unit: str) -> Metric:
    return Metric("perplexity", ("logprob", unit), lambda logprob, units: -logprob / units)


def _bits_per(size: str) -> Metric:
    return Metric("loss", ("logprob", size), lambda logprob, count: -logprob / count / np.log(2))


def _corpus(name: str) -> Metric:
    kind: Kind = "loss" if name == "ter" else "bleu"
    return Metric(kind, (name,), lambda sums: np.array([bleu.corpus_score(name, row) for row in sums.tolist()]))


def _f1(counts: Array) -> Array:
    """The mean over classes. A row holds each class's hits, and then how often each was predicted or gold."""
    hits, claims = np.split(counts, 2, axis=1)
    return np.asarray((2 * hits / np.maximum(claims, 1e-9)).mean(1))


class _Metrics(dict[str, Metric]):
    def __missing__(self, name: str) -> Metric:
        """Any other name is a pass@k, or a metric of a user's scorer."""
        return _mean(name, "share" if PASS_AT_K.fullmatch(name) else "score")


_SHARES = ("accuracy", "accuracy_normalized", "accuracy_last_token", "flexible_match", "no_terminator", "no_label")
_SHARES_OF_SCORERS = ("math_verify", "prompt_level_strict_acc", "prompt_level_loose_acc")
_BUILT_IN = {
    **{name: _mean(name) for name in (*_SHARES, *LM_EVAL_SHARES, "acc_uncond", "majority_vote", "unfinished_thought")},
    **{name: _mean(name, "score") for name in ("f1", "gold_probability")},
    **{name: Metric("score", (name,), _f1) for name in ("macro_f1", "f1a")},
    **{name: _mean(name) for name in _SHARES_OF_SCORERS},
    "inst_level_strict_acc": Metric("share", ("followed_strictly", "instructions"), np.divide),
    "inst_level_loose_acc": Metric("share", ("followed_loosely", "instructions"), np.divide),
    "rank_accuracy": _mean("rank_accuracy"),
    "balanced_accuracy": Metric("share", ("balanced_accuracy", "balanced_weight"), np.divide),
    "perplexity": _perplexity("words"),
    "bits_per_byte": _bits_per("bytes"),
    **{name: _corpus(name) for name in bleu.NAMES},
    "gold_logprob": _mean("gold_logprob", "mean"),
    "gold_token_perplexity": _perplexity("tokens"),
    "gold_bits_per_byte": _bits_per("gold_bytes"),
}
METRICS = _Metrics(_BUILT_IN)
