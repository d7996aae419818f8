"""Holds measured scores against published ones, and says what may account for each gap."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from evalq.errors import InputError, suggest
from evalq.results.display import Sheet, counted, label, listing, number, scaled, with_interval
from evalq.results.records.scores import Estimate, Result
from evalq.results.reports.card.claims import Claim
from evalq.results.reports.card.table import Card, is_whole
from evalq.tasks.builtin.catalogue import LM_EVAL_NAMES
from evalq.tasks.metrics import Metric
from evalq.tasks.records import CAUSES

_NO_MEAN_OF_OUTPUTS = re.compile(r"pass@(?!1$)\d+|majority_vote|inst_level_\w+|balanced_accuracy")


@dataclass(frozen=True)
class Gap:
    """A measured score against a published one. All of its numbers are on the scale that reports print."""

    model: str
    benchmark: str
    k: int
    metric: str
    published: float
    measured: float
    low: float | None
    high: float | None
    gap: float
    """Measured less published."""
    within_sampling_error: bool | None
    """Whether the published score lies in the measured one's 95% interval. None if that has none."""
    at_stake: dict[str, float] | None
    """By cause, the points in outputs that earned nothing without being wrong. None if the metric gives no such sum."""
    n: int
    whole: bool
    """It was measured on all of the benchmark."""

    @property
    def reading(self) -> str:
        stake = sum((self.at_stake or {}).values())
        if self.within_sampling_error:
            return "sampling error covers it"
        if self.gap < 0 and stake >= -self.gap:
            return "lost outputs could explain it"
        if self.gap < 0 and stake and self.high is not None and self.high + stake >= self.published:
            return "lost outputs and sampling error together could explain it"
        return "beyond sampling error" if self.within_sampling_error is False else "no interval to hold it against"


@dataclass(frozen=True)
class Gaps:
    gaps: list[Gap]
    sheet: Sheet


def _plain(name: str) -> str:
    """A name without case and punctuation, so that "GPQA Diamond" is gpqa_diamond."""
    return re.sub(r"[\W_]", "", name.lower().replace("+", "plus"))


def _model(card: Card, name: str) -> str | None:
    if name in card.models or (name.lower() in ("score", "published") and len(card.models) == 1):
        return name if name in card.models else card.models[0]
    found = [model for model in card.models if _plain(name) in (_plain(model), _plain(model.rpartition("/")[2]))]
    return found[0] if len(found) == 1 else None


def _gap(card: Card, model: str, claim: Claim, result: Result, metric: Metric, score: Estimate) -> Gap:
    measured, low, high = (None if end is None else scaled(metric, end) for end in (score.value, score.low, score.high))
    assert measured is not None
    if metric.kind == "share" and not 0 <= claim.value <= 100:
        raise InputError(f"{claim.benchmark} cannot have {claim.value:g}% {metric.name}. Check the published table.")
    summed = metric.kind == "share" and metric.higher_is_better and not _NO_MEAN_OF_OUTPUTS.fullmatch(metric.name)
    summed = summed and card.knows_losses(result)
    causes = result.summary.causes  # they are those of the headline, as another metric may find another answer
    stake = {c: 100 * share for c, share in causes.items()} if summed and metric.name == result.summary.metric else None
    within = None if low is None or high is None else low - 1e-9 <= claim.value <= high + 1e-9
    return Gap(
        model, *result.run.cell, metric.name, claim.value, measured, low, high, measured - claim.value, within, stake,
        result.summary.n, is_whole(result),
    )  # fmt: skip


def gaps_of(card: Card, claims: Sequence[Claim]) -> Gaps:
    """A claim without a k is held against every k that was measured."""
    found: list[tuple[Gap, Metric, Estimate]] = []
    strangers, unmeasured = [], []
    for claim in claims:
        if not (model := _model(card, claim.model)):
            strangers.append(claim.model)
            continue
        name, before = _plain(LM_EVAL_NAMES.get(claim.benchmark, claim.benchmark)), len(found)
        for (benchmark, k), results in card.report.grid.items():
            if _plain(benchmark) == name and claim.k in (None, k) and (result := results.get(model)):
                metric = result.metric(claim.metric)
                if score := result.summary.scores.get(metric.name):
                    found.append((_gap(card, model, claim, result, metric, score), metric, score))
        if len(found) == before:
            unmeasured.append(
                " ".join(filter(None, [claim.benchmark, "" if claim.k is None else f"k={claim.k}", claim.metric]))
            )
    if not found:
        raise _nothing_matches(card, strangers, unmeasured)
    shares = [gap for gap, metric, _ in found if metric.kind == "share"]
    if (
        any(0 < gap.published < 1 for gap in shares)
        and all(gap.published <= 1 for gap in shares)
        and any(gap.measured > 10 for gap in shares)
    ):
        raise InputError("The published scores look like fractions. Write them in percent, as 52.3 for 0.523.")
    notes = [f"Published, but not measured: {listing(unmeasured, 20)}."] if unmeasured else []
    notes += [f"Columns that name none of these models: {listing(strangers, 20)}."] if strangers else []
    return Gaps([gap for gap, _, _ in found], _sheet(found, notes))


def _nothing_matches(card: Card, strangers: Sequence[str], unmeasured: Sequence[str]) -> InputError:
    if not (strangers or unmeasured):
        return InputError("The published table holds no score. Give it a row for each benchmark.")
    if not unmeasured:
        advice = suggest(strangers[0], card.models, f"The models are {listing(card.models)}.")
        return InputError(f'The published table\'s column "{strangers[0]}" names none of these models. {advice}')
    cells = [f"{benchmark} k={k}" for benchmark, k in card.report.grid]
    return InputError(
        f"None of the published scores ({listing(unmeasured)}) was measured. There are {listing(cells, 8)}."
    )


def _at_stake(gap: Gap) -> str:
    if gap.at_stake is None:
        return "–"
    causes = [f"{gap.at_stake[cause]:.1f} {words}" for cause, words in CAUSES.items() if cause in gap.at_stake]
    return f"{sum(gap.at_stake.values()):.1f}: {'; '.join(causes)}" if len(causes) > 1 else "".join(causes) or "0"


def _sheet(found: Sequence[tuple[Gap, Metric, Estimate]], notes: Sequence[str]) -> Sheet:
    rows = [
        [
            gap.model, f"{gap.benchmark} k={gap.k}, {label(metric)}" + f", n = {gap.n:,}" * (not gap.whole),
            f"{gap.published:g}", with_interval(metric, score),
            number(metric, gap.gap / scaled(metric, 1), signed=True), _at_stake(gap), gap.reading,
        ]
        for gap, metric, score in found
    ]  # fmt: skip
    covered = sum(bool(gap.within_sampling_error) for gap, _, _ in found)
    how = (
        "Sampling error covers a gap if the published score lies in the measured one's 95% interval. Points at stake "
        "are in outputs that earned nothing without being wrong: the most that the score could gain if all were right."
    )
    if not all(gap.whole for gap, _, _ in found):
        how += " Where n is given, only a part was measured, and a wide interval covers almost any gap."
    return Sheet(
        "Against published scores",
        ["model", "benchmark", "published", "measured [95%]", "gap", "points at stake", "reading"],
        rows,
        [how, *notes],
        answer=f"Sampling error covers {covered} of {counted(len(found), 'gap')}.",
        row_names=2,
    )
