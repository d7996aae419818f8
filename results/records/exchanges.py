"""The stored form of a model's responses. Which questions they answer lies apart, so that submit reads no more."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import TypeAdapter

from evalq.results.records.scores import Cost
from evalq.tasks.packing import Blob, canonical, pack, unpack, zstd
from evalq.tasks.records import Exchange
from evalq.tasks.requests import Generated

_EXCHANGES = TypeAdapter(list[Exchange])
_OUTPUT = TypeAdapter(Generated)


def pack_output(output: Generated) -> bytes:
    return zstd.compress(canonical(_OUTPUT.dump_python(output, exclude_defaults=True)))


def unpack_output(data: bytes) -> Generated:
    return _OUTPUT.validate_python(json.loads(zstd.decompress(data)))


def pack_prompts(prompts: Sequence[str]) -> Blob:
    """Checkpoints of one run get the same prompts, so these are stored by content.

    Zstandard's window spans many prompts, so a demonstration that they share is kept once.
    """
    text = canonical(["prompts", *prompts])
    return Blob(hashlib.sha256(text).hexdigest(), zstd.compress(text, 9))


def unpack_prompts(data: bytes) -> list[str]:
    return list(json.loads(zstd.decompress(data))[1:])


@dataclass(frozen=True)
class Batch:
    """The exchanges that one claim of a shard gave."""

    questions: bytes
    data: bytes
    prompts: Blob

    @classmethod
    def of(cls, by_question: Mapping[str, Exchange]) -> Self:
        exchanges = list(by_question.values())
        questions = {"keys": list(by_question), "left_out": [key for key, each in by_question.items() if each.left_out]}
        data = _EXCHANGES.dump_python(exchanges, exclude={"__all__": {"prompt"}}, exclude_defaults=True)
        prompts = pack_prompts([exchange.prompt for exchange in exchanges])
        return cls(pack(questions), zstd.compress(canonical(data), 9), prompts)

    def read(self) -> dict[str, Exchange]:
        rows = zip(json.loads(zstd.decompress(self.data)), unpack_prompts(self.prompts.data), strict=True)
        exchanges = _EXCHANGES.validate_python([row | {"prompt": prompt} for row, prompt in rows])
        return dict(zip(unpack(self.questions)["keys"], exchanges, strict=True))


@dataclass(frozen=True)
class Answered:
    batch: Batch
    cost: Cost
    environment: dict[str, str]


def unanswered(questions: Iterable[str], stored: Iterable[bytes]) -> list[int]:
    """The positions of the questions that none of the batches' `questions` lists. None if the shard is left out."""
    asked, batches = list(questions), list(map(unpack, stored))
    if any(set(batch["left_out"]).intersection(asked) for batch in batches):
        return []
    known = {key for batch in batches for key in batch["keys"]}
    return [at for at, key in enumerate(asked) if key not in known]


def exchanges_for(questions: Iterable[str], batches: Sequence[Batch]) -> list[Exchange]:
    """Those that answer the questions, in their order. Of two to one question, the earlier counts."""
    known = {key: exchange for batch in reversed(batches) for key, exchange in batch.read().items()}
    return [known[key] for key in questions if key in known]
