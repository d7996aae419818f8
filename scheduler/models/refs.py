"""What a job knows of its model, whichever back end runs it."""

from dataclasses import dataclass, field
from typing import Literal

from evalq.results.records.scores import DEFAULT_BACKEND as DEFAULT_BACKEND
from evalq.results.records.scores import NO_DTYPE as NO_DTYPE
from evalq.scheduler.models.locations import Location
from evalq.tasks.packing import digest, set_fields
from evalq.tasks.prompting.decoding import DecodingSupport

Capability = Literal["score", "score_text", "generate", "sample", "beams", "classify"]
"""Give log-probabilities of an answer, and of a whole text; write greedily, at a temperature, and with beams; label a
table's row."""


@dataclass(frozen=True)
class ModelRef:
    """All about a model that changes its responses, and never a name, a path or a device."""

    fingerprint: str
    """Its identity on its back end: for a checkpoint, the hash of its files."""
    dtype: str
    trust_remote_code: bool = False
    backend: str = DEFAULT_BACKEND
    options: str = ""
    """Whatever else the back end needs to load it, in a form of the back end's choice."""

    @property
    def key(self) -> str:
        """Equal for jobs that one loaded model can serve."""
        plain = (self.backend, self.options) == (DEFAULT_BACKEND, "")
        identity = self.fingerprint if plain else digest(set_fields(self))
        return f"{identity[:40]}/{self.dtype}/{self.trust_remote_code:d}"


@dataclass(frozen=True)
class Naming:
    name: str
    source: str
    """The hub id, or the folder as an absolute path."""
    series: str | None = None
    step: int | None = None


@dataclass(frozen=True)
class ResolvedModel:
    """What a back end makes of `--model` at submit."""

    naming: Naming
    ref: ModelRef
    location: Location | None
    """Where workers find its files, if it has any."""
    capabilities: frozenset[Capability]
    needs_gpu: bool = True
    """Whether it takes a worker's device. If not, it runs beside that device's model, on the CPU."""
    deleted: bool = False
    """Its files are gone, so only stored responses can serve its jobs."""
    chat_capabilities: frozenset[Capability] | None = None
    """What it can do with a chat, if that differs from what it can do with a plain prompt."""
    fitted: bool = False
    """It is a classifier that is fitted on the shots, and gets a table's cells in place of a prompt."""
    chat_trained: bool = True
    """It was trained on conversations. A base model was not, even if its tokenizer comes with a chat template."""
    decoding: DecodingSupport = field(default_factory=DecodingSupport)
