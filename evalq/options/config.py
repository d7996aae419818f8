"""Reads `evalq.toml`, in which a team keeps its defaults, its suites and its rules for single tasks.

A flag wins over the environment, and the environment over the file.
"""

import logging
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from evalq.errors import InputError, describe, redact, suggest
from evalq.options.flags import flags_of, text_type
from evalq.options.verdicts import EveryOption

NAME = "evalq.toml"
MAX_BYTES = 1 << 20
_SECRETS = {"webhook": "EVALQ_WEBHOOK", "notify": "EVALQ_NOTIFY"}
_LOOKS_SECRET = re.compile(r"(?i)(token|password|secret|api_?key)$")
_NEEDS_TRUST = ("allow_code_execution", "trust_remote_code", "base_url", "judge_base_url", "convert")
_OF_ONE_COMMAND = ("name", "step", "rerun", "data_hash", "config")
_PATHS = ("task", "suite", "tokenizer", "stage", "baseline", "judge")
_IN_ENVIRONMENT = {"dtype": "EVALQ_DTYPE", "base_url": "OPENAI_BASE_URL"}
RULES = ("max_drop", "floor", "blocking")
"""The keys of `[tasks.NAME]` that concern its verdict. The others are its settings."""


@dataclass(frozen=True)
class Config:
    path: Path | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    suites: Mapping[str, Any] = field(default_factory=dict)
    tasks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    def defaults(self) -> dict[str, Any]:
        """Its options, less those that the environment sets."""
        from dotenv import dotenv_values

        environment = {**dotenv_values(".env", encoding="utf-8-sig"), **os.environ} if self.options else {}
        return {
            name: value for name, value in self.options.items() if not environment.get(_IN_ENVIRONMENT.get(name, ""))
        }


def load(given: Path | None = None) -> Config:
    """The file that `--config` or EVALQ_CONFIG names, or else the nearest in the working folder or above it."""
    named = given or os.environ.get("EVALQ_CONFIG")
    if named and not Path(named).expanduser().is_file():
        raise InputError(f"There is no file {named}. Correct --config or EVALQ_CONFIG.")
    found = (folder / NAME for folder in (Path.cwd(), *Path.cwd().parents) if os.path.isfile(folder / NAME))  # noqa: PTH113
    path = Path(named).expanduser().absolute() if named else next(found, None)
    if path and not named and path.stat().st_uid not in (0, os.getuid()):  # it may name a task whose scorer is code
        raise InputError(f"{path} belongs to another user. If you trust it, add --config {path}.")
    return _read(path, path.stat().st_mtime_ns, bool(named)) if path else Config()


@lru_cache(1)
def _read(path: Path, modified: int, trusted: bool) -> Config:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of 1 MiB. Move what is no setting out of it.")
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read ({describe(error)}). Fix it, and save it as UTF-8.") from None
    suites, tasks = (_tables(given.pop(name, {}), f"{path}, [{name}]") for name in ("suites", "tasks"))
    _refuse_secrets(path, [given, suites, tasks])
    options = {key.replace("-", "_"): value for key, value in given.items()}
    checked = {name: _option(path, name, value, trusted) for name, value in options.items()}
    for name, rules in tasks.items():
        _check_rules(rules, f"{path}, [tasks.{name}]")
    logging.getLogger("evalq.config").info("using %s", path)
    return Config(path, checked, suites, {str(_from(path, name)): _snake(rules) for name, rules in tasks.items()})


def _snake(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _tables(given: object, where: str) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InputError(
            f"{where} should hold one table for each name. For the default to run, write `task` or `suite`."
        )
    return given


def _refuse_secrets(path: Path, value: object, key: str = "") -> None:
    if (
        key in _SECRETS
        or _LOOKS_SECRET.search(key)
        or (isinstance(value, str) and "://" in value and redact(value) != value)
    ):
        where = _SECRETS.get(key, "the environment")
        raise InputError(f'{path} is meant to be shared, and "{key}" is a secret. Put it in {where}, or in .env.')
    for name, each in (
        value.items() if isinstance(value, dict) else ((key, each) for each in value) if isinstance(value, list) else ()
    ):
        _refuse_secrets(path, each, name)


def _from(path: Path, value: Any) -> Any:
    """A path in the file starts from the file's folder."""
    if isinstance(value, list):
        return [_from(path, each) for each in value]
    is_there = isinstance(value, str) and os.path.exists(path.parent / value.partition(":")[0])  # noqa: PTH110
    return str(path.parent / value) if is_there and re.search(r"[./]", value) else value


def _option(path: Path, name: str, value: Any, trusted: bool) -> Any:
    from pydantic import TypeAdapter, ValidationError

    flags = {key: flag for key, flag in flags_of(EveryOption).items() if key not in _OF_ONE_COMMAND}
    if name not in flags:
        advice = suggest(name, [*flags, "suites", "tasks"], "docs/reference/settings.md lists the keys.")
        raise InputError(f'{path} has the key "{name}", which evalq does not know. {advice}')
    if name in _NEEDS_TRUST and value and not trusted:
        raise InputError(
            f'{path} sets "{name}", which a file that was merely found may not. If you trust it, add --config {path}.'
        )
    kind, value = text_type(EveryOption, name), _from(path, value) if name in _PATHS else value
    if name == "tags" and isinstance(value, dict):
        return {key: str(each) for key, each in value.items()}
    if kind == list[str]:
        value = [str(each) for each in value] if isinstance(value, list) else [str(value)]
    try:
        value = path.parent / value if kind is Path and isinstance(value, str) else value
        return flags[name].read(TypeAdapter(kind).validate_python(value, strict=True))
    except ValidationError as error:
        raise InputError(f'{path}, key "{name}": {error.errors()[0]["msg"].replace("Input", "it")}.') from None


def _check_rules(given: object, where: str) -> None:
    if not isinstance(given, dict):
        raise InputError(f"{where} should be a table, with keys such as max_drop.")
    for name, value in _snake(given).items():
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < float("inf")
        if name == "blocking" and not isinstance(value, bool):
            raise InputError(f'{where}, key "blocking": it should be true or false.')
        if name in ("max_drop", "floor") and not (is_number and (name == "floor" or value >= 0)):
            raise InputError(f'{where}, key "{name}": it should be a number, in the unit that a report prints.')
