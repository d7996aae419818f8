"""The fields of a task file and of a suite file, checked before any data is read."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from evalq.errors import InputError, suggest
from evalq.tasks.builtin.preparation import STEPS
from evalq.tasks.conditions import MAX_SAMPLES, MAX_SYSTEM, MAX_TEMPERATURE, MAX_TOKENS
from evalq.tasks.data.yaml_file import read_yaml
from evalq.tasks.files.inheritance import VARIANTS, Fields, members

Shape = Literal["choice", "completion", "generation", "translation", "perplexity", "stream"]
_PER_BYTE = "gold_bits_per_byte"
SHAPE_METRICS: dict[Shape, tuple[str, ...]] = {
    "choice": ("accuracy", "acc", "acc_norm", "acc_uncond", "gold_probability", "macro_f1", "f1a", _PER_BYTE),
    "completion": ("accuracy", "perplexity", "accuracy_last_token", "acc", "exact_match", _PER_BYTE),
    "generation": ("accuracy", "accuracy_normalized", "exact_match", "flexible_match", _PER_BYTE),
    "translation": ("bleu", "sacrebleu", "sacrebleu_intl", "chrf", "ter", _PER_BYTE),
    "perplexity": ("bits_per_byte", "perplexity"),
    "stream": ("perplexity",),
}
_PROMPTED = {"prompt", "header", "separator", "gap", "shown", "k", "demonstrations", "scorer", "few_shot", "system"}
_SAMPLING = ("temperature", "top_p", "samples")
_GENERATED = _PROMPTED | {"answer", "stops", "max_tokens", "instance_max_tokens", "thinking", *_SAMPLING}
_SHAPE_FIELDS: dict[Shape, set[str]] = {
    "choice": _PROMPTED | {"choices", "prompts", "continuation", "answer", "answer_index", "unconditional", "pairs"},
    "completion": _PROMPTED | {"answer", "words"},
    "generation": _GENERATED | {"match", "flexible_match", "normalize", "language"},
    "translation": _GENERATED | {"language"},
    "perplexity": {"text", "words", "bytes"},
    "stream": {"text", "words"},
}
_METRIC_FIELDS = {"flexible_match": "flexible_match", "acc_uncond": "unconditional", "f1a": "pairs"}
_OF_THE_WHOLE_TASK = {"name", "about", "topic", "note", "k", "shard_size", "extends", *VARIANTS}


def is_template(source: str) -> bool:
    return bool(re.search(r"\{[{%#]", source))


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _numbers(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


def _steps(names: list[str]) -> list[str]:
    for name in set(names) - set(STEPS):
        raise ValueError(f'there is no step "{name}". Choose from {", ".join(STEPS)}.')
    return names


_Text = Annotated[str, Field(min_length=1)]
_Texts = Annotated[list[_Text], BeforeValidator(_listed), Field(min_length=1)]
_Rule = Literal["squad", "triviaqa", "lm-eval", "lm-eval-nq"]
_Count = Annotated[int, Field(ge=1)]
_Ks = Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_numbers), Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"it should hold the fields {', '.join(cls.model_fields)}, each as `name: value`")
        for name in given:
            if name not in cls.model_fields:
                advice = suggest(name, cls.model_fields, f"The fields are {', '.join(cls.model_fields)}.")
                raise ValueError(f'there is no field "{name}". {advice}')
        return {name: value for name, value in given.items() if value is not None}


class Mirror(_Section):
    """A second source of a split's rows."""

    url: Annotated[str, Field(pattern="^https?://")]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    lines: _Text | None = None


class Split(_Section):
    file: _Text
    rows: _Count | None = None
    hub: _Text | None = None
    mirror: Mirror | None = None
    format: Literal["bbh"] | None = None
    prepare: Annotated[_Texts, AfterValidator(_steps)] | None = None


_Split = Annotated[Split, BeforeValidator(lambda value: {"file": value} if isinstance(value, str) else value)]


class Data(_Section):
    test: _Split
    demonstrations: _Split | None = None
    hub: _Text | None = None
    url: Annotated[str, Field(pattern="^https?://"), AfterValidator(lambda url: url.rstrip("/"))] | None = None
    form: _Text | None = None
    local: _Text | None = None


class Demonstrations(_Section):
    draw: Literal["random", "first"] = "random"
    same_part: bool = False
    spare_draw: bool = False
    self_draw: bool = False


class MatchRule(_Section):
    pattern: _Text | None = None
    take: Literal["first", "last"] = "first"
    ignore: _Texts | None = None
    ignore_case: bool = False
    ignore_punctuation: bool = False


class TaskSpec(_Section):
    name: Annotated[str, Field(pattern=r"^[^\n]{1,100}$")] | None = None
    about: str = "your own task"
    topic: str = "other"
    note: _Text | None = None
    extends: _Text | None = None
    few_shot: Fields | None = None
    chat: Fields | None = None
    harness: Fields | None = None
    shard_size: _Count | None = None

    shape: Shape
    data: Annotated[Data, BeforeValidator(lambda value: {"test": value} if isinstance(value, str) else value)]
    encoding: _Text | None = None
    metrics: _Texts | None = None
    scorer: _Text | None = None
    part: _Text | None = None
    group: _Text | None = None
    contamination: _Text | None = None

    variables: dict[str, str] = {}
    text: _Text | None = None
    words: _Text | None = None
    bytes: _Text | None = None
    header: str = ""
    prompt: _Text | None = None
    prompts: _Texts | None = None
    continuation: _Text | None = None
    choices: _Texts | None = None
    answer: _Texts | None = None
    answer_index: _Texts | None = None
    unconditional: _Text | None = None
    pairs: bool = False
    shown: _Text | None = None
    gap: str = " "
    separator: str = "\n\n"

    k: _Ks = [0]
    demonstrations: Demonstrations = Demonstrations()
    stops: Annotated[list[_Text], BeforeValidator(_listed)] = ["\n"]
    max_tokens: Annotated[int, Field(ge=1, le=MAX_TOKENS)] = 256
    instance_max_tokens: _Text | None = None
    system: Annotated[str, Field(max_length=MAX_SYSTEM)] | None = None
    thinking: bool = False
    temperature: Annotated[float, Field(ge=0, le=MAX_TEMPERATURE)] = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    samples: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = 1
    normalize: dict[Literal["accuracy_normalized", "exact_match"], _Rule | None] = {}
    match: MatchRule | None = None
    flexible_match: MatchRule | None = None
    language: Annotated[str, Field(pattern="^[a-z]{2,3}$")] = "en"

    @property
    def prompted(self) -> bool:
        return self.shape not in ("perplexity", "stream")

    @model_validator(mode="after")
    def _fits_its_shape(self) -> Self:
        given, shape = self.model_fields_set, self.shape
        if stray := sorted(given & set().union(*_SHAPE_FIELDS.values()) - _SHAPE_FIELDS[shape]):
            raise ValueError(f'the field "{stray[0]}" has no meaning for the shape {shape}. Remove it.')
        if missing := [name for name in self._needed() if name not in given]:
            raise ValueError(f'the shape {shape} needs the field "{missing[0]}". Add it.')
        if self.prompts and (other := sorted(given & {"prompt", "choices", "answer", "unconditional", "pairs"})):
            raise ValueError(f'"prompts" does not go with "{other[0]}". Remove one.')
        if {"answer", "answer_index"} <= given:
            raise ValueError('"answer" and "answer_index" say the same. Keep one.')
        if self.demonstrations.same_part and not self.part:
            raise ValueError('"demonstrations.same_part" needs the field "part". Add it.')
        if not self.prompted and self.data.demonstrations:
            raise ValueError(f'the shape {shape} takes no "data.demonstrations". Remove them.')
        for variant in VARIANTS:
            if fixed := sorted(_OF_THE_WHOLE_TASK & set(getattr(self, variant) or ())):
                raise ValueError(f'"{variant}" cannot change "{fixed[0]}". Move it to the top.')
        return self

    @model_validator(mode="after")
    def _metrics_can_be_computed(self) -> Self:
        known = SHAPE_METRICS[self.shape]
        for metric in self.metrics or ():
            if metric not in known and not self.scorer:
                advice = suggest(metric, known, f"Choose from {', '.join(known)}.")
                raise ValueError(f'"metrics" has "{metric}", which the shape {self.shape} does not give. {advice}')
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
        if self.shape == "generation" and self.scorer and (self.shown or self.k == [0]):
            return ("prompt",)
        if self.shape != "choice":
            return ("prompt", "answer") if self.prompted else ()
        if self.prompts or self.continuation:
            return "prompts", "continuation", "answer_index"
        return "prompt", "choices", "answer_index" if self.answer_index else "answer"


class SuiteEntry(_Section):
    task: _Text
    k: _Ks | None = None
    limit: _Count | None = None


_Checked = TypeVar("_Checked", bound=_Section)


def checked(section: type[_Checked], given: object, where: str) -> _Checked:
    try:
        return section.model_validate(given)
    except ValidationError as errors:
        error = errors.errors()[0]
        field = ".".join(str(step) for step in error["loc"] if isinstance(step, str) and step != "[key]")
        if error["type"] == "missing":
            raise InputError(f'{where} needs the field "{field}". docs/guides/own-tasks.md describes it.') from None
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        cause = "it is empty. Fill it in, or remove it." if error["type"].endswith("too_short") else cause
        cause = "it should hold `name: value` pairs." if error["type"] == "dict_type" else cause
        place = f'{where}, field "{field}"' if field else where
        raise InputError(f"{place}: {cause}{'' if cause.endswith(('.', '?')) else '.'}") from None


def read_tasks(path: Path, built_in: Mapping[str, Fields]) -> dict[str, Fields]:
    """The fields of each task in a user's file, by name."""
    given = read_yaml(path)
    if isinstance(given, list):
        raise InputError(f"{path} is a list, as a suite is. Use --suite {path}.")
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


def read_suite(path: Path) -> list[SuiteEntry]:
    given = read_yaml(path)
    if isinstance(given, dict) and isinstance(given.get("tasks"), dict):
        given = [f"{path.name}:{name}" for name in given["tasks"]]
    if isinstance(given, dict) and {"shape", "extends"} & set(given):
        raise InputError(f"{path} is a task. Use --task {path}.")
    if not (given and isinstance(given, list)):
        raise InputError(f"{path} is not a list of tasks. Write one a line, as `- lambada` or `- my.yaml`.")
    return [
        checked(SuiteEntry, {"task": entry} if isinstance(entry, str) else entry, f"Entry {number} of {path}")
        for number, entry in enumerate(given, 1)
    ]
