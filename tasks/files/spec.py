"""The fields of a task file, checked before any data is read."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, FiniteFloat, model_validator

from evalq.errors import InputError, suggest
from evalq.tasks.builtin.preparation import FORMATS, STEPS
from evalq.tasks.conditions import MAX_SAMPLES, MAX_SYSTEM, MAX_TEMPERATURE, MAX_TOKENS
from evalq.tasks.data.yaml_file import read_yaml
from evalq.tasks.files.inheritance import VARIANTS, Fields, members
from evalq.tasks.files.sections import Count, Ks, Section, Text, Texts, listed
from evalq.tasks.judging import spec as judging
from evalq.tasks.scorers.answers import Kind
from evalq.tasks.suites import is_suite
from evalq.tasks.text.definition import UNPROMPTED, Shape

_PER_BYTE = "gold_bits_per_byte"
SHAPE_METRICS: dict[Shape, tuple[str, ...]] = {
    Shape.CHOICE: ("accuracy", "acc", "acc_norm", "acc_uncond", "gold_probability", "macro_f1", "f1a", _PER_BYTE),
    Shape.COMPLETION: ("accuracy", "perplexity", "accuracy_last_token", "acc", "exact_match", _PER_BYTE),
    Shape.GENERATION: ("accuracy", "accuracy_normalized", "exact_match", "flexible_match", _PER_BYTE),
    Shape.TRANSLATION: ("bleu", "sacrebleu", "sacrebleu_intl", "chrf", "ter", _PER_BYTE),
    Shape.PERPLEXITY: ("bits_per_byte", "perplexity"),
    Shape.STREAM: ("perplexity",),
}
_PROMPTED = {"prompt", "header", "separator", "gap", "shown", "k", "demonstrations", "scorer", "few_shot", "system"}
_PROMPTED |= {"env"}
_SAMPLING = ("temperature", "top_p", "samples")
_GENERATED = _PROMPTED | {"answer", "stops", "max_tokens", "instance_max_tokens", "thinking", *_SAMPLING}
_OF_CHATS = {"messages", "tools", "calls", "judge"}
_SHAPE_FIELDS: dict[Shape, set[str]] = {
    Shape.CHOICE: _PROMPTED
    | {"choices", "prompts", "continuation", "answer", "answer_index", "unconditional", "pairs"},
    Shape.COMPLETION: _PROMPTED | {"answer", "words"},
    Shape.GENERATION: _GENERATED | _OF_CHATS | {"match", "flexible_match", "extract", "normalize", "language"},
    Shape.TRANSLATION: _GENERATED | {"language"},
    Shape.PERPLEXITY: {"text", "words", "bytes"},
    Shape.STREAM: {"text", "words"},
}
_METRIC_FIELDS = {"flexible_match": "flexible_match", "acc_uncond": "unconditional", "f1a": "pairs"}
_CLASHES = {
    "messages": {"prompt", "header", "shown", "demonstrations"},
    "judge": {"match", "flexible_match", "extract", "calls", "normalize"},
    "calls": {"match", "flexible_match", "extract", "answer"},
    "extract": {"match"},
}
_OF_THE_WHOLE_TASK = {"name", "about", "topic", "note", "k", "shard_size", "extends", *VARIANTS}
_OF_THE_WHOLE_TASK |= {"higher_is_better", "private"}


def is_template(source: str) -> bool:
    return bool(re.search(r"\{[{%#]", source))


def _shape(word: object) -> Shape:
    shapes = {shape.word: shape for shape in Shape}
    if not isinstance(word, str) or word not in shapes:
        advice = suggest(str(word), shapes, f"Choose from {', '.join(shapes)}.")
        raise ValueError(f'there is no shape "{word}". {advice}')
    return shapes[word]


def _steps(names: list[str]) -> list[str]:
    for name in set(names) - set(STEPS):
        raise ValueError(f'there is no step "{name}". Choose from {", ".join(STEPS)}.')
    return names


def _format(name: str) -> str:
    if name not in FORMATS:
        raise ValueError(f'there is no format "{name}". Choose from {", ".join(FORMATS)}.')
    return name


_Rule = Literal["squad", "triviaqa", "lm-eval", "lm-eval-nq"]


class Mirror(Section):
    """A second source of a split's rows."""

    url: Annotated[str, Field(pattern="^https?://")]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    lines: Text | None = None


class Split(Section):
    file: Text
    rows: Count | None = None
    hub: Text | None = None
    mirror: Mirror | None = None
    format: Annotated[str, AfterValidator(_format)] | None = None
    prepare: Annotated[Texts, AfterValidator(_steps)] | None = None


_Split = Annotated[Split, BeforeValidator(lambda value: {"file": value} if isinstance(value, str) else value)]


class Data(Section):
    test: _Split
    demonstrations: _Split | None = None
    hub: Text | None = None
    url: Annotated[str, Field(pattern="^https?://"), AfterValidator(lambda url: url.rstrip("/"))] | None = None
    form: Text | None = None
    local: Text | None = None


class Demonstrations(Section):
    draw: Literal["random", "first"] = "random"
    same_part: bool = False
    spare_draw: bool = False
    self_draw: bool = False


class MatchRule(Section):
    pattern: Text | None = None
    take: Literal["first", "last"] = "first"
    ignore: Texts | None = None
    ignore_case: bool = False
    ignore_punctuation: bool = False


class RubricItem(Section):
    criterion: Text
    weight: Annotated[FiniteFloat, Field(validation_alias=AliasChoices("weight", "points"))] = 1


class Judge(Section):
    criteria: Text | None = None
    reference: Text | None = None
    rubric: Annotated[list[Text | RubricItem], BeforeValidator(listed), Field(min_length=1)] | None = None
    baseline: Text | None = None
    abstain: bool = False
    max_tokens: Annotated[int, Field(ge=1, le=MAX_TOKENS)] = 1024

    @property
    def form(self) -> judging.Form:
        return "pair" if self.baseline else "rubric" if self.rubric else "criteria"

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        others = {"pair": ("rubric", "reference", "abstain"), "rubric": ("criteria", "abstain"), "criteria": ()}
        for name in (name for name in others[self.form] if getattr(self, name)):
            raise ValueError(f'"{name}" does not go with "{"baseline" if self.baseline else "rubric"}". Remove one.')
        return self


class TaskSpec(Section):
    name: Annotated[str, Field(pattern=r"^[^\n]{1,100}$")] | None = None
    about: str = "your own task"
    topic: str = "other"
    note: Text | None = None
    extends: Text | None = None
    few_shot: Fields | None = None
    chat: Fields | None = None
    harness: Fields | None = None
    shard_size: Count | None = None

    shape: Annotated[Shape, BeforeValidator(_shape)]
    data: Annotated[Data, BeforeValidator(lambda value: {"test": value} if isinstance(value, str) else value)]
    encoding: Text | None = None
    metrics: Texts | None = None
    scorer: Text | None = None
    env: Annotated[list[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]], BeforeValidator(listed)] = Field([])
    higher_is_better: dict[str, bool] = Field({})
    private: bool = False
    where: Text | None = None
    part: Text | None = None
    group: Text | None = None
    contamination: Text | None = None

    variables: dict[str, str] = Field({})
    text: Text | None = None
    words: Text | None = None
    bytes: Text | None = None
    header: str = ""
    prompt: str | None = None
    messages: Text | None = None
    tools: Text | None = None
    calls: Text | None = None
    judge: Judge | None = None
    extract: Kind | None = None
    prompts: Texts | None = None
    continuation: Text | None = None
    choices: Texts | None = None
    answer: Texts | None = None
    answer_index: Texts | None = None
    unconditional: Text | None = None
    pairs: bool = False
    shown: Text | None = None
    gap: str = " "
    separator: str = "\n\n"

    k: Ks = Field([0])
    demonstrations: Demonstrations = Demonstrations()
    stops: Annotated[list[Text], BeforeValidator(listed)] = Field(["\n"])
    max_tokens: Annotated[int, Field(ge=1, le=MAX_TOKENS)] = 256
    instance_max_tokens: Text | None = None
    system: Annotated[str, Field(max_length=MAX_SYSTEM)] | None = None
    thinking: bool = False
    temperature: Annotated[float, Field(ge=0, le=MAX_TEMPERATURE)] = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = 1
    normalize: dict[Literal["accuracy_normalized", "exact_match"], _Rule | None] = Field({})
    match: MatchRule | None = None
    flexible_match: MatchRule | None = None
    language: Annotated[str, Field(pattern="^[a-z]{2,3}$")] = "en"

    @property
    def prompted(self) -> bool:
        return self.shape not in UNPROMPTED

    @property
    def takes_last_turn(self) -> bool:
        """Whether a conversation's last turn is the gold answer, as nothing else says what is right."""
        is_told = self.judge and (self.judge.criteria or self.judge.reference or self.judge.form != "criteria")
        return bool(self.messages) and not (self.answer or self.calls or self.scorer or is_told)

    @property
    def known_metrics(self) -> tuple[str, ...]:
        if self.judge:
            return judging.METRICS[self.judge.form][: 1 + (self.judge.abstain or self.judge.form == "pair")]
        return SHAPE_METRICS[self.shape]

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_a_chat(cls, given: Any) -> Any:
        """A reply in a conversation, or one for a judge, does not end with its first line."""
        if not isinstance(given, dict) or not any(given.get(name) is not None for name in _OF_CHATS):
            return given
        judge: Fields = {"judge": {}} if given.get("judge") in (True, "true") else {}
        defaults = {"shape": "generation", "stops": [], "max_tokens": 2048}
        return given | {name: value for name, value in defaults.items() if given.get(name) is None} | judge

    @model_validator(mode="after")
    def _fits_its_shape(self) -> Self:
        given, shape = self.model_fields_set, self.shape
        if stray := sorted(given & set().union(*_SHAPE_FIELDS.values()) - _SHAPE_FIELDS[shape]):
            raise ValueError(f'the field "{stray[0]}" has no meaning for the shape {shape.word}. Remove it.')
        if missing := [name for name in self._needed() if name not in given]:
            raise ValueError(f'the shape {shape.word} needs the field "{missing[0]}". Add it.')
        if self.prompts and (other := sorted(given & {"prompt", "choices", "answer", "unconditional", "pairs"})):
            raise ValueError(f'"prompts" does not go with "{other[0]}". Remove one.')
        for one, clashing in _CLASHES.items():
            if one in given and (other := sorted(given & clashing)):
                raise ValueError(f'"{one}" does not go with "{other[0]}". Remove one.')
        if self.prompt == "" and not self.choices:
            raise ValueError('"prompt" is empty, which only that of a choice may be. Fill it in.')
        if self.calls and not (self.tools or self.messages):
            raise ValueError('"calls" needs the field "tools". Add it.')
        if {"answer", "answer_index"} <= given:
            raise ValueError('"answer" and "answer_index" say the same. Keep one.')
        if self.demonstrations.same_part and not self.part:
            raise ValueError('"demonstrations.same_part" needs the field "part". Add it.')
        if not self.prompted and self.data.demonstrations:
            raise ValueError(f'the shape {shape.word} takes no "data.demonstrations". Remove them.')
        for variant in VARIANTS:
            if fixed := sorted(_OF_THE_WHOLE_TASK & set(getattr(self, variant) or ())):
                raise ValueError(f'"{variant}" cannot change "{fixed[0]}". Move it to the top.')
        return self

    @model_validator(mode="after")
    def _metrics_can_be_computed(self) -> Self:
        known = self.known_metrics
        for metric in self.higher_is_better.keys() - {*known, *(self.metrics or ())}:
            if self.metrics or not self.scorer:
                advice = suggest(metric, self.metrics or known, "Remove it.")
                raise ValueError(f'"higher_is_better" has "{metric}", which is none of its metrics. {advice}')
        for metric in self.metrics or ():
            if metric not in known and not self.scorer:
                advice = suggest(metric, known, f"Choose from {', '.join(known)}.")
                shape = self.shape.word
                raise ValueError(f'"metrics" has "{metric}", which the shape {shape} does not give. {advice}')
            if metric in known and (field := _METRIC_FIELDS.get(metric)) and not getattr(self, field):
                raise ValueError(f'the metric {metric} needs the field "{field}". Add it.')
            if metric == "accuracy_normalized" and not self.normalize.get("accuracy_normalized", True):
                raise ValueError('the metric accuracy_normalized needs a rule in the field "normalize". Name one.')
            if metric == "macro_f1" and (not self.choices or any(map(is_template, self.choices))):
                raise ValueError(
                    'the metric macro_f1 needs the same "choices" in every row. Write them as plain words.'
                )
        return self

    def _needed(self) -> tuple[str, ...]:
        if self.messages:
            return ()
        told = self.scorer or self.calls or (self.judge and self.judge.model_fields_set - {"max_tokens", "abstain"})
        if self.shape is Shape.GENERATION and told and (self.shown or self.k == [0]):
            return ("prompt",)
        if self.shape is not Shape.CHOICE:
            return ("prompt", "answer") if self.prompted else ()
        if self.prompts or self.continuation:
            return "prompts", "continuation", "answer_index"
        return "prompt", "choices", "answer_index" if self.answer_index else "answer"


def read_tasks(path: Path, built_in: Mapping[str, Fields]) -> dict[str, Fields]:
    """The fields of each task in a user's file, by name."""
    given = read_yaml(path)
    if is_suite(given) and "shape" not in given:
        raise InputError(f"{path} is a list of tasks, as a suite is. Use --suite {path}.")
    if not isinstance(given, dict):
        raise InputError(
            f"{path} should hold the fields of a task, each as `name: value`. See docs/guides/own-tasks.md."
        )
    if {"doc_to_text", "dataset_path", "output_type"} & set(given):
        raise InputError(f"{path} is a task of lm-eval. docs/guides/own-tasks.md says what each of its fields becomes.")
    family = given.get("tasks") or {}
    if not (isinstance(family, dict) and all(isinstance(fields or {}, dict) for fields in family.values())):
        raise InputError(f'{path}, field "tasks": it should hold each task\'s name, with its own fields under it.')
    tasks = members(given, path.stem)
    for base in (str(fields["extends"]) for fields in tasks.values() if fields.get("extends")):
        if base not in built_in:
            advice = suggest(base, built_in, "`evalq tasks` lists them.")
            raise InputError(f'{path}, field "extends": there is no built-in text benchmark "{base}". {advice}')
    return tasks
