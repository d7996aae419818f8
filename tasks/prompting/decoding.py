"""How a model is asked to write: system prompt, thinking, length and sampling."""

from dataclasses import dataclass, replace
from typing import Self

from evalq.errors import InputError, ModelError
from evalq.tasks.benchmark import Frozen
from evalq.tasks.conditions import Conditions
from evalq.tasks.packing import digest, set_fields
from evalq.tasks.requests import OPTIONS, Generate, Model
from evalq.tasks.text.definition import GENERATING, UNPROMPTED

THINKING_TOKENS = 8192
_OF_OUTPUTS = ("thinking", "max_tokens", "temperature", "top_p", "samples")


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

    @property
    def needs_chat(self) -> bool:
        return bool(self.system or self.thinking)

    def under(self, conditions: Conditions) -> Self:
        """These settings, with each flag that was given in the place of its field."""
        flags = {name: value for name in ("system", *_OF_OUTPUTS) if (value := getattr(conditions, name)) is not None}
        chosen = replace(replace(self, top_p=1.0, samples=1) if conditions.temperature == 0 else self, **flags)
        if not chosen.temperature and (chosen.samples > 1 or chosen.top_p < 1):
            wish = f"{chosen.samples} samples" if chosen.samples > 1 else f"A top-p of {chosen.top_p}"
            raise InputError(f"{wish} would add nothing to greedy decoding. Add a --temperature above 0, such as 0.6.")
        return replace(
            chosen,
            system=chosen.system or None,
            max_tokens=conditions.max_tokens or (THINKING_TOKENS if chosen.thinking and not self.max_tokens else None),
            temperature=float(chosen.temperature),
            top_p=float(chosen.top_p),
            seed=conditions.seed if chosen.temperature else 0,
        )

    def check(self, model: Model) -> None:
        honoured = getattr(model, "options", ())
        if lacking := sorted(name for name in OPTIONS if getattr(self, name) and name not in honoured):
            raise ModelError(
                f'This model\'s loader does not list "{lacking[0]}" in its `options`. Leave out --{lacking[0]}.'
            )

    def requests(self, greedy: Generate, instance: str) -> list[Generate]:
        """One request for each sample, with a seed that no other instance and no batch can change."""
        if not self.temperature:
            return [greedy]
        seeds = (int(digest([self.seed, instance, sample]), 16) % 2**31 for sample in range(self.samples))
        return [replace(greedy, beams=1, temperature=self.temperature, top_p=self.top_p, seed=seed) for seed in seeds]


def with_decoding(frozen: Frozen, conditions: Conditions) -> Frozen:
    """A frozen benchmark of any kind with the flags applied. One that writes nothing keeps its key, and gets a note."""
    definition, notes = dict(frozen.definition), frozen.notes
    decoding = Decoding(**definition.pop("decoding", {})).under(conditions)
    prompted = definition["shape"] not in UNPROMPTED
    if prompted and decoding.needs_chat:
        definition["chat"] = True
    if definition["shape"] not in (*GENERATING, "table"):
        decoding = Decoding(decoding.system if prompted else None)
        names = _OF_OUTPUTS if prompted else ("system", *_OF_OUTPUTS)
        if idle := [f"--{name.replace('_', '-')}" for name in names if getattr(conditions, name)]:
            notes += (f"scored by likelihood, with nothing generated, so without {', '.join(idle)}",)
    if settings := set_fields(decoding):
        definition["decoding"] = settings
    return replace(frozen, definition=definition, notes=notes)
