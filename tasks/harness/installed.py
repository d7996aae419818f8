"""The installed lm-eval, found without importing it."""

from functools import cache
from importlib import metadata, util
from pathlib import Path

from evalq.errors import InputError

VERSION = "0.4.13"
"""The bridge calls private parts of lm-eval, which change between its releases."""
PREFIX = "lm-eval:"


def problem() -> str | None:
    """Why lm-eval's tasks cannot run here, if they cannot."""
    try:
        found = metadata.version("lm-eval")
    except metadata.PackageNotFoundError:
        found = None
    state = f"{found} is installed" if found else "it is not installed"
    advice = 'Run: pip install "evalq[lm-eval]"'
    return None if found == VERSION else f"lm-eval's tasks need lm-eval {VERSION}, and {state}. {advice}"


@cache
def tasks_folder() -> Path:
    """The folder of lm-eval's own task files."""
    spec = util.find_spec("lm_eval")
    if (reason := problem()) or not (spec and spec.origin):
        raise InputError(reason or "The package lm_eval cannot be found. Install lm-eval again.")
    return Path(spec.origin).resolve().parent / "tasks"
