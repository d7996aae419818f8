"""Makes one record of an instance's samples, so that they are one unit in every interval and test."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import comb
from statistics import fmean
from typing import Any

from evalq.tasks.records import Record, Statistics

_USUAL_KS = (1, 2, 4, 5, 8, 10, 16, 32, 64, 100, 128, 256, 512)
_OF_A_SAMPLE = ("answer", "thought", "finish_reason", "explanation", "tool_calls")


def pass_at_k(right: Sequence[bool]) -> dict[str, float]:
    """For the usual k, the chance that k of these samples hold a right one (Chen et al. 2021, arXiv:2107.03374)."""
    samples, wrong = len(right), len(right) - sum(right)
    return {f"pass@{k}": 1 - comb(wrong, k) / comb(samples, k) for k in (*_USUAL_KS, samples) if k <= samples}


def majority_vote(votes: Sequence[str | None], right: Sequence[bool]) -> float:
    """Whether the commonest answer is right. Samples with no answer abstain, and tied answers share the point."""
    ballots: dict[str, list[bool]] = defaultdict(list)
    for vote, correct in zip(votes, right, strict=True):
        if vote:
            ballots[vote].append(correct)
    most = max(map(len, ballots.values()), default=0)
    return fmean([fmean(ballot) for ballot in ballots.values() if len(ballot) == most] or [0])


def _pooled(values: Sequence[Any]) -> Any:
    """The mean of numbers. Counts of n-grams are added up, which scores the samples as one corpus."""
    return [sum(counts) for counts in zip(*values, strict=True)] if isinstance(values[0], list) else fmean(values)


def merged(records: Sequence[Record], headline: str, *, voting: bool) -> Record:
    """One record for the samples' own. A sample is right if it earns the `headline` metric."""
    first, instances = records[0], [record.instance for record in records]
    statistics: Statistics = {name: _pooled([each.statistics[name] for each in records]) for name in first.statistics}
    scores = {name: fmean(each.scores[name] for each in instances) for name in first.instance.scores}
    earned = [(each.scores.get(headline), each.correct) for each in instances]
    right = [bool(value if value in (0, 1) else correct) for value, correct in earned]  # part of a point is no pass
    if judged := all(each.correct is not None for each in instances):
        shares = pass_at_k(right)
        shares |= {"majority_vote": majority_vote([each.vote for each in records], right)} if voting else {}
        weight = _pooled([each.statistics["weight"] for each in records])
        statistics |= {name: share * weight for name, share in shares.items()}
        scores |= shares
    details = [{name: getattr(each, name) for name in _OF_A_SAMPLE} for each in instances]
    instance = replace(
        first.instance,
        correct=all(right) if judged else None,
        scores=scores,
        outputs=[each.output or "" for each in instances],
        samples=[
            sample | {"correct": correct if judged else None} for sample, correct in zip(details, right, strict=True)
        ],
    )
    return replace(first, instance=instance, statistics=statistics)
