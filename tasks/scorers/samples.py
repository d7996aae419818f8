"""Makes one record of an instance's samples, so that they are one unit in every interval and test."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import comb
from statistics import fmean
from typing import Any

from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Exchange, Record, Statistics

_USUAL_KS = (1, 2, 4, 5, 8, 10, 16, 32, 64, 100, 128, 256, 512)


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


def score_outputs(
    exchange: Exchange, score: Callable[[Exchange], Record], decoding: Decoding, headline: str, *, voting: bool = True
) -> Record:
    """An instance's record. `score` judges an exchange that has one output at most."""
    records = [score(replace(exchange, generated=(output,))) for output in exchange.generated] or [score(exchange)]
    if decoding.thinking:
        for record, output in zip(records, exchange.generated, strict=True):
            record.statistics["unfinished_thought"] = record.statistics["weight"] if output.unfinished_thought else 0.0
    return _merged(records, headline, voting) if len(records) > 1 else records[0]


def _merged(records: Sequence[Record], headline: str, voting: bool) -> Record:
    """A sample is right if it earns the `headline` metric."""
    first, instances = records[0], [record.instance for record in records]
    statistics: Statistics = {name: _pooled([each.statistics[name] for each in records]) for name in first.statistics}
    scores = {name: fmean(each.scores[name] for each in instances) for name in first.instance.scores}
    right = [bool(each.scores.get(headline, each.correct)) for each in instances]
    if judged := first.instance.correct is not None:
        shares = pass_at_k(right)
        shares |= {"majority_vote": majority_vote([each.vote for each in records], right)} if voting else {}
        weight = _pooled([each.statistics["weight"] for each in records])
        statistics |= {name: share * weight for name, share in shares.items()}
        scores |= shares
    details = [
        {"answer": each.answer, "thought": each.thought, "finish_reason": each.finish_reason} for each in instances
    ]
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
