"""The options that decide what a model is asked and how it writes, besides k and the model itself."""

from collections.abc import Callable
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

from evalq.errors import InputError
from evalq.tasks.packing import digest
from evalq.tasks.protocols import DEFAULT_SEED, Protocol, protocol_named

MAX_TOKENS = 131_072
MAX_SAMPLES = 1024
MAX_TEMPERATURE = 100
MAX_SYSTEM = 100_000
MAX_TOP_K = 1_000_000
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_RANGES: dict[str, tuple[Any, Callable[[Any], bool], str]] = {
    "max_tokens": (int, lambda value: 1 <= value <= MAX_TOKENS, f"a whole number from 1 to {MAX_TOKENS:,}"),
    "samples": (int, lambda value: 1 <= value <= MAX_SAMPLES, f"a whole number from 1 to {MAX_SAMPLES:,}"),
    "temperature": (int | float, lambda value: 0 <= value <= MAX_TEMPERATURE, f"a number from 0 to {MAX_TEMPERATURE}"),
    "top_p": (int | float, lambda value: 0 < value <= 1, "a number above 0 and at most 1"),
    "top_k": (int, lambda value: 0 <= value <= MAX_TOP_K, f"a whole number from 0, for no limit, to {MAX_TOP_K:,}"),
    "presence_penalty": (int | float, lambda value: -2 <= value <= 2, "a number from -2 to 2"),
    "reasoning_effort": (str, lambda value: value in REASONING_EFFORTS, f"one of {', '.join(REASONING_EFFORTS)}"),
    "sampling": (str, lambda value: value == "model", "model, for the settings in its generation_config.json"),
    "system": (str, lambda value: len(value) <= MAX_SYSTEM, f"a text of at most {MAX_SYSTEM:,} characters"),
}


@dataclass(frozen=True)
class Conditions:
    """The options under which a job runs. Scores can stand side by side only under equal conditions."""

    protocol: str = "fast"
    seed: int = DEFAULT_SEED
    limit: int | None = None
    max_length: int | None = None
    terminator: str | None = None
    chat_template: bool = False
    system: str | None = None
    """From here on, None leaves the choice to the task."""
    thinking: bool | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    samples: int | None = None
    rank_labels: bool = False
    """On tables, also score every label, for `rank_accuracy`."""
    top_k: int | None = None
    presence_penalty: float | None = None
    reasoning_effort: str | None = None
    sampling: str | None = None
    """With "model", each model samples as its `generation_config.json` recommends, except where a flag is given."""
    judge: str | None = None
    """The identity of the model that grades the outputs of a judged task."""

    def __post_init__(self) -> None:
        for name, (kind, allowed, expected) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not (isinstance(value, kind) and allowed(value)):
                raise InputError(f"--{name.replace('_', '-')} cannot be {repr(value)[:40]}. Give {expected}.")
        if self.reasoning_effort and self.thinking == (self.reasoning_effort == "none"):
            flag = "--thinking" if self.thinking else "--no-thinking"
            raise InputError(f"{flag} contradicts --reasoning-effort {self.reasoning_effort}. Leave one of them out.")
        if self.system or self.thinking or self.reasoning_effort:  # results then group alike with and without the flag
            object.__setattr__(self, "chat_template", True)

    @property
    def rules(self) -> Protocol:
        return protocol_named(self.protocol)

    def __str__(self) -> str:
        words = [f"protocol {self.protocol}", f"seed {self.seed}", f"limit {self.limit}" if self.limit else "no limit"]
        words += [f"max length {self.max_length}"] if self.max_length else []
        words += [f"terminator {self.terminator}"] if self.terminator else []
        words += ["chat template"] if self.chat_template else []
        words += ["ranked labels"] if self.rank_labels else []
        if self.system is not None:
            start = shorten(self.system, 30, placeholder="…")
            words.append(f'system prompt {digest(self.system)[:6]} "{start}"' if self.system else "no system prompt")
        words += [] if self.thinking is None else ["thinking" if self.thinking else "no thinking"]
        words += [f"reasoning effort {self.reasoning_effort}"] if self.reasoning_effort else []
        words += ["each model's own sampling"] if self.sampling else []
        words += [f"judge {self.judge}"] if self.judge else []
        names = ("max_tokens", "temperature", "top_p", "top_k", "presence_penalty", "samples")
        numbers = {name: getattr(self, name) for name in names}
        words += [f"{name.replace('_', '-')} {value:g}" for name, value in numbers.items() if value is not None]
        return ", ".join(words)
