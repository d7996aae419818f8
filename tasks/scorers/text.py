"""Scores a text shard: each instance by the rule of its shape, and then by the task's own scorer."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from evalq.errors import ScorerError
from evalq.tasks.judging import grading
from evalq.tasks.judging.grading import Judgments, Question
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.prompting.outputs import keeps_thought, split_thought
from evalq.tasks.records import Cause, Exchange, Instance, Outcome, Record, Statistics
from evalq.tasks.requests import Generated, Scored
from evalq.tasks.scorers import answers, bleu, calls
from evalq.tasks.scorers.choice import pick
from evalq.tasks.scorers.matching import Match, normalized, same_answer
from evalq.tasks.scorers.recording import (
    aligned,
    count_outputs,
    each_sample,
    first_record,
    instance_record,
    with_lengths,
)
from evalq.tasks.scorers.score import Output, Score
from evalq.tasks.text.definition import GENERATING, UNPROMPTED, Example, Shape, TextDefinition, TextItem, TextShard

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
    if example.calls is not None:
        return _tool_calls(example, exchange.generated[0])
    found = answers.read(definition.extract, text, accepted) if definition.extract else None
    if definition.extract:
        answer, correct = found.text if found else None, bool(found and found.correct)
    else:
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
    vote = (found.value if found and answer else None) if definition.extract else _vote(definition, text)
    cause: Cause | None = None if vote else "no_answer"
    return Score(values, answer, correct=correct, cause=cause, vote=vote, sums={"accuracy": float(correct)})


def _tool_calls(example: Example, output: Generated) -> Score:
    made, tools = [call.as_json() for call in output.tool_calls], [json.loads(tool) for tool in example.tools]
    why = calls.why_wrong(made, calls.read_accepted(json.loads(example.calls or "[]")), tools)
    if output.malformed_calls or output.unfinished_thought:
        why = "a call could not be parsed" if output.malformed_calls else "it ended inside its thought"
    vote = json.dumps(sorted(json.dumps(call, sort_keys=True) for call in made))
    return Score({}, explanation=why, correct=why is None, vote=vote, sums={"accuracy": float(why is None)})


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


def _record(
    definition: TextDefinition, item: TextItem, exchange: Exchange, judgments: Judgments, asked: bool
) -> Record:
    """The record of an exchange that has one output at most."""
    example, output = item.example, next(iter(exchange.generated), None)
    if definition.judge and example.brief and output:
        score = grading.score(definition.judge, example.brief, output, judgments)
    else:
        score = _BY_SHAPE[definition.shape](definition, example, exchange)
    gold = next(iter(exchange.scored[0 if output else example.gold :]), None) if asked else None
    sums = dict(score.sums) | ({"words": 0} if "words" in score.sums and not asked else {})
    if gold:
        sums |= {"logprob": gold.logprob, "tokens": gold.tokens}
    if gold and example.targets:
        sums |= {"gold_logprob": gold.logprob, "gold_bytes": len(example.targets[example.gold].encode())}
    picked = score.answer if isinstance(score.answer, str) else None
    instance = Instance(
        id=item.id,
        prompt=exchange.prompt,
        gold=(example.contexts or example.targets or (_gold_in_words(example),))[example.gold].strip(),
        output=output.text.strip() if output else picked if asked else "",
        correct=None,
        logprob=gold.logprob if gold else None,
        shots=exchange.shots,
        truncated=exchange.truncated,
        finish_reason=output.finish_reason if output else None,
        part=example.part,
        thought=output.thought if output else None,
        explanation=score.explanation or (output.blocked_because if output else None),
        tool_calls=_calls_made(output) or None,
        messages=json.loads(example.messages) if example.messages else None,
    )
    score = replace(score, sums=sums, answer=score.answer if output else None)
    return first_record(instance, score, item.cluster, example.part)


def _gold_in_words(example: Example) -> str:
    brief = example.brief
    if brief is None:
        return example.calls or ""
    return brief.reference or brief.criteria or "\n".join(item for item, _ in brief.rubric) or brief.baseline


def _calls_made(output: Generated | None) -> list[dict[str, object]]:
    malformed = [{"name": "(not parsed)", "arguments": text} for text in output.malformed_calls] if output else []
    return [*(call.as_json() for call in (output.tool_calls if output else ())), *malformed]


def _as_scored(
    definition: TextDefinition, example: Example, exchange: Exchange, samples: int
) -> tuple[Exchange, Cause | None]:
    """The exchange to score, and why empty responses stand in for the model's, if they do.

    A response that was stored under earlier rules may be to a prompt that was cut, or still hold its thought.
    """
    writes = definition.shape in GENERATING
    was_cut = any(each.truncated for each in (exchange.generated if writes else exchange.scored))
    cause: Cause | None = "blocked" if exchange.generated and not writes else None
    if exchange.too_long or (was_cut and definition.overflow == "drop" and definition.shape not in UNPROMPTED):
        cause = "too_long"
    if cause and writes:
        return replace(exchange, generated=(Generated("", None),) * samples, scored=()), cause
    if cause:
        count = max(len(example.targets), 1) * (2 if definition.unconditional else 1)
        return replace(exchange, generated=(), scored=(Scored(0, 1, False, False, ""),) * count), cause
    if keeps_thought(vars(definition)):
        return exchange, None
    return replace(exchange, generated=tuple(map(_without_thought, exchange.generated))), None


def _without_thought(output: Generated) -> Generated:
    thought, answer = split_thought(output.text) if output.thought is None else (None, output.text)
    return replace(output, text=answer or "", thought=thought, unfinished_thought=answer is None) if thought else output


def judge_questions(definition: TextDefinition, shard: TextShard, exchanges: Sequence[Exchange]) -> Iterator[Question]:
    for item, exchange in zip(shard.items, exchanges, strict=True):
        if definition.judge and item.example.brief:
            for output in _as_scored(definition, item.example, exchange, 1)[0].generated:
                yield from grading.questions(definition.judge, item.example.brief, output)


def score(
    definition: TextDefinition,
    shard: TextShard,
    exchanges: Sequence[Exchange],
    decoding: Decoding,
    on_instance: Callable[[str], None],
    judgments: Judgments,
) -> Outcome:
    records = []
    for item, stored in zip(shard.items, exchanges, strict=True):
        samples, own = [], None
        exchange, unanswered = _as_scored(definition, item.example, stored, decoding.samples)
        for sample in each_sample(exchange):
            on_instance(item.id)
            samples.append(_record(definition, item, sample, judgments, asked=not unanswered))
        if definition.scorer:
            picked = samples[0].instance.output or (
                _BY_SHAPE[definition.shape](definition, item.example, exchange).answer if unanswered else ""
            )
            outputs = [
                Output.of(output) for output in exchange.generated or [picked if isinstance(picked, str) else ""]
            ]
            for output, record in zip(outputs, samples, strict=True):
                output.answer = record.instance.answer if definition.extract else None
            own = definition.scorer.score(item.example.row or {}, outputs, partial(on_instance, item.id))
        records.append(instance_record(exchange, samples, definition.metric, decoding, own, unanswered=unanswered))
        if differing := set(records[0].custom) ^ set(records[-1].custom):
            raise ScorerError(f"it gives {min(differing)} for some instances only")
    names = _BLEUS + definition.lm_eval_metrics if definition.shape == "translation" else ()
    signatures = bleu.signatures(names, definition.language)
    records = with_lengths(records, exchanges) if definition.shape in GENERATING else records
    return Outcome(aligned(records), signatures=signatures, counts=count_outputs(exchanges, decoding))
