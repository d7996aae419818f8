"""How a model is asked to write: system prompt, thinking, length and sampling."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from evalq.errors import InputError
from evalq.tasks.benchmark import Frozen
from evalq.tasks.conditions import Conditions
from evalq.tasks.packing import digest, set_fields
from evalq.tasks.prompting.chat import ChatFormat
from evalq.tasks.requests import Generate, Tokenizing
from evalq.tasks.text.definition import GENERATING, UNPROMPTED

THINKING_TOKENS = 8192
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty")
_OF_OUTPUTS = ("thinking", "reasoning_effort", "max_tokens", *_SAMPLING, "samples")
_GREEDY: dict[str, Any] = {"temperature": 0.0, "top_p": 1.0, "top_k": 0}

Feature = Literal[
    "greedy", "temperature", "top_p", "top_k", "presence_penalty", "thinking", "no_thinking", "reasoning_effort",
    "tools", "prefill", "first_choice",
]  # fmt: skip
"""What a job may ask of a model that not every model can do. "temperature" is any but 0 and 1."""


@dataclass(frozen=True)
class DecodingSupport:
    """What a back end knows at submit about how one model can be asked to write."""

    lacks: Mapping[Feature, str] = field(default_factory=dict)
    """For each feature that it lacks, the cause and the next step, in words that follow the model's name."""
    lacks_in_chat: Mapping[Feature, str] = field(default_factory=dict)
    """Those that it also lacks under a chat template."""
    recommended: Mapping[str, Any] | None = None
    """Its `generation_config.json`. None for a model that has no files."""
    thinks_by_effort: bool = False
    """Its server turns thinking on and off only by `reasoning_effort`."""


@dataclass(frozen=True)
class Decoding:
    """A task's settings, and after `under` those of a job. Those that are set are a frozen definition's "decoding"."""

    system: str | None = None
    thinking: bool = False
    max_tokens: int | None = None
    """In a job it takes the place of the benchmark's limit. In a task it says that the limit is the user's choice."""
    temperature: float = 0.0
    top_p: float = 1.0
    samples: int = 1
    seed: int = 0
    top_k: int = 0
    presence_penalty: float = 0.0
    reasoning_effort: str | None = None

    @property
    def needs_chat(self) -> bool:
        return bool(self.system or self.thinking or self.reasoning_effort)

    def under(self, conditions: Conditions) -> Self:
        """These settings, with each flag that was given in the place of its field."""
        flags = {name: value for name in ("system", *_OF_OUTPUTS) if (value := getattr(conditions, name)) is not None}
        defaults: dict[str, Any] = _GREEDY | {"samples": 1} if conditions.temperature == 0 else {}
        defaults |= {"reasoning_effort": None} if conditions.thinking == (self.reasoning_effort == "none") else {}
        chosen = replace(self, **defaults | flags)
        if not conditions.sampling:  # or else each model brings its temperature, in `for_model`
            chosen.refuse_idle_sampling()
        thinking = chosen.reasoning_effort != "none" if chosen.reasoning_effort else chosen.thinking
        return replace(
            chosen,
            system=chosen.system or None,
            thinking=thinking,
            max_tokens=conditions.max_tokens or (THINKING_TOKENS if thinking and not self.max_tokens else None),
            temperature=float(chosen.temperature),
            top_p=float(chosen.top_p),
            presence_penalty=float(chosen.presence_penalty),
            seed=conditions.seed if chosen.temperature else 0,
        )

    def refuse_idle_sampling(self, cause: str = "") -> None:
        """Raise `InputError` if a setting needs a temperature, and there is none."""
        wishes = {
            f"{self.samples} samples": self.samples > 1,
            f"A top-p of {self.top_p}": self.top_p < 1,
            f"A top-k of {self.top_k}": self.top_k > 0,
        }
        if not self.temperature and (wish := next(filter(wishes.get, wishes), None)):
            raise InputError(
                f"{cause}{wish} would add nothing to greedy decoding. Add a --temperature above 0, such as 0.6."
            )

    def chat_format(self, model: Tokenizing) -> ChatFormat:
        return ChatFormat(model.chat, self.system, self.thinking, self.reasoning_effort)

    def requests(self, greedy: Generate, instance: str) -> list[Generate]:
        """One request for each sample, with a seed that no other instance and no batch can change."""
        if not (self.temperature or self.presence_penalty):
            return [greedy]
        request = replace(greedy, beams=1, **{name: getattr(self, name) for name in _SAMPLING})
        if not self.temperature:
            return [request]
        seeds = (int(digest([self.seed, instance, sample]), 16) % 2**31 for sample in range(self.samples))
        return [replace(request, seed=seed) for seed in seeds]


def _writes(frozen: Frozen) -> bool:
    return frozen.definition["shape"] in (*GENERATING, "table") or "generate" in frozen.definition.get("needs", ())


def _with_settings(frozen: Frozen, decoding: Decoding, *notes: str) -> Frozen:
    definition = {name: value for name, value in frozen.definition.items() if name != "decoding"}
    if settings := set_fields(decoding):
        definition["decoding"] = settings
    return replace(frozen, definition=definition, notes=(*frozen.notes, *notes))


def with_decoding(frozen: Frozen, conditions: Conditions) -> Frozen:
    """A frozen benchmark of any kind with the flags applied. One that writes nothing keeps its key, and gets a note."""
    decoding = Decoding(**frozen.definition.get("decoding", {})).under(conditions)
    prompted = frozen.definition["shape"] not in UNPROMPTED
    if prompted and decoding.needs_chat:
        frozen = replace(frozen, definition=frozen.definition | {"chat": True})
    if _writes(frozen):
        return _with_settings(frozen, decoding)
    names = (*_OF_OUTPUTS, "sampling") if prompted else ("system", *_OF_OUTPUTS, "sampling")
    idle = ", ".join(f"--{name.replace('_', '-')}" for name in names if getattr(conditions, name))
    notes = [f"scored by likelihood, with nothing generated, so without {idle}"] if idle else []
    return _with_settings(frozen, Decoding(decoding.system if prompted else None), *notes)


def _recommended(config: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The sampling settings in a `generation_config.json`, and the names of those that evalq cannot apply."""
    stated = {name: config[name] for name in _SAMPLING if config.get(name) is not None}
    settings: dict[str, Any] = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "presence_penalty": 0.0} | stated
    samples = config.get("do_sample", bool(stated.keys() & _GREEDY))
    settings |= {} if samples and settings["temperature"] else _GREEDY
    settings |= {"top_k": 0} if settings["top_k"] == -1 else {}  # how vLLM spells no limit
    Conditions(**settings)  # it checks their ranges
    neutral = {"repetition_penalty": 1, "frequency_penalty": 0, "min_p": 0, "typical_p": 1, "num_beams": 1}
    return settings, [name for name, value in neutral.items() if config.get(name) not in (None, value)]


def _own_sampling(frozen: Frozen, conditions: Conditions, config: Mapping[str, Any] | None, name: str) -> Frozen:
    if config is None:
        raise InputError(
            f"--sampling model reads generation_config.json, and {name} has no files. Name its checkpoint with "
            "--tokenizer, or give --temperature and --top-p."
        )
    try:
        settings, unapplied = _recommended(config)
    except InputError as error:
        raise InputError(f"The generation_config.json of {name} cannot be used: {error}") from None
    settings |= _GREEDY if conditions.temperature == 0 else {}
    settings |= {key: value for key in _SAMPLING if (value := getattr(conditions, key)) is not None}
    settings = {key: value if key == "top_k" else float(value) for key, value in settings.items()}
    decoding = Decoding(**frozen.definition.get("decoding", {}) | settings)
    samples = decoding.samples if decoding.temperature or conditions.samples else 1
    decoding = replace(decoding, samples=samples, seed=conditions.seed if decoding.temperature else 0)
    decoding.refuse_idle_sampling(f"The generation_config.json of {name} recommends no sampling. ")
    used = [f"{key.replace('_', '-')} {value:g}" for key, value in set_fields(decoding).items() if key in _SAMPLING]
    note = f"decoded as its generation_config.json recommends: {', '.join(used) or 'greedily'}"
    return _with_settings(frozen, decoding, note + (f"; without its {', '.join(unapplied)}" if unapplied else ""))


def for_model(frozen: Frozen, conditions: Conditions, support: DecodingSupport, name: str) -> Frozen:
    """What `with_decoding` gave, with the settings that depend on the model called `name`."""
    if not _writes(frozen):
        return frozen
    if conditions.sampling:
        frozen = _own_sampling(frozen, conditions, support.recommended, name)
    decoding = Decoding(**frozen.definition.get("decoding", {}))
    is_told = decoding.thinking or conditions.thinking is False
    if support.thinks_by_effort and frozen.definition.get("chat") and is_told and not decoding.reasoning_effort:
        return _with_settings(frozen, replace(decoding, reasoning_effort="medium" if decoding.thinking else "none"))
    return frozen


def unsupported(frozen: Frozen, conditions: Conditions, support: DecodingSupport) -> str | None:
    """Why a model cannot be asked what `for_model` gave, in words that follow the model's name."""
    definition, writes = frozen.definition, _writes(frozen)
    decoding, chat = Decoding(**definition.get("decoding", {})), bool(definition.get("chat"))
    wanted: dict[Feature, object] = {
        "first_choice": definition["shape"] == "completion" and definition["metric"] != "gold_bits_per_byte",
        "tools": definition.get("tools"),
        "prefill": definition.get("prefill"),
        "greedy": writes and not decoding.temperature,
        "temperature": decoding.temperature not in (0, 1),
        "top_p": decoding.top_p < 1,
        "top_k": decoding.top_k,
        "presence_penalty": decoding.presence_penalty,
        "thinking": decoding.thinking,
        "no_thinking": writes and (conditions.thinking is False or decoding.reasoning_effort == "none"),
        "reasoning_effort": decoding.reasoning_effort not in (None, "none"),
    }
    lacks = {**support.lacks, **support.lacks_in_chat} if chat else support.lacks
    return next((lacks[feature] for feature, is_wanted in wanted.items() if is_wanted and feature in lacks), None)
