"""The stored form of an evaluated shard. Statistics lie apart from text, so that comparing reads no prompt."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import zstandard

from evalq.errors import InputError
from evalq.results.records.exchanges import pack_prompts, unpack_prompts
from evalq.tasks.packing import Blob, canonical, digest, pack, set_fields
from evalq.tasks.records import Instance, Outcome

FORMAT = 2
"""Format 1 keeps an instance's prompt in `text`, and has no stored responses."""


@dataclass(frozen=True)
class Stored:
    n: int
    statistics: bytes
    text: bytes
    prompts: Blob


def check_format(found: int) -> None:
    if found > FORMAT:
        raise InputError(f"This result was stored by a newer evalq (format {found}). Upgrade evalq here.")


def store(outcome: Outcome) -> Stored:
    records, instances = outcome.records, [record.instance for record in outcome.records]
    statistics = {
        "table": outcome.table,
        "left_out": outcome.left_out,
        "signatures": outcome.signatures,
        "prompts": digest([instance.prompt for instance in instances]),
        "truncated": sum(instance.truncated for instance in instances),
        "counts": outcome.counts,
        "metrics": records[0].custom if records else (),
        "ids": [instance.id for instance in instances],
        "shots": [instance.shots for instance in instances],
        "clusters": [record.cluster for record in records],
        "parts": [record.part for record in records],
        "columns": {name: [r.statistics[name] for r in records] for name in (records[0].statistics if records else ())},
    }
    prompts = pack_prompts([instance.prompt for instance in instances])
    return Stored(len(records), pack(statistics), _pack_text(instances), prompts)


def _pack_text(instances: Sequence[Instance]) -> bytes:
    return zstandard.compress(canonical([set_fields(replace(instance, prompt="")) for instance in instances]), 9)


def read_text(text: bytes, prompts: bytes | None = None) -> list[Instance]:
    instances = [Instance(**fields) for fields in json.loads(zstandard.decompress(text))]
    if prompts is None:
        return instances
    return [replace(each, prompt=prompt) for each, prompt in zip(instances, unpack_prompts(prompts), strict=True)]


def without_text(text: bytes) -> bytes:
    """The same instances with their scores, but no prompt, gold answer, output or thought."""
    written: dict[str, Any] = dict.fromkeys(("output", "answer", "thought", "outputs", "samples"))
    return _pack_text([replace(instance, prompt="", gold="", **written) for instance in read_text(text)])
