"""The `openai` back end: `--model openai:NAME[@TAG]`, a model behind somebody's OpenAI-compatible server."""

import json
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from evalq.errors import InputError, ModelError, RetryLaterError, UnavailableError, UnusableModelError
from evalq.processes import host_id
from evalq.scheduler.models import endpoints, weights
from evalq.scheduler.models.endpoints import Endpoint
from evalq.scheduler.models.locations import Files, Location
from evalq.scheduler.models.refs import NO_DTYPE, Capability, ModelRef, Naming, ResolvedModel
from evalq.scheduler.models.repositories import download, repository
from evalq.tasks.packing import digest
from evalq.workers.backends.base import Backend, LoadedModel, ModelOptions, Setup, TokenCounter
from evalq.workers.backends.served.client import Client
from evalq.workers.backends.served.model import ServedModel
from evalq.workers.backends.served.probe import Features, probe
from evalq.workers.backends.served.reader import ServedCounter
from evalq.workers.backends.served.slots import RequestSlots

_CONCURRENCY = 64
_NO_FILES = Files("", (), "")


def _pinned_tokenizer(given: str, cache: Path) -> Files:
    found = repository(given)
    if not (names := weights.tokenizer_files(found.names)):
        raise InputError(f"{given} has no tokenizer. Name a folder or hub id that has with --tokenizer.")
    return found.pin(sorted({*names, *({weights.CONFIG} & set(found.names))}), cache)


def _tokenizer(files: Files) -> Any:
    """Never with code of its own, as this process holds the key."""
    if not files.names:
        return None
    from evalq.workers.engine.loading.files import tokenizer

    return tokenizer(download(files), trust_remote_code=False)


def _recommended(tokenizer: str | None) -> dict[str, Any] | None:
    found = repository(tokenizer) if tokenizer else None
    return found.read(weights.GENERATION_CONFIG) if found and weights.GENERATION_CONFIG in found.names else None


def _capabilities(features: Features) -> tuple[frozenset[Capability], frozenset[Capability]]:
    """For plain prompts, and for chats."""
    writing = frozenset[Capability]({"generate", "sample", "classify"})
    plain = writing if features.completions else frozenset()
    plain |= {"score"} if features.dialect else set()
    plain |= {"score_text"} if features.dialect and features.takes_tokens else set()
    return plain, plain if features.renders_chat else writing if features.chat else frozenset()


def _summary(url: str, features: Features, has_tokenizer: bool) -> str:
    length = f"{features.context_length:,}" if features.context_length else "not stated"
    scoring = "gives log-probabilities" if features.dialect else "gives no log-probabilities"
    counting = "" if has_tokenizer or features.tokenizer_api else "; tokens are estimated, as there is no --tokenizer"
    counting += "" if features.counts else "; it reports no token counts, so a prompt that it cuts goes unnoticed"
    return f"{url} {scoring}; context length {length}{counting}"


class OpenAIBackend(Backend):
    def resolve(self, given: str, naming: Naming, options: ModelOptions) -> ResolvedModel:
        name, tag = endpoints.name_and_tag(given)
        url, key = endpoints.base_url(options.base_url), endpoints.api_key()
        files = _pinned_tokenizer(options.tokenizer, options.cache) if options.tokenizer else _NO_FILES
        try:
            with closing(Client(url, name, key, tries=6)) as client:
                features = probe(client, _tokenizer(files))
        except RetryLaterError as error:
            raise InputError(f"{error} Check --base-url, and that the server is up.") from None
        except (ModelError, UnavailableError) as error:
            raise InputError(str(error)) from None
        options.say(f"{naming.name}: {_summary(url, features, bool(files.names))}")
        if not tag:
            options.say(f"{naming.name}: no answer is reused. To reuse and resume, name its weights: {given}@TAG")
        # The address is left out: a tag names the same weights wherever they are served.
        identity = digest(["openai", name, tag or secrets.token_hex(), features.effects])
        endpoint = Endpoint(name, endpoints.key_id(url), asdict(features))
        location = Location(host_id(), Files(url, (), identity), files, endpoint=endpoint)
        plain, chat = _capabilities(features)
        decoding = replace(features.decoding, recommended=_recommended(options.tokenizer))
        ref = ModelRef(location.fingerprint, NO_DTYPE, backend="openai")
        return ResolvedModel(naming, ref, location, plain, needs_gpu=False, chat_capabilities=chat, decoding=decoding)

    def load(
        self, ref: ModelRef, locations: Sequence[Location], setup: Setup, waiting: Callable[[bool], None]
    ) -> LoadedModel:
        """From the latest submission's address, so that submitting again moves a paused job to another."""
        location, cache = locations[0], Path(setup.cache)
        assert location.endpoint
        waiting(True)
        if not location.tokenizer.matches(cache):
            raise UnusableModelError(f"The tokenizer in {location.tokenizer.origin} is gone or changed. Submit again.")
        url, features = location.origin, Features(**location.endpoint.features)
        (cache / "slots").mkdir(parents=True, exist_ok=True)
        count = setup.concurrency or features.slots or _CONCURRENCY
        slots = RequestSlots(count, cache / "slots" / digest([socket.gethostname(), url])[:16])
        client = Client(url, location.endpoint.name, setup.api_key, concurrency=count)
        said = {"server": url, "server_build": features.build, "server_model": _flat(features.description)}
        environment = {"device": "a server"} | {name: text for name, text in said.items() if text}
        model = ServedModel(client, slots, features, _tokenizer(location.tokenizer))
        return LoadedModel(model, environment, steadiest_temperature=float("temperature" in features.refused))

    def token_counter(self, model: ResolvedModel) -> TokenCounter:
        assert model.location and model.location.endpoint
        features = replace(Features(**model.location.endpoint.features), tokenizer_api=None, renders_chat=False)
        return ServedCounter(features, _tokenizer(model.location.tokenizer))


def _flat(description: dict[str, Any]) -> str:
    """With no comma and space, at which an environment's values are split."""
    return json.dumps(description, separators=(",", ":"))[:1000] if description else ""
