"""Scores a text shard: each instance by the rule of its shape, and then by the task's own scorer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from evalq.errors import ScorerError
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Cause, Exchange, Instance, Outcome, Record, Statistics
from evalq.tasks.scorers import bleu
from evalq.tasks.scorers.choice import pick
from evalq.tasks.scorers.matching import Match, normalized, same_answer
from evalq.tasks.scorers.recording import aligned, count_outputs, each_sample, first_record, instance_record
from evalq.tasks.scorers.score import Output, Score
from evalq.tasks.text.definition import Example, Shape, TextDefinition, TextItem, TextShard

_BLEUS = ("bleu", "sacrebleu", "sacrebleu_intl")


def _choice(definition: TextDefinition, example: Example, exchange: Exchange) -> Score:
    return pick(definition, example, exchange.scored)


def _completion(definition: TextDefinition, example: Example, exchange: Exchange) -> Score:
    gold = exchange.scored[example.gold]
    best = next((answer for answer in exchange.scored if answer.greedy), gold)
    sums: Statistics = dict.fromkeys(("accuracy", *definition.lm_eval_metrics), float(best.greedy))
    sums |= {"accuracy_last_token": float(gold.last_greedy), "words": example.words}
    return Score({}, best.predicted.strip(), correct=best.greedy, sums=sums)


def _generation(definition: TextDefinition, example: Example, exchange: Exchange) -> Score:
    text, match = exchange.generated[0].text, definition.match or Match()
    accepted = [target.removeprefix(definition.gap) for target in example.targets]
    answer, correct = match.extract(text), match.accepts(text, accepted)
    if not accepted:  # only the task's own scorer can judge it
        return Score({}, answer, cause=None if answer else "no_answer")
    values = dict.fromkeys(definition.lm_eval_metrics, float(correct))
    for name, rule in definition.rules:
        values[name] = float(answer is not None and same_answer(answer, accepted, rule, definition.language))
    if definition.flexible_match:
        values["flexible_match"] = float(definition.flexible_match.accepts(text, accepted))
    if exchange.generated[0].unfinished_thought:
        answer, correct, values = None, False, dict.fromkeys(values, 0.0)
    vote = _vote(definition, text)
    cause: Cause | None = None if vote else "no_answer"
    return Score(values, answer, correct=correct, cause=cause, vote=vote, sums={"accuracy": float(correct)})


def _vote(definition: TextDefinition, text: str) -> str | None:
    """An output's answer as the headline metric reads it."""
    match = (definition.flexible_match if definition.metric == "flexible_match" else definition.match) or Match()
    answer, rule = match.extract(text), dict(definition.rules).get(definition.metric)
    return answer and (normalized(answer, rule, definition.language) if rule else match.reduced(answer))


def _translation(definition: TextDefinition, example: Example, exchange: Exchange) -> Score:
    output, reference = exchange.generated[0].text.strip(), example.targets[0].strip()
    counts = {
        name: bleu.sentence_statistics(name, output, reference, definition.language)
        for name in _BLEUS + definition.lm_eval_metrics
    }
    values = {"sacrebleu": bleu.corpus_score("sacrebleu", counts["sacrebleu"])}
    return Score(values, cause=None if output else "no_answer", sums=dict(counts))


def _passage(definition: TextDefinition, example: Example, exchange: Exchange) -> Score:
    sizes: dict[str, float] = {"words": example.words}
    sizes |= {"bytes": example.size or len(example.context.encode())} if definition.shape == "document" else {}
    return Score(sizes)


_BY_SHAPE: dict[Shape, Callable[[TextDefinition, Example, Exchange], Score]] = {
    Shape.CHOICE: _choice,
    Shape.COMPLETION: _completion,
    Shape.GENERATION: _generation,
    Shape.TRANSLATION: _translation,
    Shape.STREAM: _passage,
    Shape.PERPLEXITY: _passage,
}


def _record(definition: TextDefinition, item: TextItem, exchange: Exchange) -> Record:
    """The record of an exchange that has one output at most."""
    example, output = item.example, next(iter(exchange.generated), None)
    score = _BY_SHAPE[definition.shape](definition, example, exchange)
    gold = next(iter(exchange.scored[0 if output else example.gold :]), None)
    sums = dict(score.sums)
    if gold:
        sums |= {"logprob": gold.logprob, "tokens": gold.tokens}
    if gold and example.targets:
        sums |= {"gold_logprob": gold.logprob, "gold_bytes": len(example.targets[example.gold].encode())}
    picked = score.answer if isinstance(score.answer, str) else None
    instance = Instance(
        id=item.id,
        prompt=exchange.prompt,
        gold=(example.contexts or example.targets or ("",))[example.gold].strip(),
        output=output.text.strip() if output else picked,
        correct=None,
        logprob=gold.logprob if gold else None,
        shots=exchange.shots,
        truncated=exchange.truncated,
        finish_reason=output.finish_reason if output else None,
        part=example.part,
        thought=output.thought if output else None,
    )
    score = replace(score, sums=sums, answer=score.answer if output else None)
    return first_record(instance, score, item.cluster, example.part)


def score(
    definition: TextDefinition,
    shard: TextShard,
    exchanges: Sequence[Exchange],
    decoding: Decoding,
    on_instance: Callable[[str], None],
) -> Outcome:
    records = []
    for item, exchange in zip(shard.items, exchanges, strict=True):
        samples, own = [], None
        for sample in each_sample(exchange):
            on_instance(item.id)
            samples.append(_record(definition, item, sample))
        if definition.scorer:
            outputs = [Output.of(output) for output in exchange.generated or [samples[0].instance.output or ""]]
            own = definition.scorer.score(item.example.row or {}, outputs, partial(on_instance, item.id))
        records.append(instance_record(exchange, samples, definition.metric, decoding, own))
        if differing := set(records[0].custom) ^ set(records[-1].custom):
            raise ScorerError(f"it gives {min(differing)} for some instances only")
    names = _BLEUS + definition.lm_eval_metrics if definition.shape == "translation" else ()
    signatures = bleu.signatures(names, definition.language)
    return Outcome(aligned(records), signatures=signatures, counts=count_outputs(exchanges, decoding))
