"""Freezes a text benchmark: picks its instances, draws their demonstrations and cuts them into shards."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from itertools import islice
from pathlib import Path

from evalq.errors import InputError
from evalq.tasks.benchmark import Frozen, Shard
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.packing import Blob, digest, set_fields
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.prompting.shots import renumbered, shuffled
from evalq.tasks.text.definition import UNPROMPTED, Shape, TextDefinition
from evalq.tasks.text.draws import Draw, Drawing, Examples, draw, shortfall

SplitReader = Callable[[Sources, int | None], Examples]
"""Reads a split, given the number of instances that will be taken from it."""
_UNSTORED = ("plain", "shown")


@dataclass(frozen=True)
class Style:
    """One way to prompt for a benchmark."""

    definition: TextDefinition
    test: SplitReader
    pool: SplitReader
    drawing: Drawing
    decoding: Decoding
    metrics: tuple[str, ...] = ()


@dataclass(frozen=True)
class TextBenchmark:
    name: str
    about: str
    ks: tuple[int, ...]
    style: Style
    few_shot: Style
    """Takes the place of `style` from k = 1."""
    chat: tuple[Style, ...]
    """Those two under a chat template, if they differ there."""
    lm_eval: Style
    note: str | None
    shard_size: int
    topic: str
    size: str
    is_conversation: bool = False
    higher_is_better: dict[str, bool] = field(default_factory=dict)
    private: bool = False
    recipe: str = ""
    """A hash of all that its file says about prompts and scores."""
    files: Callable[[Iterable[Path]], dict[str, str]] | None = None
    """Of a user's task: the files that travel with its results, given its data files."""

    @property
    def metric(self) -> str:
        return self.style.definition.metric

    @property
    def zero_shot_only(self) -> bool:
        return self.style.definition.shape in UNPROMPTED or self.is_conversation

    def texts(self, sources: Sources, conditions: Conditions) -> dict[str, str]:
        return _texts(self._style(0, conditions).test(sources, None))

    def alias(self, sources: Sources, conditions: Conditions) -> str | None:
        """Returns what `Frozen.rows` is under a small limit, if that is not the digest of `texts`."""
        name = self._style(0, conditions).test(sources, 1).name
        return name() if name else None

    def freeze(self, sources: Sources, ks: Sequence[int], conditions: Conditions) -> list[Frozen]:
        read = cache(lambda reader: reader(sources, conditions.limit))
        hashed = cache(lambda reader: sha256(json.dumps(read(reader).split.rows, default=str).encode()).hexdigest())

        def frozen(k: int) -> Frozen:
            style = self._style(k, conditions)
            readers = [style.test, style.pool] if k and self.files else [style.test]
            return replace(
                self._freeze(read, k, conditions),
                version=self.recipe and digest([self.recipe, *map(hashed, readers)])[:16],
                higher_is_better=self.higher_is_better,
                private=self.private,
                files=self.files(path for each in readers for path in read(each).split.paths) if self.files else {},
            )

        return list(map(frozen, ks))

    def _style(self, k: int, conditions: Conditions) -> Style:
        if conditions.rules.prompts == "lm-eval":
            return self.lm_eval
        in_chat = conditions.chat_template or self.style.decoding.under(conditions).needs_chat
        return (self.chat if in_chat and self.chat else (self.style, self.few_shot))[k > 0]

    def _freeze(self, read: Callable[[SplitReader], Examples], k: int, conditions: Conditions) -> Frozen:
        protocol, style = conditions.rules, self._style(k, conditions)
        test, stream = read(style.test), style.definition.shape is Shape.STREAM
        if k and test.at(0).messages:
            raise InputError(f"{self.name} has whole conversations, so it takes no demonstrations. Use --k 0.")
        pool = read(style.pool) if k else test
        size = len(test.rows)
        order = shuffled(size, conditions.seed, "instances") if protocol.shuffled and not stream else range(size)
        # A short local copy must not stop a suite, whose k the user did not choose.
        lenient = bool(pool.split.partial or test.split.partial) and k in self.ks
        draws = draw(
            self.name, list(islice(order, conditions.limit)), test, pool, k, style.drawing, conditions, lenient
        )

        shards = []
        for start in range(0, len(draws), self.shard_size):
            in_shard = draws[start : start + self.shard_size]
            blob = _blob(in_shard, test, pool, [test.at(index).context for index in range(start * stream)])
            shards.append(Shard(blob, len(in_shard), f"instances {start + 1} to {start + len(in_shard)}"))

        definition = replace(
            style.definition,
            beams=protocol.beams,
            window=protocol.text_window,
            max_length=conditions.max_length,
            overflow=protocol.overflow,
            chat=(conditions.chat_template or style.definition.chat) and style.definition.shape not in UNPROMPTED,
            tools=any(test.at(one.instance).tools for one in draws),
            prefill=any(_is_started(test.at(one.instance).messages) for one in draws),
        )
        partial, origin = test.split.partial, test.split.origin
        notes = (
            self.note,
            *dict.fromkeys(test.split.notes + pool.split.notes),
            partial and f"partial: {partial}",
            pool.split.origin != origin and pool.split.partial and f"demonstrations: {pool.split.partial}",
            shortfall(self.name, draws, k),
        )
        kept = tuple(note for note in notes if note)
        rows = _name(test, read(self._style(0, conditions).test)) if test.name else digest(_texts(test))
        decoding = set_fields(style.decoding)
        stored = set_fields(definition) | ({"decoding": decoding} if decoding else {})
        frozen = Frozen(k, stored, tuple(shards), kept, bool(partial), rows=rows, split=origin, metrics=style.metrics)
        return frozen if stream else replace(frozen, row_ids=_row_ids(test, draws))


def _is_started(messages: str | None) -> bool:
    return bool(messages) and json.loads(str(messages))[-1]["role"] == "assistant"


def _name(test: Examples, zero_shot: Examples) -> str:
    """A contamination check is of the zero-shot texts, and holds for other prompts over the same rows."""
    name = zero_shot.name if zero_shot.name and zero_shot.split.rows == test.split.rows else test.name
    return name() if name else ""


def _row_ids(examples: Examples, draws: list[Draw]) -> Blob | None:
    rows = {str(one.instance): examples.split.rows[one.instance] for one in draws}
    ids = {name: str(row["id"]) for name, row in rows.items() if row.get("id") is not None}
    return Blob.of(ids) if ids else None


def _texts(examples: Examples) -> dict[str, str]:
    return {str(index): examples.plain(index) for index in range(len(examples.rows))}


def _blob(draws: list[Draw], test: Examples, pool: Examples, before: list[str]) -> Blob:
    used, shots = renumbered([one.shots for one in draws])
    items = [
        {
            "id": str(one.instance),
            "example": {
                name: value for name, value in set_fields(test.at(one.instance)).items() if name not in _UNSTORED
            },
            "shots": positions,
            "cluster": one.block or test.at(one.instance).group or str(one.instance),
        }
        for one, positions in zip(draws, shots, strict=True)
    ]
    return Blob.of({"items": items, "demonstrations": [pool.at(shot).demonstration for shot in used], "before": before})
