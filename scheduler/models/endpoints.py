"""Where a served model is, and which key goes there. The key itself is never stored."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from evalq.errors import CannotLoadError, InputError


@dataclass(frozen=True)
class Endpoint:
    name: str
    """What the server calls the model."""
    key_id: str | None
    """Of the key that it was submitted with, if any."""
    features: dict[str, Any]
    """What the probe found."""

    def change_from(self, earlier: "Endpoint") -> str | None:
        """In words, what the server now says otherwise about its model."""
        before, now = (
            each.features["description"] | {"replies from": each.features.get("answers_as")} for each in (earlier, self)
        )
        differing = (name for name in now if before.get(name) and now[name] and str(before[name]) != str(now[name]))
        return next((f"{name}: {str(before[name])[:80]}, and now {str(now[name])[:80]}" for name in differing), None)


def name_and_tag(given: str) -> tuple[str, str]:
    model = given.partition(":")[2]
    name, _, tag = model.rpartition("@") if "@" in model else (model, "", "")
    if not name or model.endswith("@"):
        raise InputError(f'"{given}" names no served model. Write it as openai:NAME, or as openai:NAME@TAG.')
    return name, tag


def base_url(given: str | None) -> str:
    """There is no default, so that a forgotten option sends nobody's data to a third party."""
    if not (url := (given or os.environ.get("OPENAI_BASE_URL", "")).strip().rstrip("/")):
        raise InputError("A served model needs --base-url or OPENAI_BASE_URL. OpenAI's is https://api.openai.com/v1.")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        usable = False
    if "@" in url or "?" in url:  # the URL is stored, so it is not repeated here either
        raise InputError("--base-url cannot hold a login or a query. Put the key in OPENAI_API_KEY.")
    if not usable:
        raise InputError(f'"{url}" is no address of a server. Write --base-url as http://HOST:PORT/v1.')
    return url.removesuffix("/completions").removesuffix("/chat") if parts.path else f"{url}/v1"


def api_key() -> str | None:
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError("OPENAI_API_KEY holds a character that no key has. Copy it again.")
    return key or None


@cache
def _hashed(key: str, salt: str) -> str:
    return hashlib.scrypt(key.encode(), salt=salt.encode(), n=1 << 14, r=8, p=1, dklen=6).hex()


def key_id(salt: str) -> str | None:
    """Tells this process's key from others, and cannot be turned back into it."""
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    return _hashed(key, salt) if key else None


def key_for(url: str, endpoint: Endpoint, *, embedded: bool) -> str | None:
    """A worker sends its key only where a submitter with the same key did, or where its own OPENAI_BASE_URL points."""
    if endpoint.key_id is None:
        return None
    configured = not embedded and os.environ.get("OPENAI_BASE_URL", "").rstrip("/") in (url, url.removesuffix("/v1"))
    if (ours := key_id(url)) == endpoint.key_id or (ours and configured):
        return api_key()
    raise CannotLoadError(f"lacks the key for {url}; set OPENAI_API_KEY as it was when the job was submitted")
