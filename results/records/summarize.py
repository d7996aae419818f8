"""Merges a job's shards into its summary."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np

from evalq.errors import ScorerError
from evalq.results.display import counted
from evalq.results.records.instance_stats import InstanceStats, numbered
from evalq.results.records.output_notes import cause_notes, output_notes
from evalq.results.records.scores import Cost, Estimate, Part, Summary
from evalq.results.statistics.jackknife import estimate, score
from evalq.tasks.judging.spec import MOST_UNGRADED
from evalq.tasks.metrics import METRICS, PASS_AT_K, Metric, metric_named
from evalq.tasks.records import CAUSES, LENGTH_PART
from evalq.tasks.tables.members import published_score

Shards = Sequence[Mapping[str, Any]]


def summarize(metric: str, k: int, shards: Shards, cost: Cost, environment: dict[str, str]) -> Summary:
    """Without a `metric`, the headline is the first that the user's scorer gave."""
    custom = shards[0].get("metrics", ())
    for shard in shards:
        if differing := set(custom) ^ set(shard.get("metrics", ())):
            raise ScorerError(f"The scorer gives {min(differing)} for some instances only. Fix it, and submit again.")
    stats, metric = InstanceStats.of(shards), metric or custom[0]
    stats, unfit = _within_context(stats)
    passes = sorted(filter(PASS_AT_K.fullmatch, stats.columns), key=lambda name: (len(name), name))
    declared = tuple(Metric(**each | {"needs": tuple(each["needs"])}) for each in shards[0].get("declared", ()))
    names = (*(each.name for each in declared), *custom, *METRICS, *passes)
    named = {name: metric_named(name, declared) for name in names}
    known = {name: each for name, each in named.items() if set(each.needs) <= set(stats.columns)}
    taken = {each.needs for each in declared}  # a built-in metric of the same statistics would be shown twice
    known = {name: each for name, each in known.items() if each in declared or each.needs not in taken}
    with np.errstate(all="ignore"):
        scores = {name: estimate(each, stats) for name, each in known.items()}
        parts = _parts(metric_named(metric, declared), stats)
    baselines = _baselines(stats)
    published = [value for table in parts if (value := published_score(table, k)) is not None]
    if published:
        baselines["tabula_8b"] = fmean(published)
    left_out = {shard["table"]: shard["left_out"] for shard in shards if shard["left_out"]} | unfit
    too_large = [
        f"{name} is left out: it is about e^{score(known[name], stats):,.0f}, too large for a number"
        for name, found in scores.items()
        if known[name].kind == "perplexity" and np.isposinf(found.value)
    ]
    causes = _causes(stats) if len(stats) else {}
    if (ungraded := causes.get("ungraded", 0)) > MOST_UNGRADED:
        raise ScorerError(
            f"The judge gave no readable grade for {ungraded:.0%} of the outputs, and {MOST_UNGRADED:.0%} are allowed. "
            "Raise the task's judge.max_tokens, or name a stronger --judge, or one with a longer context."
        )
    if "too_long" in causes:  # a mean over instances, of which some have no likelihood
        scores.pop("gold_logprob", None)
    shots = [count for shard in shards for count in shard["shots"]]
    return Summary(
        metric=metric,
        n=len(stats),
        scores={name: found for name, found in scores.items() if np.isfinite(found.value)},
        baselines=baselines,
        published_tables=len(published),
        parts=parts,
        left_out=left_out,
        shots=fmean(shots or [0]),
        notes=(*_notes(k, shards, shots, left_out), *cause_notes(causes), *too_large),
        signatures={name: text for shard in shards for name, text in shard["signatures"].items()},
        cost=cost,
        environment=environment,
        metrics=declared,
        causes=causes,
    )


def _within_context(stats: InstanceStats) -> tuple[InstanceStats, dict[str, str]]:
    """The instances less those of each length that is too long for the model, and those lengths with the reason."""
    lost = stats.share_with("too_long") > 0 if LENGTH_PART in stats.columns else ()
    if not (unfit := sorted(set(compress(stats.parts, lost)), key=lambda part: (len(part), part))):
        return stats, {}
    kept = ~np.isin(stats.parts, unfit)
    return stats.where(kept) if kept.any() else InstanceStats.of([]), dict.fromkeys(unfit, CAUSES["too_long"])


def _baselines(stats: InstanceStats) -> dict[str, float]:
    columns = stats.columns
    return {n: float(columns[n].sum() / columns["weight"].sum()) for n in ("random", "majority") if n in columns}


def _causes(stats: InstanceStats) -> dict[str, float]:
    shares = {cause: float(np.average(stats.share_with(cause), weights=stats.columns["weight"])) for cause in CAUSES}
    return {cause: share for cause, share in shares.items() if share}


def _parts(metric: Metric, stats: InstanceStats) -> dict[str, Part]:
    numbers, parts = numbered(stats.parts), {}
    for number, name in enumerate(dict.fromkeys(stats.parts if metric.has_interval else ())):
        if name:
            subset = stats.where(numbers == number)
            if np.isfinite((found := estimate(metric, subset)).value):
                parts[name] = Part(len(subset), found, _baselines(subset))
    return parts


def _notes(k: int, shards: Shards, shots: list[int], left_out: dict[str, str]) -> list[str]:
    notes = []
    if left_out and not shots:
        reason, *others = left_out.values()
        notes.append("no score, as no table fits the context length" if others else f"no score, as the table {reason}")
    elif left_out:
        notes.append(f"left out, as they do not fit the context length: {', '.join(left_out)}")
    if shots and min(shots) < k and shards[0]["table"] is None:
        used = f"{min(shots)} to {max(shots)}, {fmean(shots):.1f} on average" if min(shots) < max(shots) else shots[0]
        notes.append(f"fewer than {k} demonstrations fit the context length or are in the pool; used: {used}")
    if truncated := sum(shard["truncated"] for shard in shards):
        notes.append(f"the context length cut off the start of {counted(truncated, 'prompt')}")
    notes += output_notes(shards)

    return notes


def clean_score(metric: Metric, stats: InstanceStats, dirty: Collection[str]) -> tuple[int, Estimate | None]:
    """How many of the instances are dirty, and the score on the others."""
    kept = np.array([name not in dirty for name in stats.ids], dtype=bool)
    found = estimate(metric, stats.where(kept)) if kept.any() and metric.has_interval else None
    return int((~kept).sum()), found if found and np.isfinite(found.value) else None
