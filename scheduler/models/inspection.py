"""Turns what `--model` names into pinned files, a fingerprint and a name."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from evalq.errors import InputError
from evalq.processes import host_id
from evalq.scheduler.models import buckets, templates, weights
from evalq.scheduler.models.locations import Location
from evalq.scheduler.models.refs import Naming
from evalq.scheduler.models.repositories import NESTED, ModelFiles, Repository, repository
from evalq.tasks.prompting.decoding import DecodingSupport

_STEP = re.compile(
    r"(?i)(?:epoch[-_=]?[0-9]+[-_])?(?:checkpoint|ckpt|(?:global[-_]?)?step|iter(?:ation)?)[-_=]?([0-9]{1,15})"
    r"(?:[-_](?:unsharded|hf))*"
)
HOLDS = ".evalq-holds"
"""In a training run's folder: hard links to its checkpoints' files, so that rotation cannot take them."""
_STEERING = ("forced_bos_token_id", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids")
_ALIASES = ("latest", "last", "best", "final")
_ONE_SAVE_SECONDS = 60  # files that are written within this time of each other are taken for one save


@dataclass(frozen=True)
class Inspected:
    """A model whose files are all there and whole, but not yet hashed."""

    model: ModelFiles
    tokenizer: ModelFiles
    adapter: ModelFiles | None
    config: dict[str, Any]
    notes: tuple[str, ...]
    """What a user should know of files that are not loaded."""

    @property
    def dtype(self) -> str:
        """The checkpoint's own. Weights of 16 bits come with a few of 32, but not the other way round."""
        if declared := weights.declared_dtype(self.config):
            return declared
        found, names = self.model
        first = next((name for name in names if name.endswith(".safetensors")), None)
        types = found.stored_types(first) if first else set()
        return "bfloat16" if "BF16" in types else "float16" if "F16" in types else "float32"

    @property
    def parts(self) -> list[ModelFiles]:
        return [part for part in (self.model, self.tokenizer, self.adapter) if part]

    def pin(self, cache: Path) -> Location:
        parts = (found.pin(names, cache) for found, names in self.parts)
        return Location(host_id(), *parts)

    @property
    def has_chat_template(self) -> bool:
        return bool(self._template)

    @cached_property
    def _template(self) -> str:
        return templates.read(*self.tokenizer)

    @property
    def chat_trained(self) -> bool:
        """Whether it was trained on conversations, which a base model that comes with a chat template was not."""
        return templates.is_chat_trained(self._template, self.model, self.tokenizer) or bool(
            self.adapter and self._template
        )

    @property
    def steers(self) -> bool:
        """Whether its `generation_config.json` forces or suppresses tokens."""
        said, start = templates.settings(self.model, weights.GENERATION_CONFIG), "decoder_start_token_id"
        has_own_start = self.config.get("is_encoder_decoder") and said.get(start) not in (None, self.config.get(start))
        return bool(has_own_start) or any(said.get(name) not in (None, []) for name in _STEERING)

    @property
    def decoding(self) -> DecodingSupport:
        return templates.support(self._template, templates.settings(self.model, weights.GENERATION_CONFIG))


def step_of(folder: str, *, bare: bool = False) -> int | None:
    """The step in a checkpoint's name. A `bare` number, as nanotron writes it, counts only where a run is expected."""
    found = _STEP.fullmatch(folder) or (bare and re.fullmatch("([0-9]{1,15})", folder))
    return int(found[1]) if found else None


def naming(given: str) -> Naming:
    """A checkpoint's folder is named with its parent, which is its series."""
    if buckets.is_url(given):
        source = re.sub(f"(/({'|'.join(NESTED)}))?/*$", "", given, count=1)
        run, last = source.split("/")[-2:]
        step = step_of(last)
        return Naming(last, source) if step is None else Naming(f"{run}/{last}", source, run, step)
    path = Path(os.path.normpath(Path(given).expanduser().absolute()))
    if not path.is_dir():
        return Naming(given, given)
    if path.parent.name == HOLDS:  # it is deleted after use, so the checkpoint's own folder is the source
        path = path.parent.with_name(path.name.partition("@")[0])
    outer = next((Path(str(path).removesuffix(f"/{inner}")) for inner in NESTED if path.match(inner)), path)
    path = outer if step_of(outer.name) is not None else path
    real = path if step_of(path.name) is not None else path.resolve()
    step = step_of(real.name, bare=(real.parent / "latest.txt").exists())
    name = f"{path.parent.name}/{path.name}" if step is not None or path.name in _ALIASES else path.name
    return Naming(name, str(path), None if step is None else real.parent.name, step)


def namings(given: Sequence[str]) -> list[Naming]:
    """Folders that would share a name, and runs that would share a series, are told apart by their parents."""

    def claim(each: Naming) -> tuple[str, str]:
        return (f"{each.series}/", str(Path(each.source).parent)) if each.series else (each.name, each.source)

    found = [naming(each) for each in given]
    while clashes := {name for name, count in Counter(name for name, _ in set(map(claim, found))).items() if count > 1}:
        longer = [_with_parent(each) if claim(each)[0] in clashes else each for each in found]
        if longer == found:
            break
        found = longer
    return found


def _with_parent(short: Naming) -> Naming:
    parts = Path(short.source).parts[-len(Path(short.name).parts) - 1 :]
    return replace(short, name=str(Path(*parts)), series=short.series and str(Path(*parts[:-1])))


def inspect(given: str, tokenizer: str | None = None) -> Inspected:
    base = named = repository(given)
    adapter, notes = None, []
    if weights.is_adapter(named.names) or _adapter_is_unmerged(named):
        adapter = named, weights.adapter_files(named.origin, named.names)
        base = _base_of(named)
    elif weights.ADAPTER_CONFIG in named.names:
        notes.append(f"{given} holds an adapter beside full weights. They are taken to include it, so it is left out.")
    model = base, weights.model_files(base.origin, base.names, base.read)
    config = base.read(weights.CONFIG)
    weights.check_generative(given, config)
    places = [repository(tokenizer)] if tokenizer else [named, base]
    place = next((place for place in places if weights.tokenizer_files(place.names)), None)
    if place is None:
        raise InputError(f"{tokenizer or given} has no tokenizer. Name a folder or hub id that has with --tokenizer.")
    vocabulary = place, _tokenizer_files(place, model, config)
    for found, names in filter(None, (model, vocabulary, adapter)):
        found.check(names)
    notes += [note for found, names in filter(None, (model, adapter)) for note in _later_saves(found, names[1])]
    return Inspected(model, vocabulary, adapter, config, tuple(notes))


def _tokenizer_files(place: Repository, model: ModelFiles, config: dict[str, Any]) -> list[str]:
    """A tokenizer's files, with the code and the config that it reads unless the model's files cover them."""
    also = set(weights.tokenizer_code(place.names, place.read))
    if place.origin == model[0].origin:
        also -= set(model[1])
    elif weights.CONFIG in place.names and (
        place.commit or place.read(weights.CONFIG).get("model_type") != config.get("model_type")
    ):
        also.add(weights.CONFIG)
    return sorted({*weights.tokenizer_files(place.names), *also})


def _seconds_later(folder: Repository, name: str, than: str) -> float:
    return folder.path(name).stat().st_mtime - folder.path(than).stat().st_mtime


def _later_saves(found: Repository, chosen: str) -> list[str]:
    """Notes on saves that may be later than the `chosen` one. Refuses a folder where one must be."""
    others = [] if found.commit else weights.other_saves(chosen, found.names, found.read)
    if (index := f"{chosen}.index.json") in others:  # a save in one file deletes shards, but not the reverse
        raise InputError(
            f"{found.origin} holds two saves: {chosen}, and the shards in {index}, which are probably the later one. "
            "Delete the one that is out of date."
        )
    return [
        f"{found.origin} also holds {other}, which is newer than {chosen} and is not read. If it is the save that you "
        f"mean, delete {chosen}."
        for other in others
        if _seconds_later(found, other, chosen) > 0
    ]


def _adapter_is_unmerged(folder: Repository) -> bool:
    """Whether full weights that lie beside an adapter are those of its base. Refuses a folder that leaves it open."""
    if folder.commit or weights.ADAPTER_CONFIG not in folder.names:
        return False
    adapter = next((name for name in folder.names if name.startswith("adapter_model.")), None)
    if adapter is None:
        return False
    names = list(filter(weights.holds_weights, weights.model_files(folder.origin, folder.names, folder.read)))
    base = Path(str(folder.read(weights.ADAPTER_CONFIG).get("base_model_name_or_path"))).expanduser()
    same = filecmp.cmpfiles(folder.origin, base, names, shallow=base.resolve() == Path(folder.origin))[0] == names
    later = min((_seconds_later(folder, adapter, name) for name in names), default=0)
    if same and (later >= 0 or base.resolve() != Path(folder.origin)):
        return True
    if same or later > _ONE_SAVE_SECONDS:
        raise InputError(
            f"{folder.origin} holds an adapter beside full weights, which may or may not include it. If they do, "
            f"delete {weights.ADAPTER_CONFIG}. If not, move the adapter to a folder of its own."
        )
    return False


def _base_of(adapter: Repository) -> Repository:
    config = adapter.read(weights.ADAPTER_CONFIG)
    base, revision = config.get("base_model_name_or_path"), config.get("revision")
    try:
        if not isinstance(base, str) or not base:
            raise InputError("It names none.")
        return repository(f"{base}@{revision}" if revision and not Path(base).is_dir() else base)
    except InputError as error:
        raise InputError(
            f"The base of the adapter {adapter.origin} cannot be found. {error} "
            f"Set base_model_name_or_path in its {weights.ADAPTER_CONFIG}."
        ) from error
