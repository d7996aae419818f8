"""Finds the rows of a task's split: in the data folder if they are there, else where the task file says."""

import glob
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from evalq.errors import InputError, UnavailableError, describe, suggest
from evalq.tasks.builtin.preparation import FORMATS, STEPS
from evalq.tasks.data.sources import Sources
from evalq.tasks.data.splits import FormOnlyError, Rows
from evalq.tasks.data.text import MAX_FILE_BYTES, Charset, text_lines
from evalq.tasks.files.rows import MAX_DATA_BYTES, read_rows
from evalq.tasks.files.spec import Data, Mirror, Split

_BUILT_IN = Path(__file__).parent.parent / "builtin"  # a task that extends a benchmark needs its files too


def read_split(sources: Sources, folder: Path, data: Data, split: Split) -> Rows:
    """`folder` is the task file's."""
    found = _find(sources, folder, data, split)
    for step in split.prepare or ():
        try:
            rows = list(STEPS[step](found.rows))
        except (LookupError, TypeError, ValueError, AttributeError, SyntaxError) as error:
            raise InputError(
                f"{found.origin} is not in the form that the step {step} reads ({describe(error)}). "
                "docs/reference/benchmarks.md lists its fields."
            ) from None
        if not rows:
            raise InputError(f"the step {step} keeps no row of {found.origin}. Add some.")
        found = replace(found, rows=rows)
    return found


def _find(sources: Sources, folder: Path, data: Data, split: Split) -> Rows:
    hub = split.hub or data.hub
    local = f"{data.local}/{'test' if split is data.test else 'demos'}.jsonl"
    if data.form:
        path = _handed_out(sources, data, split)
        return _copy(sources, [path], split, str(path))
    if data.local and sources.data and (path := sources.data / local).exists():
        return _copy(sources, [path], split, str(path), MAX_FILE_BYTES)
    if not (hub or data.url):
        if not (paths := _matching(folder, split.file) or _matching(_BUILT_IN if data.local else folder, split.file)):
            raise InputError(f"there is no file {folder / split.file}. A path starts from the task file's folder.")
        return replace(_copy(sources, paths, split, split.file), paths=tuple(paths))
    origin, name = f"{hub or data.url}/{split.file}", (hub or "").partition("@")[0]
    if hub and sources.data and (paths := _matching(sources.data / name, split.file)):
        return _copy(sources, paths, split, origin)
    try:
        paths = _download(sources, data, split)
        return (
            _checked(paths, split, origin) if data.test.rows or split.format else _copy(sources, paths, split, origin)
        )
    except UnavailableError as error:
        reason = str(error)
        try:
            if split.mirror:
                return _mirrored(sources, split, split.mirror, origin)
        except UnavailableError as second:
            reason += f". Its mirror fails too: {second}"
        place = f"{name}/{split.file}" if hub and not data.local else local
        advice = f", or put the rows of {name or origin} in $EVALQ_DATA/{place}" if hub or data.local else ""
        raise UnavailableError(f"{reason}. Run `evalq tasks NAME --fetch` where it can be reached{advice}.") from error


def _mirrored(sources: Sources, split: Split, mirror: Mirror, origin: str) -> Rows:
    from huggingface_hub import constants

    from evalq.tasks.data.web import web_file

    path = web_file(sources, mirror.url, mirror.sha256, offline=constants.HF_HUB_OFFLINE)
    if mirror.lines:
        found = Rows([{mirror.lines: line.strip()} for line in text_lines(path)], mirror.url)
    else:
        found = _checked([path], split, mirror.url)
    return replace(found, notes=(f"{origin.partition('@')[0]} is not available, so the rows are from {mirror.url}",))


def _copy(sources: Sources, paths: list[Path], split: Split, origin: str, limit: int = MAX_DATA_BYTES) -> Rows:
    notes: list[str] = []
    own = FORMATS[split.format].read if split.format and FORMATS[split.format].reads_copies else None
    if not (rows := list(own(paths) if own else read_rows(paths, limit, Charset(sources.encoding, notes.append)))):
        raise InputError(f"{origin} holds no rows. Fill it.")
    whole = split.rows in (None, len(rows))
    partial = None if whole else f"the local copy has {len(rows):,} rows, the published split {split.rows:,}"
    return Rows(rows, origin, partial, tuple(notes))


def _checked(paths: list[Path], split: Split, origin: str) -> Rows:
    """A download that is not what was published is damaged, where a user's copy would be partial."""
    try:
        rows = list(FORMATS[split.format].read(paths) if split.format else read_rows(paths, MAX_FILE_BYTES))
    except InputError as error:
        raise UnavailableError(f"{paths[0]} is damaged ({error}); delete it") from error
    if split.rows not in (None, len(rows)):
        raise UnavailableError(f"{paths[0]} has {len(rows):,} rows instead of {split.rows:,}; delete it")
    return Rows(rows, origin)


def _matching(folder: Path, pattern: str) -> list[Path]:
    path = folder / Path(pattern).expanduser()
    if path.is_file():
        return [path]
    found = (folder / name for name in glob.glob(str(Path(pattern).expanduser()), root_dir=folder))  # noqa: PTH207
    return sorted(path for path in found if path.is_file())


def _handed_out(sources: Sources, data: Data, split: Split) -> Path:
    places = [sources.data / (data.local or ""), sources.data] if sources.data else []
    if path := next((path for place in places for path in _matching(place, split.file)), None):
        return path
    folder = f"{data.local}/" if data.local else ""
    raise FormOnlyError(f"its authors hand it out by form ({data.form}). Put {split.file} in $EVALQ_DATA/{folder}.")


def _download(sources: Sources, data: Data, split: Split) -> list[Path]:
    from evalq.tasks.data.hub import hub_file, hub_listing
    from evalq.tasks.data.web import web_file

    if not (hub := split.hub or data.hub):
        files = FORMATS[split.format].files(split.file) if split.format else [split.file]
        return [web_file(sources, f"{data.url}/{file}") for file in files]
    if data.test.rows and "@" in hub and "*" not in split.file:  # pinned and checked, so no listing is needed
        return [hub_file(sources, hub, split.file)]
    repository, listed = hub_listing(sources, hub)
    if found := [hub_file(sources, repository, file) for file in sorted(listed) if fnmatchcase(file, split.file)]:
        return found
    lacks = f"{hub} has no file {split.file}"
    if data.test.rows:
        raise UnavailableError(lacks)
    raise InputError(f"{lacks}. {suggest(split.file, listed, 'Its page lists its files.')}")
