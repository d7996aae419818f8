"""Turns what `--model` names into models: expands runs and patterns, asks the back end, and settles each name."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from evalq.errors import InputError
from evalq.home import Say, ledger_of
from evalq.scheduler.ledger import inventory, leases, records
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.models import inspection
from evalq.scheduler.models.folders import models_in
from evalq.scheduler.models.names import IMPORTED, KnownModel, check_name, displaced, group, settle
from evalq.scheduler.models.refs import DEFAULT_BACKEND, NO_DTYPE, Capability, ModelRef, Naming, ResolvedModel
from evalq.settings import Settings
from evalq.submitting.options import MAX_NUMBER, Handling
from evalq.workers.backends import backend_name, backend_named
from evalq.workers.backends.base import ModelOptions


class ModelResolver:
    def __init__(self, settings: Settings, handling: Handling, say: Say, *, needs_chat: bool, has_gpu: bool) -> None:
        self.settings, self.handling, self._say = settings, handling, say
        self._needs_chat, self._has_gpu = needs_chat, has_gpu

    def named(
        self,
        given: Sequence[str],
        names: Sequence[str] = (),
        step: int | None = None,
        ledger: Ledger | None = None,
        *,
        last: bool = False,
    ) -> list[ResolvedModel]:
        """A run's folder means its checkpoints, and a pattern the folders that it matches.

        With a `ledger`, a series and a pattern of names do too, and a deleted folder means the weights it last held.
        With `last`, each of `given` is one model: of a training run, its last checkpoint.
        """
        known = self._known_models()
        groups = {text: _expanded(text, known if ledger else ()) for text in given}
        expanded = [each for text in given for each in (_last(text, groups[text]) if last else groups[text])]
        given = [source for source, _ in expanded]
        if not given:
            raise InputError("There is no model. Give --model a hub id or a folder.")
        if names and not len(set(names)) == len(names) == len(given):
            raise InputError("Give each --model a --name of its own, or give none.")
        if step is not None and not (len(given) == 1 and 0 <= step <= MAX_NUMBER**2):
            raise InputError("--step takes a number from 0 up, and goes with one --model.")
        if self.handling.base_url and not any(
            each.startswith("openai:") for each in (*given, self.handling.judge or "")
        ):
            raise InputError(f"--base-url goes with a served model. Write it as --model openai:{given[0]}.")
        deleted = [_deleted(ledger, path, self.handling.tokenizer) if ledger else None for path in given]
        namings = [old.naming if old else new for old, new in zip(deleted, inspection.namings(given), strict=True)]
        namings = [dict(expanded)[source] or naming for source, naming in zip(given, namings, strict=True)]
        namings = [replace(each, name=name) for each, name in zip(namings, names, strict=False)] or namings
        if step is not None:
            namings = [replace(each, step=step, series=each.series or each.name) for each in namings]
        resolved = [self._resolved(*each) for each in zip(given, namings, deleted, strict=True)]
        return [self._with_name(model, known, chosen=bool(names)) for model in resolved]

    def model(self, given: str, naming: Naming) -> ResolvedModel:
        return self._with_name(self._resolved(given, naming), self._known_models())

    def judge(self, given: str, base_url: str | None = None) -> ResolvedModel:
        """The model that `--judge` names. The evaluated models' dtype, tokenizer and back end do not apply to it."""
        settings, known = self.settings, self._known_models()
        source, naming = _last(given, _expanded(given, known))[0]
        options = ModelOptions(
            settings.cache, settings.dtype, None, self.handling.trust_remote_code,
            False, self._has_gpu, settings.embedded, self._say, base_url, settings.vllm,
        )  # fmt: skip
        backend = backend_named(backend_name(source, settings.backends) or DEFAULT_BACKEND, settings.backends)
        model = backend.resolve(source, naming or inspection.naming(source), options)
        in_chat = model.capabilities if model.chat_capabilities is None else model.chat_capabilities
        if "generate" not in in_chat or model.fitted or not model.chat_trained:
            raise InputError(f"The judge {given} cannot hold a chat. Give --judge a model with a chat template.")
        return model

    def _known_models(self) -> list[KnownModel]:
        with ledger_of(self.settings) as ledger:
            return inventory.known(ledger)

    def _with_name(self, model: ResolvedModel, known: Sequence[KnownModel], *, chosen: bool = False) -> ResolvedModel:
        """Unless its name was `chosen`, it gets one that stands for no other model."""
        fingerprint = model.ref.fingerprint
        naming, longer = (model.naming, None) if chosen else settle(model.naming, fingerprint, known)
        naming = replace(naming, series=self.handling.series or naming.series)
        for name in (naming.name, naming.series or "-"):
            check_name(name)
        for note in filter(None, [longer, displaced(naming.name, fingerprint, known)]):
            self._say(note)
        gone = "; its folder is gone, so only stored responses serve" if model.deleted else ""
        if model.ref.dtype != NO_DTYPE:
            self._say(f"{naming.name}: weights {fingerprint[:12]}, in {model.ref.dtype}{gone}")
        return replace(model, naming=naming)

    def _resolved(self, given: str, naming: Naming, deleted: ResolvedModel | None = None) -> ResolvedModel:
        settings, handling, dtype = self.settings, self.handling, self.handling.dtype or self.settings.dtype
        if deleted:
            ref = replace(deleted.ref, dtype=dtype or deleted.ref.dtype, backend=handling.backend)
            return replace(deleted, naming=naming, ref=ref)
        options = ModelOptions(
            settings.cache, dtype, handling.tokenizer, handling.trust_remote_code,
            self._needs_chat, self._has_gpu, settings.embedded, self._say, handling.base_url, settings.vllm,
        )  # fmt: skip
        backend = backend_name(given, settings.backends) or handling.backend
        return backend_named(backend, settings.backends).resolve(given, naming, options)


def _expanded(given: str, known: Sequence[KnownModel]) -> list[tuple[str, Naming | None]]:
    """The sources that one --model stands for, each with its name if the ledger gave it."""
    if folders := models_in(given):
        return [(folder, None) for folder in folders]
    taken = os.path.exists(given) or any(model.source == given for model in known)  # noqa: PTH110
    if found := [] if taken else [model for model in group(known, given) if not model.source.startswith(IMPORTED)]:
        return [(model.source, Naming(model.name, model.source, model.series, model.step)) for model in found]
    if "*" in given:
        raise InputError(f"No folder of a model matches {given}, and no name that `evalq models` lists. Check it.")
    return [(given, None)]


def _last(given: str, sources: list[tuple[str, Naming | None]]) -> list[tuple[str, Naming | None]]:
    series = {(naming or inspection.naming(source)).series for source, naming in sources}
    if len(sources) > 1 and (None in series or len({Path(source).parent for source, _ in sources}) > 1):
        raise InputError(f"{given} is {len(sources)} models that are not of one training run. Name one of them.")
    return sources[-1:]


def _deleted(ledger: Ledger, given: str, tokenizer: str | None) -> ResolvedModel | None:
    source = os.path.normpath(Path(given).expanduser().absolute())
    if os.path.exists(source) or not (last := records.last_submitted(ledger, source)):  # noqa: PTH110
        return None
    run, spec = last
    if tokenizer and not {tokenizer, str(Path(tokenizer).absolute())} & set(run.flags):
        raise InputError(f"{source} is gone, and its stored responses are from another tokenizer. Restore it.")
    naming = Naming(run.model, source, run.series, run.step)
    return deleted_model(ledger, naming, spec.ref)


def deleted_model(ledger: Ledger, naming: Naming, ref: ModelRef) -> ResolvedModel:
    """A model whose files are gone. It counts as a chat model if it has ever been asked as one."""
    chats = records.has_chats(ledger, ref.fingerprint)
    return ResolvedModel(naming, ref, None, frozenset(get_args(Capability)), deleted=True, chat_trained=chats)


def check_unchanged(ledger: Ledger, model: ResolvedModel) -> None:
    """Refuse a served model under a tag that stood for another at the same address: one score would mix the two."""
    if not (now := model.location) or not now.endpoint:
        return
    for earlier in leases.locations_of(ledger, model.ref.fingerprint):
        if earlier.origin == now.origin and earlier.endpoint and (change := now.endpoint.change_from(earlier.endpoint)):
            raise InputError(
                f"{now.origin} served another model as {model.naming.name} before ({change}). Give this one a new "
                f"@TAG, or delete the other's responses with `evalq forget {model.naming.name}`."
            )
