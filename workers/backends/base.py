"""What a back end does: resolve `--model` at submit, and load that model in a worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from evalq.errors import InputError
from evalq.scheduler.models.locations import Location
from evalq.scheduler.models.refs import ModelRef, Naming, ResolvedModel
from evalq.tasks.requests import Model, Request, Response


@dataclass(frozen=True)
class ModelOptions:
    """What the submitter says about a model, besides `--model`."""

    cache: Path
    dtype: str | None = None
    tokenizer: str | None = None
    trust_remote_code: bool = False
    chat_template: bool = False
    has_gpu: bool = False
    """Whether the workers have one. A cluster is taken to."""
    embedded: bool = True
    say: Callable[[str], None] = lambda message: None
    base_url: str | None = None
    vllm: str = "vllm"


@dataclass(frozen=True)
class Setup:
    """All that the model's process is told of the settings. It gets no password."""

    device: str
    cache: str
    backends: str = ""
    plain_path: bool = False
    vllm: str = "vllm"
    concurrency: int | None = None
    model_cache_gb: float = 200
    api_key: str | None = field(default=None, repr=False)
    """The one exception: it comes with the order to load a served model, whose process runs nobody else's code."""


class ComputePath(Protocol):
    @property
    def name(self) -> str:
        """How the responses were computed: a job's `cost.path`."""

    @property
    def computed(self) -> int:
        """Tokens run so far."""


class MeteredModel(Model, Protocol):
    """A model that counts its work."""

    on_progress: Callable[[float], None]
    """To be called now and then with the share of `answer` that is done, or the model is taken to hang.

    A `StreamingModel` gives 0, since every open stream's shard hears it. Their shares are counted from their responses.
    """

    @property
    def asked(self) -> int:
        """Prompt tokens so far."""

    @property
    def path(self) -> ComputePath: ...


@runtime_checkable
class StreamingModel(Protocol):
    """A model that gives each response as it finishes, and works on several shards at once."""

    on_room: Callable[[], bool]
    """Called once for each stream, when all of its requests have started and more would fit. It returns whether
    another stream is about to be opened, and may block for as long as a claim takes."""

    def stream(
        self, requests: Sequence[Request], *, window: int, keep_start: bool = True
    ) -> Iterator[tuple[int, Response]]:
        """Yields each request's index and response, in the order of finishing.

        Several threads may each have a stream open, and the earliest is served first. Closing the iterator withdraws
        its unfinished requests.
        """


class TokenCounter(Model, Protocol):
    """Gives empty responses, and counts the tokens that real ones would cost."""

    asked: int
    computed: int


@dataclass(frozen=True)
class LoadedModel:
    model: MeteredModel
    environment: dict[str, str] = field(default_factory=dict)
    """The device and the libraries' versions, which are recorded with every response."""
    unchanged: Callable[[], bool] = lambda: True
    """Whether it still is the model that was loaded. If not, its last responses are thrown away."""
    steadiest_temperature: float = 0.0
    """That at which it judges. A hosted reasoning model takes only 1."""


class Backend(ABC):
    @abstractmethod
    def resolve(self, given: str, naming: Naming, options: ModelOptions) -> ResolvedModel:
        """Pin the model's identity, and say what it can do. Raises `InputError`."""

    @abstractmethod
    def load(
        self, ref: ModelRef, locations: Sequence[Location], setup: Setup, waiting: Callable[[bool], None]
    ) -> LoadedModel:
        """`waiting` is told when a download or the like begins and ends, which may take long without being hung.

        Raises `ModelError` to fail the model's jobs, `CannotLoadError` to leave them to other workers, and
        `RetryLaterError` to pause them.
        """

    def prepare(self, setup: Setup) -> None:  # noqa: B027
        """Do slow imports while there is no work yet."""

    def read_ahead(self, locations: Sequence[Location], setup: Setup) -> None:  # noqa: B027
        """Fetch what `load` will read, while another model still has the device."""

    def token_counter(self, model: ResolvedModel) -> TokenCounter:
        raise InputError(f"The back end {model.ref.backend} cannot count tokens. Leave out --dry-run.")
