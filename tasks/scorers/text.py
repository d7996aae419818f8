"""Scores one instance of a text benchmark, by the rule of its shape."""

from collections.abc import Callable
from dataclasses import dataclass, field

from evalq.tasks.records import Exchange, Instance, Record, Statistics
from evalq.tasks.requests import Scored
from evalq.tasks.scorers import bleu
from evalq.tasks.scorers.choice import pick
from evalq.tasks.scorers.matching import Match, normalized, same_answer
from evalq.tasks.text.definition import Example, ShapeName, TextDefinition, TextItem

_BLEUS = ("bleu", "sacrebleu", "sacrebleu_intl")


@dataclass(frozen=True)
class _Judgement:
    output: str | None
    correct: bool | None
    gold: Scored | None
    statistics: Statistics
    scores: dict[str, float] = field(default_factory=dict)
    answer: str | None = None
    vote: str | None = None


def _choice(definition: TextDefinition, example: Example, exchange: Exchange) -> _Judgement:
    picked = pick(definition, example, exchange.scored)
    return _Judgement(picked.output, picked.correct, exchange.scored[example.gold], picked.statistics, picked.scores)


def _completion(definition: TextDefinition, example: Example, exchange: Exchange) -> _Judgement:
    gold = exchange.scored[example.gold]
    best = next((answer for answer in exchange.scored if answer.greedy), gold)
    statistics: Statistics = dict.fromkeys(("accuracy", *definition.lm_eval_metrics), float(best.greedy))
    statistics |= {"accuracy_last_token": float(gold.last_greedy), "words": example.words}
    return _Judgement(best.predicted.strip(), best.greedy, gold, statistics)


def _answer(definition: TextDefinition, example: Example, exchange: Exchange) -> _Judgement:
    text, match = exchange.generated[0].text, definition.match or Match()
    accepted = [target.removeprefix(definition.gap) for target in example.targets]
    answer, correct = match.extract(text), match.accepts(text, accepted)
    if not accepted:  # only the task's own scorer can judge it
        return _Judgement(text.strip(), None, None, {}, answer=answer)
    scores = dict.fromkeys(definition.lm_eval_metrics, float(correct))
    for name, rule in definition.rules:
        scores[name] = float(answer is not None and same_answer(answer, accepted, rule, definition.language))
    if definition.flexible_match:
        scores["flexible_match"] = float(definition.flexible_match.accepts(text, accepted))
    if exchange.generated[0].unfinished_thought:
        answer, correct, scores = None, False, dict.fromkeys(scores, 0.0)
    statistics: Statistics = {**scores, "accuracy": float(correct)}
    gold = next(iter(exchange.scored), None)
    return _Judgement(text.strip(), correct, gold, statistics, scores, answer, _vote(definition, text))


def _vote(definition: TextDefinition, text: str) -> str | None:
    """An output's answer as the headline metric reads it."""
    match = (definition.flexible_match if definition.metric == "flexible_match" else definition.match) or Match()
    answer, rule = match.extract(text), dict(definition.rules).get(definition.metric)
    return answer and (normalized(answer, rule, definition.language) if rule else match.reduced(answer))


def _translation(definition: TextDefinition, example: Example, exchange: Exchange) -> _Judgement:
    output, reference = exchange.generated[0].text.strip(), example.targets[0].strip()
    counts = {
        name: bleu.sentence_statistics(name, output, reference, definition.language)
        for name in _BLEUS + definition.lm_eval_metrics
    }
    scores = {"sacrebleu": bleu.corpus_score("sacrebleu", counts["sacrebleu"])}
    return _Judgement(output, None, next(iter(exchange.scored), None), dict(counts), scores)


def _passage(definition: TextDefinition, example: Example, exchange: Exchange) -> _Judgement:
    sizes: dict[str, float] = {"words": example.words}
    sizes |= {"bytes": example.size or len(example.context.encode())} if definition.shape == "document" else {}
    return _Judgement(None, None, exchange.scored[0], dict(sizes), sizes)


_JUDGES: dict[ShapeName, Callable[[TextDefinition, Example, Exchange], _Judgement]] = {
    "choice": _choice,
    "completion": _completion,
    "answer": _answer,
    "translation": _translation,
    "stream": _passage,
    "document": _passage,
}


def score(definition: TextDefinition, item: TextItem, exchange: Exchange) -> Record:
    example = item.example
    judged = _JUDGES[definition.shape](definition, example, exchange)
    statistics, likelihood = judged.statistics | {"weight": 1}, judged.gold
    if likelihood:
        statistics |= {"logprob": likelihood.logprob, "tokens": likelihood.tokens}
    if likelihood and example.targets:
        statistics |= {"gold_logprob": likelihood.logprob, "gold_bytes": len(example.targets[example.gold].encode())}
    output = next(iter(exchange.generated), None)
    instance = Instance(
        id=item.id,
        prompt=exchange.prompt,
        gold=(example.contexts or example.targets or ("",))[example.gold].strip(),
        output=judged.output,
        correct=judged.correct,
        logprob=likelihood.logprob if likelihood else None,
        shots=exchange.shots,
        truncated=exchange.truncated,
        scores=judged.scores,
        answer=judged.answer,
        finish_reason=output.finish_reason if output else None,
        part=example.part,
        thought=output.thought if output else None,
    )
    return Record(instance, statistics, item.cluster, example.part, vote=judged.vote)


def signatures(definition: TextDefinition) -> dict[str, str]:
    names = _BLEUS + definition.lm_eval_metrics if definition.shape == "translation" else ()
    return bleu.signatures(names, definition.language)
