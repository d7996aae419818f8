"""The `transformers` back end: evalq's own engine, on a folder or a hub repository."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import get_args

import psutil

from evalq.errors import CannotLoadError, InputError, ModelError, TooLargeError, UnavailableError
from evalq.processes import host_id, importing
from evalq.scheduler.models import quantization
from evalq.scheduler.models.inspection import inspect
from evalq.scheduler.models.locations import Files, Location
from evalq.scheduler.models.refs import Capability, ModelRef, Naming, ResolvedModel
from evalq.scheduler.models.repositories import NoAccessError, download, folders_to_load, read_config
from evalq.tasks.prompting.decoding import DecodingSupport
from evalq.workers.backends.base import Backend, LoadedModel, MeteredModel, ModelOptions, Setup, TokenCounter

_LIBRARIES = ("torch", "transformers", "tokenizers")
_UNUSED = ("scipy", "sklearn", "boto3")
"""transformers and accelerate would import them for object detection, assisted generation and SageMaker."""


class TransformersBackend(Backend):
    def resolve(self, given: str, naming: Naming, options: ModelOptions) -> ResolvedModel:
        chat_trained, decoding, steers = True, DecodingSupport(), False  # unless its files can be read
        try:
            inspected = inspect(given, options.tokenizer)
        except NoAccessError as error:
            if options.embedded or options.tokenizer or error.files.origin != given.partition("@")[0]:
                raise
            if options.dtype is None:
                raise InputError(f"{error} Or give --dtype, and leave the download to the workers' token.") from None
            location, dtype = Location(host_id(), error.files, error.files), options.dtype
        else:
            if options.chat_template and not inspected.has_chat_template:
                raise InputError(
                    f"The tokenizer of {given} has no chat template, which tasks with conversations, --chat-template, "
                    "--system and --thinking need. Leave them out, or name a --tokenizer that has one."
                )
            quantization.check(given, inspected.config, packages=options.embedded)
            location = inspected.pin(options.cache)
            chat_trained, decoding, steers = inspected.chat_trained, inspected.decoding, inspected.steers
            dtype = options.dtype or (inspected.dtype if options.has_gpu else "float32")
            for note in inspected.notes:
                options.say(note)
            if dtype == "float32" and options.has_gpu and not options.dtype:
                options.say(
                    f"{naming.name} is saved in float32, which on a GPU takes twice the memory of bfloat16 and several "
                    "times as long. --dtype bfloat16 avoids that, and rounds more."
                )
        # Responses are stored under the plain key that were written without such tokens, and must not be reused.
        ref = ModelRef(location.fingerprint, dtype, options.trust_remote_code, options="steered" * steers)
        capabilities = frozenset(get_args(Capability))
        return ResolvedModel(naming, ref, location, capabilities, chat_trained=chat_trained, decoding=decoding)

    def loader(self, setup: Setup) -> Callable[..., MeteredModel]:
        """The function that loads a model from its folders."""
        from evalq.workers.engine.loading.load import load

        return load

    def claim_device(self, device: str) -> str:
        """Check that the device works, and return its name."""
        from evalq.workers.engine.hardware import gpu, threads

        threads.keep_within_quota()
        gpu.check(device)
        return gpu.name_of(device)

    def prepare(self, setup: Setup) -> None:
        with importing(without=_UNUSED):
            self.loader(setup)

    def read_ahead(self, locations: Sequence[Location], setup: Setup) -> None:
        """Download and hash its files, and read them into the page cache as far as half of the free memory goes."""
        cache, room = Path(setup.cache), psutil.virtual_memory().available // 2
        location = next(each for each in locations if each.matches(cache))
        folders = folders_to_load(location, cache, setup.model_cache_gb * 1e9)
        for path in sorted({link.resolve() for folder in folders for link in Path(folder).iterdir()}):
            with suppress(OSError), path.open("rb") as file:
                while room > 0 and (chunk := file.read(min(room, 1 << 20))):
                    room -= len(chunk)

    def load(
        self, ref: ModelRef, locations: Sequence[Location], setup: Setup, waiting: Callable[[bool], None]
    ) -> LoadedModel:
        """From whichever location still has the files that were submitted."""

        def intact(location: Location) -> bool:
            waiting(True)
            return location.matches(Path(setup.cache))

        cause = CannotLoadError(f"cannot see {locations[0].origin} as it was submitted; mount it at that path", True)
        for location in filter(intact, locations):
            try:
                loaded = self._load_from(location, ref, setup, waiting)
                if intact(location):
                    return loaded
            except UnavailableError as error:
                cause = CannotLoadError(f"cannot have the model: {error}")
            except TooLargeError:
                advice = "try --dtype bfloat16, or `evalq worker --gpus-per-model`"
                raise CannotLoadError(f"has too little memory for the model; {advice}") from None
            except ModelError:
                if intact(location):  # or else its files went away during the load
                    raise
        raise cause

    def _load_from(
        self, location: Location, ref: ModelRef, setup: Setup, waiting: Callable[[bool], None]
    ) -> LoadedModel:
        name = self.claim_device(setup.device)
        try:
            if not location.model.names:  # the submitter had no access, so the files are looked at here
                location = inspect(f"{location.model.origin}@{location.model.commit}").pin(Path(setup.cache))
            quantization.check(location.model.origin, read_config(location.model))
        except InputError as error:
            raise UnavailableError(str(error)) from error
        before = _file_states(location)
        model, tokenizer, *adapter = folders_to_load(location, Path(setup.cache), setup.model_cache_gb * 1e9)
        waiting(False)
        loaded = self.loader(setup)(
            model,
            tokenizer,
            dtype=ref.dtype,
            device=setup.device,
            adapter=adapter[0] if adapter else None,
            trust_remote_code=ref.trust_remote_code,
            share_prefixes=not setup.plain_path,
        )

        def unchanged() -> bool:
            """On the CPU, weights can stay mapped from their file. Deleting or replacing the file does no harm."""
            now = _file_states(location) if setup.device == "cpu" else {}
            return all(now.get(file, state) == state for file, state in before.items())

        versions = {f"{library}_version": version(library) for library in _LIBRARIES}
        return LoadedModel(loaded, versions | {"device": name}, unchanged)

    def token_counter(self, model: ResolvedModel) -> TokenCounter:
        from evalq.workers.engine.loading.estimate import estimator

        assert model.location
        folders = map(_without_weights, (model.location.model, model.location.tokenizer))
        return estimator(*folders, trust_remote_code=model.ref.trust_remote_code)


def _file_states(location: Location) -> dict[tuple[Path, int], tuple[int, int]]:
    states = {}
    for path in (path for files in location.parts for path in files.paths):
        with suppress(OSError):
            status = path.stat()
            states[path, status.st_ino] = status.st_size, status.st_mtime_ns
    return states


def _without_weights(files: Files) -> str:
    if not files.names:
        raise InputError(
            f"--dry-run counts with the tokenizer of {files.origin}, which the hub withholds. Set HF_TOKEN."
        )
    return download(replace(files, names=tuple(n for n in files.names if not n.endswith((".safetensors", ".bin")))))
