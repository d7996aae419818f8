"""Makes an instance's record of its scores, and a shard's outcome of its records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from evalq.tasks.metrics import METRICS
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Cause, Exchange, Instance, Record, Statistics, cause_statistic
from evalq.tasks.requests import Generated
from evalq.tasks.scorers.samples import merged
from evalq.tasks.scorers.score import Score

_OF_WHOLE_TEXTS = ("accuracy", "accuracy_normalized")


def each_sample(exchange: Exchange) -> list[Exchange]:
    """The exchange once for each of its outputs, or once if nothing was generated."""
    return [replace(exchange, generated=(output,)) for output in exchange.generated] or [exchange]


def first_record(instance: Instance, score: Score, cluster: str, part: str = "") -> Record:
    """The record of one output, as the rule of the task's shape scores it."""
    values, answer = score.named, _answer(score)
    instance = replace(instance, scores=values, correct=score.correct, answer=answer, cause=score.cause)
    return Record(instance, {"weight": 1, **values, **score.sums}, cluster, part, vote=score.vote)


def _answer(score: Score) -> str | None:
    return score.answer if isinstance(score.answer, str) else None


def _with_score(record: Record, score: Score, headline: str) -> Record:
    """The record with the metrics of the task's own scorer, which come first among its scores."""
    values, instance, vote = score.named, record.instance, record.vote
    scores = values | instance.scores | values
    if headline in values or not set(METRICS[headline].needs) <= record.statistics.keys():
        decisive = values.get(headline, next(iter(values.values())))
        correct = bool(decisive) if score.correct is None and decisive in (0, 1) else score.correct
        instance = replace(instance, correct=correct, cause=None if instance.output else instance.cause)
        if score.extracts:
            instance = replace(instance, answer=_answer(score), cause=None if score.answer else "no_answer")
            vote = score.vote or _answer(score)
        instance = replace(instance, cause=score.cause or instance.cause)
    instance = replace(instance, scores=scores, explanation=score.explanation or instance.explanation)
    statistics = record.statistics | values | score.sums
    return replace(record, instance=instance, statistics=statistics, custom=tuple(values), vote=vote)


def _without_whole_texts(record: Record, headline: str) -> Record:
    """A scorer of each output takes the place of the metrics that ask whether the whole output equals the answer."""
    dropped = set(_OF_WHOLE_TEXTS) - {headline}
    scores = {name: value for name, value in record.instance.scores.items() if name not in dropped}
    statistics = {name: value for name, value in record.statistics.items() if name not in dropped}
    return replace(record, instance=replace(record.instance, scores=scores), statistics=statistics)


def instance_record(
    exchange: Exchange,
    records: Sequence[Record],
    headline: str,
    decoding: Decoding,
    own: Score | Sequence[Score] | None = None,
    *,
    cut_on_purpose: bool = False,
    unanswered: Cause | None = None,
) -> Record:
    """An instance's record. There is one of `records` for `each_sample`, and `own` is from the task's own scorer.

    With `cut_on_purpose`, an output is ended as soon as it cannot be right, so its end is not why it is wrong. With
    `unanswered`, the responses only stand in for some that were never given.
    """
    voting = True
    if isinstance(own, Sequence):
        voting = any(score.extracts for score in own) and all(score.votes for score in own)
        pairs = zip(records, own, strict=True)
        records = [_with_score(_without_whole_texts(record, headline), score, headline) for record, score in pairs]
    blocked = [output.finish_reason == "blocked" for output in exchange.generated] or [False]
    lost: list[Cause | None] = [unanswered or ("blocked" if each else None) for each in blocked]
    records = [_as_lost(record, cause) for record, cause in zip(records, lost, strict=True)]
    for record, output in zip(records, exchange.generated if decoding.thinking else (), strict=False):
        record.statistics["unfinished_thought"] = record.statistics["weight"] * output.unfinished_thought
    record = merged(records, headline, voting=voting) if len(records) > 1 else records[0]
    if isinstance(own, Score):
        record = _as_lost(_with_score(record, own, headline), lost[0] if all(lost) else None)
        records = [_as_lost(_with_score(each, own, headline), cause) for each, cause in zip(records, lost, strict=True)]
    outputs: Sequence[Generated | None] = exchange.generated or [None]
    causes = [_cause(each.instance, one, cut_on_purpose) for each, one in zip(records, outputs, strict=True)]
    return _with_causes(record, causes)


def _as_lost(record: Record, cause: Cause | None) -> Record:
    """The record of an output that the model never gave. It earns nothing, whatever a scorer makes of no text."""
    if cause is None:
        return record
    gains = {
        METRICS[name].needs[0]
        for name in (*METRICS, *record.statistics)
        if METRICS[name].higher_is_better and METRICS[name].kind in ("share", "score")
    }
    zeros = {name: 0.0 for name, value in record.statistics.items() if name in gains and not isinstance(value, list)}
    scores = {name: zeros.get(name, value) for name, value in record.instance.scores.items()}
    instance = replace(record.instance, correct=False, cause=cause, scores=scores, answer=None)
    return replace(record, instance=instance, statistics=record.statistics | zeros, vote=None)


def _cause(instance: Instance, output: Generated | None, cut_on_purpose: bool) -> Cause | None:
    """How an output ended says more than what a scorer missed in it."""
    if instance.correct:
        return None
    if instance.cause in ("too_long", "blocked") or (output and output.finish_reason == "blocked"):
        return "too_long" if instance.cause == "too_long" else "blocked"
    if output and output.malformed_calls and output.finish_reason != "length":
        return "bad_call"
    if output and output.finish_reason == "length" and (output.unfinished_thought or not cut_on_purpose):
        return "cut_off"
    return instance.cause


def _with_causes(record: Record, causes: Sequence[Cause | None]) -> Record:
    instance, weight = record.instance, record.statistics["weight"]
    assert not isinstance(weight, list)
    shares = {cause_statistic(cause): weight * n / len(causes) for cause, n in Counter(causes).items() if cause}
    samples = instance.samples and [
        sample | {"cause": cause} for sample, cause in zip(instance.samples, causes, strict=True)
    ]
    instance = replace(instance, cause=causes[0], samples=samples)
    return replace(record, instance=instance, statistics=record.statistics | shares)


def aligned(records: Sequence[Record]) -> list[Record]:
    """A shard's records with the same statistics each. One that only some of them have is 0 in the others."""
    zeros: Statistics = dict.fromkeys((name for record in records for name in record.statistics), 0.0)
    return [replace(record, statistics=zeros | record.statistics) for record in records]


def count_outputs(exchanges: Sequence[Exchange], decoding: Decoding) -> dict[str, int]:
    """What a result's notes say of its outputs. Each sample is an output."""
    outputs = [output for exchange in exchanges for output in exchange.generated]
    return {
        "outputs": len(outputs),
        "cut": sum(output.finish_reason == "length" and not output.unfinished_thought for output in outputs),
        "thoughts": sum(bool(output.thought) or output.unfinished_thought for output in outputs),
        "unfinished": sum(output.unfinished_thought for output in outputs),
        "thinking": decoding.thinking,
        "forced": any(exchange.forced_thought for exchange in exchanges),
    }


def with_lengths(records: Sequence[Record], exchanges: Sequence[Exchange]) -> list[Record]:
    """A shard's records with the mean length of their outputs. Tokens count only if every output's are known."""
    counted = all(output.tokens is not None for exchange in exchanges for output in exchange.generated)

    def lengths(outputs: Sequence[Generated]) -> Statistics:
        texts = (
            each.text + (each.thought or "") + "".join(call.arguments for call in each.tool_calls) for each in outputs
        )
        tokens = {"output_tokens": fmean([each.tokens or 0 for each in outputs] or [0])} if counted else {}
        return {"output_characters": fmean([*map(len, texts)] or [0]), **tokens}

    pairs = zip(records, exchanges, strict=True)
    return [replace(record, statistics=record.statistics | lengths(exchange.generated)) for record, exchange in pairs]
