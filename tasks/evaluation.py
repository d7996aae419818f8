"""The two steps that evaluate a frozen shard: `ask` a model, then `score` what it gave.

Both take the definition and the shard as they are stored, so the second can run later and elsewhere.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import MappingProxyType
from typing import Any, Protocol, cast

from pydantic import TypeAdapter

from evalq.tasks.judging.grading import Judgments, Question
from evalq.tasks.prompting.chat import ChatFormat
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Exchange, Outcome
from evalq.tasks.requests import Model
from evalq.tasks.scorers import table as table_scorer
from evalq.tasks.scorers import text as text_scorer
from evalq.tasks.tables import ask as table_ask
from evalq.tasks.tables import typed
from evalq.tasks.tables.definition import TERMINATOR, TableDefinition, TableShard
from evalq.tasks.text import ask as text_ask
from evalq.tasks.text.definition import TextDefinition, TextShard
from evalq.tasks.text.prompts import header_of, joined

Json = dict[str, Any]
OnInstance = Callable[[str], None]
_NO_JUDGMENTS: Judgments = MappingProxyType({})


class Evaluator(Protocol):
    """What evaluates the shards of some shapes. The functions below say what each of these does."""

    def question_keys(self, definition: Json, shard: Json) -> Iterator[str]: ...

    def ask(self, definition: Json, shard: Json, positions: Sequence[int], model: Model) -> dict[int, Exchange]: ...

    def score(
        self, definition: Json, shard: Json, exchanges: Sequence[Exchange], on_instance: OnInstance
    ) -> Outcome: ...

    def first_prompt(self, definition: Json, shard: Json) -> tuple[str, str]: ...


def _decoding(definition: Json) -> Decoding:
    return Decoding(**definition.get("decoding", {}))


def _in_format(
    definition: Json, model: Model, ask: Callable[[Decoding, ChatFormat | None], dict[int, Exchange]]
) -> dict[int, Exchange]:
    """Ask with the job's decoding settings, and through the model's chat template if the job uses it."""
    decoding = _decoding(definition)
    chat = decoding.chat_format(model) if definition.get("chat") else None
    forced = bool(chat and chat.opens_thought)
    return {at: replace(exchange, forced_thought=forced) for at, exchange in ask(decoding, chat).items()}


class _Texts:
    _STORED = TypeAdapter(tuple[TextDefinition, TextShard])

    def question_keys(self, definition: Json, shard: Json) -> Iterator[str]:
        return text_ask.question_keys(definition, shard)

    def ask(self, definition: Json, shard: Json, positions: Sequence[int], model: Model) -> dict[int, Exchange]:
        rules, text = self._STORED.validate_python((definition, shard))
        return _in_format(definition, model, partial(text_ask.ask, rules, text, positions, model))

    def score(
        self,
        definition: Json,
        shard: Json,
        exchanges: Sequence[Exchange],
        on_instance: OnInstance,
        judgments: Judgments = _NO_JUDGMENTS,
    ) -> Outcome:
        rules, text = self._STORED.validate_python((definition, shard))
        return text_scorer.score(rules, text, exchanges, _decoding(definition), on_instance, judgments)

    def judge_questions(self, definition: Json, shard: Json, exchanges: Sequence[Exchange]) -> Iterator[Question]:
        return text_scorer.judge_questions(*self._STORED.validate_python((definition, shard)), exchanges)

    def first_prompt(self, definition: Json, shard: Json) -> tuple[str, str]:
        rules, text = self._STORED.validate_python((definition, shard))
        example, shown = text.items[0].example, [text.demonstrations[shot] for shot in text.items[0].shots]
        prompt = joined(rules, header_of(rules, example), shown, example.context)
        prompt = f"system: {example.system}\n\n{prompt}" if example.system else prompt
        prompt = "".join(f"tool: {tool}\n\n" for tool in example.tools) + prompt
        return prompt, example.targets[example.gold] if example.targets else example.calls or ""


class _Tables:
    """A classifier gets a table's typed cells, and a language model its text."""

    _STORED = TypeAdapter(tuple[TableDefinition, TableShard])

    def question_keys(self, definition: Json, shard: Json) -> Iterator[str]:
        return typed.question_keys(shard) if "typed" in definition else table_ask.question_keys(definition, shard)

    def ask(self, definition: Json, shard: Json, positions: Sequence[int], model: Model) -> dict[int, Exchange]:
        if "typed" in definition:
            return typed.ask(shard, positions, cast(typed.Classifier, model))
        options, table = self._STORED.validate_python((definition, shard))
        return _in_format(definition, model, partial(table_ask.ask, options, table, positions, model))

    def score(self, definition: Json, shard: Json, exchanges: Sequence[Exchange], on_instance: OnInstance) -> Outcome:
        options, table = self._STORED.validate_python((definition, shard))
        return table_scorer.score(options, table, exchanges, _decoding(definition))

    def first_prompt(self, definition: Json, shard: Json) -> tuple[str, str]:
        options, table = self._STORED.validate_python((definition, shard))
        terminator, row = options.terminator or TERMINATOR, table.items[0].row
        shots = [table.demonstrations[shot] for shot in table.items[0].shots]
        return "".join(table.question.prompt(shots, row, terminator)), row.label + terminator


_EVALUATORS: dict[str, Callable[[], Evaluator]] = {
    "table": _Tables,
    "harness": lambda: cast(Evaluator, import_module("evalq.tasks.harness.evaluation")),
}
"""By shape. Every other shape is one of text."""


def _evaluator(definition: Json) -> Evaluator:
    return _EVALUATORS.get(definition["shape"], _Texts)()


def question_keys(definition: Json, shard: Json) -> Iterator[str]:
    """For each instance, a hash of what the model is asked. Scorers, limits and names are not in it."""
    return (key[:24] for key in _evaluator(definition).question_keys(definition, shard))


def ask(definition: Json, shard: Json, positions: Sequence[int], model: Model) -> dict[int, Exchange]:
    """Ask about the instances at `positions` of the shard."""
    return _evaluator(definition).ask(definition, shard, positions, model)


def judge_questions(definition: Json, shard: Json, exchanges: Sequence[Exchange]) -> dict[str, Question]:
    """By key, what the judge of a shard must be asked before its responses can be scored."""
    asked = _Texts().judge_questions(definition, shard, exchanges) if "judge" in definition else ()
    return {question.key: question for question in asked}


def score(
    definition: Json,
    shard: Json,
    exchanges: Sequence[Exchange],
    on_instance: OnInstance = lambda name: None,
    judgments: Judgments = _NO_JUDGMENTS,
) -> Outcome:
    """Score a shard's responses.

    `on_instance` is told a text instance's id before each of its outputs is scored, so that a failure can name it.
    """
    if "judge" in definition:
        return _Texts().score(definition, shard, exchanges, on_instance, judgments)
    return _evaluator(definition).score(definition, shard, exchanges, on_instance)


def first_prompt(definition: Json, shard: Json) -> tuple[str, str]:
    """A shard's first prompt, as a model with an endless context and no chat template gets it, and its answer."""
    return _evaluator(definition).first_prompt(definition, shard)
