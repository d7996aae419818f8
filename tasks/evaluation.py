"""The two steps that evaluate a frozen shard: `ask` a model, then `score` what it gave.

Both take the definition and the shard as they are stored, so the second can run later and elsewhere.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from pydantic import TypeAdapter

from evalq.errors import ScorerError
from evalq.tasks.prompting.chat import ChatFormat
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Exchange, Outcome, Record
from evalq.tasks.requests import Model
from evalq.tasks.scorers import table as table_scorer
from evalq.tasks.scorers import text as text_scorer
from evalq.tasks.scorers.samples import score_outputs
from evalq.tasks.tables import ask as table_ask
from evalq.tasks.tables import typed
from evalq.tasks.tables.definition import TERMINATOR, TableDefinition, TableShard
from evalq.tasks.text import ask as text_ask
from evalq.tasks.text.definition import TextDefinition, TextItem, TextShard
from evalq.tasks.text.prompts import header_of, joined

Json = dict[str, Any]

_TABLE = TypeAdapter(tuple[TableDefinition, TableShard])
_TEXT = TypeAdapter(tuple[TextDefinition, TextShard])


def question_keys(definition: Json, shard: Json) -> Iterator[str]:
    """For each instance, a hash of what the model is asked. Scorers, limits and names are not in it."""
    keys = table_ask.question_keys if definition["shape"] == "table" else text_ask.question_keys
    return (key[:24] for key in (typed.question_keys(shard) if "typed" in definition else keys(definition, shard)))


def ask(definition: Json, shard: Json, positions: Sequence[int], model: Model) -> dict[int, Exchange]:
    """Ask about the instances at `positions` of the shard."""
    if "typed" in definition:
        return typed.ask(shard, positions, cast(typed.Classifier, model))
    decoding = Decoding(**definition.get("decoding", {}))
    decoding.check(model)
    chat = ChatFormat(model.chat, decoding.system, decoding.thinking) if definition.get("chat") else None
    if definition["shape"] == "table":
        exchanges = table_ask.ask(*_TABLE.validate_python((definition, shard)), positions, model, decoding, chat)
    else:
        exchanges = text_ask.ask(*_TEXT.validate_python((definition, shard)), positions, model, decoding, chat)
    return {at: replace(each, forced_thought=bool(chat and chat.opens_thought)) for at, each in exchanges.items()}


def score(
    definition: Json, shard: Json, exchanges: Sequence[Exchange], on_instance: Callable[[str], None] = lambda name: None
) -> Outcome:
    """`on_instance` is told a text instance's id before each of its outputs is scored, so a failure can name it."""
    decoding = Decoding(**definition.get("decoding", {}))
    if definition["shape"] == "table":
        options, table = _TABLE.validate_python((definition, shard))
        if reason := next((exchange.left_out for exchange in exchanges if exchange.left_out), None):
            return Outcome([], table.table, left_out=reason)
        pairs = zip(table.items, exchanges, strict=True)
        judge = partial(table_scorer.score, options, table)
        rows = [score_outputs(each, partial(judge, item), decoding, "accuracy") for item, each in pairs]
        return Outcome(rows, table.table, counts=_counts(exchanges, decoding))
    rules, text = _TEXT.validate_python((definition, shard))
    records: list[Record] = []
    for item, exchange in zip(text.items, exchanges, strict=True):
        records.append(_score_text(rules, decoding, item, exchange, on_instance))
        if differing := set(records[0].custom) ^ set(records[-1].custom):
            raise ScorerError(f"it gives {min(differing)} for some instances only")
    return Outcome(records, signatures=text_scorer.signatures(rules), counts=_counts(exchanges, decoding))


def _counts(exchanges: Sequence[Exchange], decoding: Decoding) -> dict[str, int]:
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


def _score_text(
    definition: TextDefinition, decoding: Decoding, item: TextItem, exchange: Exchange, on_output: Callable[[str], None]
) -> Record:
    scorer, row = definition.scorer, item.example.row or {}

    def score_one(single: Exchange) -> Record:
        on_output(item.id)
        record = text_scorer.score(definition, item, single)
        if scorer and scorer.judges_each_output:
            text = single.generated[0].text if single.generated else record.instance.output or ""
            return scorer.judge(record, row, text, definition.metric)
        return record

    record = score_outputs(exchange, score_one, decoding, definition.metric, voting=not scorer or scorer.has_votes)
    if not scorer or scorer.judges_each_output:
        return record
    outputs = [output.text.strip() for output in exchange.generated] or [record.instance.output or ""]
    return scorer.extend(record, row, outputs, definition.metric)


def evaluate(definition: Json, shard: Json, model: Model) -> Outcome:
    """Both steps at once, with nothing stored between them."""
    return score(definition, shard, list(ask(definition, shard, range(len(shard["items"])), model).values()))


def first_prompt(definition: Json, shard: Json) -> tuple[str, str]:
    """A shard's first prompt, as a model with an endless context and no chat template gets it, and its answer."""
    if definition["shape"] == "table":
        options, table = _TABLE.validate_python((definition, shard))
        terminator, row = options.terminator or TERMINATOR, table.items[0].row
        shots = [table.demonstrations[shot] for shot in table.items[0].shots]
        return "".join(table.question.prompt(shots, row, terminator)), row.label + terminator
    rules, text = _TEXT.validate_python((definition, shard))
    example, shown = text.items[0].example, [text.demonstrations[shot] for shot in text.items[0].shots]
    prompt = joined(rules, header_of(rules, example), shown, example.context)
    return prompt, example.targets[example.gold] if example.targets else ""
