"""The `vllm` back end: a worker starts vLLM for a checkpoint on its GPUs, and asks it as it would any server."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from evalq.errors import CannotLoadError, InputError, ModelError, RetryLaterError, redact
from evalq.scheduler.models.locations import Location
from evalq.scheduler.models.refs import ModelRef, Naming, ResolvedModel
from evalq.tasks.requests import Request, Response
from evalq.workers.backends.base import LoadedModel, MeteredModel, ModelOptions, Setup
from evalq.workers.backends.checkpoint import TransformersBackend
from evalq.workers.backends.served import vllm_process
from evalq.workers.backends.served.client import Client
from evalq.workers.backends.served.model import ServedModel
from evalq.workers.backends.served.probe import Features, probe
from evalq.workers.backends.served.slots import RequestSlots
from evalq.workers.backends.served.vllm_process import VllmProcess

_CONCURRENCY = 256
_ADVICE = "Install it in an environment of its own, and set EVALQ_VLLM to its `vllm` program."


class VllmModel(ServedModel):
    def __init__(
        self, process: VllmProcess, client: Client, slots: RequestSlots, features: Features, tokenizer: Any
    ) -> None:
        super().__init__(client, slots, features, tokenizer)
        self.process = process
        self.version = str(client.send(f"{client.root}/version").get("version"))

    def close(self) -> None:
        super().close()
        self.process.stop()

    def stream(
        self, requests: Sequence[Request], *, window: int, keep_start: bool = True
    ) -> Iterator[tuple[int, Response]]:
        try:
            yield from super().stream(requests, window=window, keep_start=keep_start)
        except RetryLaterError:  # nobody else will bring this server back, so it counts as the model's crash
            raise RuntimeError(f"vLLM stopped answering: {self.process.stop()}") from None


def _start(
    setup: Setup, model: str, tokenizer: str, *, dtype: str, adapter: str | None, trust_remote_code: bool, **_: object
) -> VllmModel:
    from evalq.workers.engine.loading import files, reader

    config, vocabulary = files.config(model, trust_remote_code), files.tokenizer(tokenizer, trust_remote_code)
    if config.is_encoder_decoder:
        raise ModelError("vLLM cannot score with an encoder-decoder. Leave out --backend.")
    process = VllmProcess(setup.vllm, vllm_process.arguments_for(model, tokenizer, adapter, dtype, trust_remote_code))
    process.wait_until_ready()
    count = setup.concurrency or _CONCURRENCY
    client = Client(f"{process.root}/v1", process.model, process.key, concurrency=count, use_proxy=False)
    features = probe(client, vocabulary)
    if not (features.takes_tokens and features.dialect):
        raise ModelError("This vLLM gives no log-probabilities for token ids. Install version 0.35 or later.")
    served = VllmModel(process, client, RequestSlots(count), features, vocabulary)
    if adapter:
        vllm_process.check_adapter(adapter, served.version)
    served.length = reader.window_of(config) - served.spare  # the same on every GPU, whatever fits its memory
    return served


class VllmBackend(TransformersBackend):
    def resolve(self, given: str, naming: Naming, options: ModelOptions) -> ResolvedModel:
        if options.embedded and not vllm_process.program(options.vllm):
            raise InputError(f"--backend vllm needs vLLM, and there is no `{options.vllm}`. {_ADVICE}")
        model = super().resolve(given, naming, options)
        return replace(model, ref=replace(model.ref, backend="vllm"), capabilities=model.capabilities - {"beams"})

    def loader(self, setup: Setup) -> Callable[..., MeteredModel]:
        return partial(self._load_patiently, setup)

    def _load_patiently(self, setup: Setup, *folders: str, **options: Any) -> VllmModel:
        self._waiting(True)  # compiling can take longer than the watchdog allows
        return _start(setup, *folders, **options)

    def load(
        self, ref: ModelRef, locations: Sequence[Location], setup: Setup, waiting: Callable[[bool], None]
    ) -> LoadedModel:
        if not vllm_process.program(setup.vllm):
            raise CannotLoadError(f"has no vLLM. {_ADVICE}")
        self._waiting = waiting
        loaded = super().load(ref, locations, setup, waiting)
        assert isinstance(loaded.model, VllmModel)
        used = {
            "device": loaded.environment["device"],
            "vllm_version": loaded.model.version,
            "vllm": redact(setup.vllm),
        }
        return replace(loaded, environment=used)
