"""JSON values as stored: canonical, compressed and named by their content."""

import hashlib
import json
import sys
import zlib
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from typing import Any

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def digest(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def pack(value: Any) -> bytes:
    return zlib.compress(canonical(value), 3)


def unpack(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))


def set_fields(instance: Any) -> dict[str, Any]:
    """A dataclass's fields less those at their default, so that a new field leaves old hashes as they are."""
    return {
        name: set_fields(value) if is_dataclass(value) else value
        for name, default in _defaults(type(instance))  # type: ignore[arg-type, unused-ignore]
        if (value := getattr(instance, name)) != default or default is MISSING
    }


@cache
def _defaults(kind: type) -> list[tuple[str, Any]]:
    return [(field.name, field.default) for field in fields(kind)]


@dataclass(frozen=True)
class Blob:
    hash: str
    data: bytes

    @classmethod
    def of(cls, value: Any) -> "Blob":
        text = canonical(value)
        return cls(hashlib.sha256(text).hexdigest(), zlib.compress(text, 3))
