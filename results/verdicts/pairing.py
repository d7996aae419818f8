"""Pairs two results instance by instance, and picks the metric that decides between them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import NO_DTYPE, Result, Run, measure_of
from evalq.results.statistics.jackknife import Difference, difference, score
from evalq.results.verdicts.losses import with_losses
from evalq.results.verdicts.verdict import Cell, Test, Thresholds, judge
from evalq.tasks.metrics import METRICS, Metric

Pair = tuple[Result, Result | None]
Load = Callable[[str], InstanceStats]
"""Gives a job's statistics by its key."""
_FLOORS = {"share": 0.02, "bleu": 1.0}  # below these a drop cannot show
_PER_BYTE, _PER_TOKEN = "gold_bits_per_byte", "gold_token_perplexity"  # results of format 1 hold no bytes


def _other_conditions(base: Run, new: Run) -> str:
    ours, theirs = vars(base.conditions), vars(new.conditions)
    differing = [f"{name} {ours[name]} against {theirs[name]}" for name in ours if ours[name] != theirs[name]]
    return ", ".join(differing).replace("None", "none") or "the data or the prompts differ"


def difference_in(metric: Metric, before: InstanceStats, after: InstanceStats) -> Difference:
    """The paired difference. A gold answer has one length on both sides, so a tokenizer cannot tip the scale."""
    if metric.name in (_PER_BYTE, _PER_TOKEN):
        unit = metric.needs[1]
        length = {unit: (before if unit in before.columns else after).columns[unit]}
        before, after = (replace(side, columns={**side.columns, **length}) for side in (before, after))
    return difference(metric, before, after)


def _deciding_metric(headline: Metric, before: InstanceStats, after: InstanceStats) -> tuple[Metric, list[str]]:
    """The headline, or the gold answer's likelihood where the headline is too low to show a drop. Also the reason."""
    likelihood = METRICS[_PER_BYTE if "gold_bytes" in {*before.columns, *after.columns} else _PER_TOKEN]
    if "gold_logprob" not in before.columns or "gold_logprob" not in after.columns:
        return headline, []
    if headline.name == _PER_TOKEN:
        return likelihood, []
    floor, base = _FLOORS.get(headline.kind, -math.inf), score(headline, before)
    if headline.higher_is_better and base < floor and score(headline, after) < base + floor:
        return likelihood, [f"BASE's {headline.name} is too low to fall, so the likelihood of the gold answer decides"]
    return headline, []


def _obstacle(base: Result, new: Result, metric: Metric) -> str | None:
    """Why the two cannot be tested, as far as their summaries tell."""
    if outdated := next((each for each in (base, new) if each.outdated), None):
        return f"{outdated.run.model}: {outdated.outdated}"
    if not base.run.pairs_with(new.run):
        return f"cannot be paired: {_other_conditions(base.run, new.run)}"
    if new.summary.metric != metric.name:  # a user's scorer names its headline only when it runs
        return f"cannot be paired: NEW's headline is {new.summary.metric}"
    if not metric.has_interval:
        return f"{metric.name} is computed from all instances at once, so it cannot be tested"
    if metric.higher_is_better is None:
        return (
            f"it is not known whether a higher {metric.name} is better. Add "
            f"`higher_is_better: {{{metric.name}: true}}` or `false` to the task file, and submit again"
        )
    return None


def _differences_in_setup(base: Run, new: Run) -> list[str]:
    notes = [note for note in base.notes if note.startswith("partial")]
    if new.data != base.data:
        notes.append(f"the prompts differ: {_other_conditions(base, new)}")
    if new.backend != base.backend and "baseline" not in (base.backend, new.backend):
        notes.append(f"the back end differs: {base.backend} against {new.backend}")
    if new.dtype != base.dtype and NO_DTYPE not in (base.dtype, new.dtype):
        notes.append(f"the dtype differs: {base.dtype} against {new.dtype}")
    return notes


def pair(base: Result, new: Result | None, load: Load) -> Test:
    """The cell before its test, with the difference to test if the two had the same instances and demonstrations."""
    run, headline = base.run, base.summary.headline
    metric = measure_of(base.summary.metric, [base, *filter(None, [new])])
    cell = Cell(
        run.benchmark, run.k, metric.name, "missing", headline.value if headline else None, n=base.summary.n,
        conditions=str(run.conditions), base_model=run.model, base_key=run.key, kind=metric.kind,
        higher_is_better=metric.higher_is_better,
    )  # fmt: skip
    if new is None:
        return Test(cell.noting("NEW has no result"))
    cell, shown = replace(cell, new_key=new.run.key), new.summary.headline
    if obstacle := _obstacle(base, new, metric):
        comparable = shown and run.pairs_with(new.run) and new.summary.metric == metric.name
        return Test(replace(cell.noting(obstacle), new=shown.value if shown and comparable else None))
    before, after = load(run.key), load(new.run.key)
    for result, sample in ((base, before), (new, after)):
        if result.run.imported and not set(metric.needs) <= sample.columns.keys():
            why_not = f"{result.run.model} was imported without samples that add up to its score"
            return Test(cell.noting(f"cannot be paired: {why_not}"))
    cell = cell.noting(*_differences_in_setup(run, new.run))
    if "baseline" in (run.backend, new.run.backend) and len(before) and len(after) and len(before) != len(after):
        before, after = before.among(after.ids), after.among(before.ids)
        cell = replace(
            cell.noting("compared on the tables that fit the language model's context length"), n=len(before)
        )
    if (before.ids, before.shots) != (after.ids, after.shots):
        cause = "the models' context lengths or tokenizers fit other demonstrations or tables"
        return Test(replace(cell, notes=(f"cannot be paired: {cause}; give both a --k and a --max-length that fit",)))
    if not len(before):
        return Test(cell.noting("neither has a score: no table fits the context length; give a lower --k"))
    test = _test(cell, metric, before, after, same_weights=run.fingerprint == new.run.fingerprint)
    return replace(test, headline=(metric, shown.value) if shown else None)


def _test(cell: Cell, headline: Metric, before: InstanceStats, after: InstanceStats, *, same_weights: bool) -> Test:
    metric, why = _deciding_metric(headline, before, after)
    shared = before.columns.keys() & after.columns.keys()
    same = same_weights and all(np.array_equal(before.columns[name], after.columns[name]) for name in shared)
    cell = replace(
        cell.noting(*why),
        metric=metric.name,
        kind=metric.kind,
        higher_is_better=metric.higher_is_better,
        verdict="passed" if same else "inconclusive",
    )
    asked = (before.share_with("too_long") == 0) & (after.share_with("too_long") == 0)
    if {"logprob", "gold_logprob"} & set(metric.needs) and asked.any() and not asked.all():  # the rest have none
        before, after = before.where(asked), after.where(asked)
        cell = replace(cell.noting("compared on the prompts that fit both models' contexts"), n=len(before))
    answered = (before.share_with("blocked") == 0) & (after.share_with("blocked") == 0)
    unasked = (before.share_with("too_long") > 0) & (after.share_with("too_long") > 0)
    if not (answered & ~unasked).any():
        return Test(replace(cell.noting("no instance was answered by both models"), verdict="missing"))
    unblocked = None if answered.all() else difference_in(metric, before.where(answered), after.where(answered))
    cell = with_losses(cell, before, after, lambda *sides: difference_in(metric, *sides), metric)
    return Test(cell, difference_in(metric, before, after), unblocked=unblocked)


def compare(pairs: Sequence[Pair], load: Load, thresholds: Thresholds) -> tuple[Cell, ...]:
    """One cell for each pair."""
    return tuple(judge([pair(base, new, load) for base, new in pairs], thresholds))
