"""Metrics: each has a name, a direction, a unit and a formula over summed statistics.

Shards then merge exactly, and one jackknife serves all. A metric is plain data, so a job can declare its own.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Array = NDArray[np.float64]
else:
    Array = Any  # `--help` and `status` read metrics, and do without NumPy

PASS_AT_K = re.compile(r"pass@[0-9]+")
Kind = Literal["share", "perplexity", "loss", "bleu", "mean", "score"]
"""The scale of a metric's values, which decides its interval and how it is printed.

A share lies between 0 and 1, and a BLEU between 0 and 100. A loss is 0 or more. A perplexity is estimated and compared
as its logarithm. A mean has no bounds. A score is whatever a scorer gives, and is often between 0 and 1.
"""
Formula = Literal["ratio", "perplexity", "bits", "bleu", "unsmoothed_bleu", "chrf", "ter", "f1", "matthews", "given"]
"""The name of a function in `scorers.formulas`, which says what statistics each one takes."""


@dataclass(frozen=True)
class Metric:
    """One way to sum up a job's instances in a number."""

    name: str
    needs: tuple[str, ...]
    """The statistics whose sums the formula takes, in order."""
    formula: Formula = "ratio"
    kind: Kind = "score"
    higher_is_better: bool | None = None
    """None if it is not known. Such a metric is shown, but it ranks nothing and has no verdict."""
    unit: str = ""
    """What is printed after a value, such as "%" or "tokens"."""
    about: str = ""
    """One line that explains it to a report's reader."""

    @property
    def has_interval(self) -> bool:
        """False for a value that was computed from the whole job at once. It has no parts and no verdict either."""
        return self.formula != "given"

    def __call__(self, sums: Mapping[str, Array]) -> Array:
        """A value for each row of the sums. A perplexity comes as its logarithm."""
        from evalq.tasks.scorers import formulas

        return formulas.compute(self.formula, [sums[name] for name in self.needs])


def _share(name: str, about: str, *, of: tuple[str, str] | None = None, higher: bool | None = True) -> Metric:
    return Metric(name, of or (name, "weight"), "ratio", "share", higher, "%", about)


def _points(name: str, formula: Formula, about: str) -> Metric:
    return Metric(name, (name,), formula, "loss" if formula == "ter" else "bleu", formula != "ter", "points", about)


def _likelihood(name: str, formula: Literal["perplexity", "bits"], per: str, about: str) -> Metric:
    in_bits = formula == "bits"
    return Metric(name, ("logprob", per), formula, "loss" if in_bits else "perplexity", False, "bits" * in_bits, about)


_BUILT_IN = (
    _share("accuracy", "The share of right answers. Options, if any, are ranked by log-probability per token."),
    _share("accuracy_normalized", "The share of right answers, apart from case, punctuation and articles."),
    _share("accuracy_last_token", "The share of answers whose last token is the model's first choice."),
    _share("flexible_match", "The share of right answers under the task's more lenient pattern."),
    _share("no_terminator", "The share of outputs that never end their label.", higher=False),
    _share("no_label", "The share of outputs that are none of the table's labels.", higher=False),
    _share("acc", "The share of right answers. Options are ranked by their total log-probability."),
    _share("acc_norm", "The share of right answers. Options are ranked by their log-probability per character."),
    _share("exact_match", "The share of answers that equal the gold one under the benchmark's published rule."),
    _share(
        "acc_uncond", "The share of right answers. Options are ranked by how much likelier the question makes them."
    ),
    _share("majority_vote", "The share of instances whose commonest answer among the samples is right."),
    _share("unfinished_thought", "The share of outputs that ended inside their thought.", higher=False),
    Metric("f1", ("f1", "weight"), higher_is_better=True, about="The mean F1 of an answer against the gold one."),
    Metric(
        "gold_probability",
        ("gold_probability", "weight"),
        higher_is_better=True,
        about="The mean share of the options' probability that goes to the right ones.",
    ),
    Metric("macro_f1", ("macro_f1",), "f1", higher_is_better=True, about="The F1 of each class, averaged."),
    Metric("f1a", ("f1a",), "f1", higher_is_better=True, about="The F1 over all answers that are true."),
    _share("math_verify", "The share of final answers whose value equals the gold one."),
    _share("prompt_level_strict_acc", "The share of outputs that follow all their instructions."),
    _share("prompt_level_loose_acc", "As the strict one, but asterisks and a first or last line may be left out."),
    _share("inst_level_strict_acc", "The share of instructions followed.", of=("followed_strictly", "instructions")),
    _share(
        "inst_level_loose_acc",
        "The share of instructions followed, if asterisks and a first or last line may be left out.",
        of=("followed_loosely", "instructions"),
    ),
    _share("rubric_score", "The share of a rubric's points that the judge gives."),
    _share("win_rate", "The share of wins against the baseline's answers, in both orders. A tie is half a win."),
    _share("position_flips", "The share of pairs whose verdict changes with their order.", higher=False),
    _share("not_attempted", "The share of outputs that the judge finds to give no answer.", higher=None),
    _share("agreement", "The share of a judge's verdicts that equal people's labels."),
    _share("trivial_rule", "The agreement of a rule that needs no judge, which a judge has to beat.", higher=None),
    _share("fooled", "The share of constant or injected replies that a judge passes.", higher=False),
    _share(
        "false_pass_rate",
        "The share of wrong outputs that a judge passes.",
        of=("false_passes", "labelled_wrong"),
        higher=False,
    ),
    _share(
        "false_fail_rate",
        "The share of right outputs that a judge fails.",
        of=("false_fails", "labelled_right"),
        higher=False,
    ),
    _share(
        "prefers_first",
        "How often a judge picks the first of two. Without bias it is 50%.",
        of=("first_choices", "choices"),
        higher=None,
    ),
    _share("rank_accuracy", "The share of rows whose right label is the likeliest."),
    _share("balanced_accuracy", "The accuracy on each class, averaged.", of=("balanced_accuracy", "balanced_weight")),
    _likelihood("perplexity", "perplexity", "words", "How many words the model is choosing among, at each word."),
    _likelihood("bits_per_byte", "bits", "bytes", "The bits that the model needs for each byte of the text."),
    _points("bleu", "unsmoothed_bleu", "The overlap of words with the reference, as multi-bleu.perl computes it."),
    _points("sacrebleu", "bleu", "The overlap of words with the reference: sacreBLEU's standard BLEU."),
    _points("sacrebleu_intl", "bleu", "BLEU with sacreBLEU's international tokenizer."),
    _points("chrf", "chrf", "The overlap of characters with the reference."),
    _points("ter", "ter", "The edits that turn the output into the reference, for each 100 words."),
    Metric(
        "gold_logprob",
        ("gold_logprob", "weight"),
        kind="mean",
        higher_is_better=True,
        unit="nats",
        about="The mean log-probability of the right answer.",
    ),
    _likelihood("gold_token_perplexity", "perplexity", "tokens", "The perplexity of the right answer, for each token."),
    _likelihood("gold_bits_per_byte", "bits", "gold_bytes", "The bits needed for each byte of the right answer."),
    *(
        Metric(name, (name, "weight"), kind="mean", unit=unit, about="The mean length of an output with its thought.")
        for name, unit in (("output_tokens", "tokens"), ("output_characters", "characters"))
    ),
)
_HIGHER_BY_NAME = re.compile(
    r"(?i)(\w+_)?(acc|accuracy|f1|exact_match|precision|recall)(@\d+)?|em|(is_)?correct|(pass|win|success)_rate|rouge\w*"
)


class _Metrics(dict[str, Metric]):
    def __missing__(self, name: str) -> Metric:
        """Any other name is a pass@k, or the mean of what a scorer gives."""
        if PASS_AT_K.fullmatch(name):
            k = int(name.removeprefix("pass@"))
            return _share(name, f"The chance that {'a sample' if k == 1 else f'at least one of {k} samples'} is right.")
        higher = True if _HIGHER_BY_NAME.fullmatch(name) else None
        return Metric(
            name, (name, "weight"), higher_is_better=higher, about="The mean of what the task's scorer gives."
        )


METRICS = _Metrics({metric.name: metric for metric in _BUILT_IN})
"""Metrics by name alone. For those of a result, use `metric_named`, which knows what its task declares."""


def metric_named(name: str, declared: Iterable[Metric] = (), directions: Mapping[str, bool] | None = None) -> Metric:
    """One of a job's metrics. `declared` are the job's own, and `directions` is its task's `higher_is_better`."""
    metric = next((each for each in declared if each.name == name), None) or METRICS[name]
    return replace(metric, higher_is_better=(directions or {}).get(name, metric.higher_is_better))
