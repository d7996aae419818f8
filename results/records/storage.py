"""The stored form of an evaluated shard. Statistics lie apart from text, so that comparing reads no prompt."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from evalq.errors import InputError
from evalq.results.records.exchanges import pack_prompts, unpack_prompts
from evalq.tasks.packing import Blob, canonical, digest, pack, set_fields, zstd
from evalq.tasks.records import Instance, Outcome

FORMAT = 2
"""Format 1 keeps an instance's prompt in `text`, and has no stored responses."""
_SCORED = ("id", "row_id", "part", "correct", "logprob", "scores", "shots", "truncated", "finish_reason", "cause")


@dataclass(frozen=True)
class Stored:
    """An evaluated shard, packed for the ledger."""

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
        "declared": [asdict(metric) for metric in outcome.metrics],
        "ids": [instance.id for instance in instances],
        "shots": [instance.shots for instance in instances],
        "clusters": [record.cluster for record in records],
        "parts": [record.part for record in records],
        "columns": {name: [r.statistics[name] for r in records] for name in (records[0].statistics if records else ())},
    }
    prompts = pack_prompts([instance.prompt for instance in instances])
    return Stored(len(records), pack(statistics), _pack_text(instances), prompts)


def _pack_text(instances: Sequence[Instance]) -> bytes:
    return zstd.compress(canonical([set_fields(replace(instance, prompt="")) for instance in instances]), 9)


def read_text(text: bytes, prompts: bytes | None = None) -> list[Instance]:
    instances = [Instance(**fields) for fields in json.loads(zstd.decompress(text))]
    if prompts is None:
        return instances
    return [replace(each, prompt=prompt) for each, prompt in zip(instances, unpack_prompts(prompts), strict=True)]


def without_text(text: bytes) -> bytes:
    """The same instances with their scores, and none of what was asked or written."""
    blank = Instance("", "", "", None, None, None, 0)
    return _pack_text([replace(blank, **{name: getattr(each, name) for name in _SCORED}) for each in read_text(text)])
