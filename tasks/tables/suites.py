"""Finds the files of a suite's tables: in the data folder if the suite is there, else where they are published."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

from evalq.errors import EvalqError, InputError, UnavailableError, suggest
from evalq.tasks.data.hub import hub_file, hub_listing
from evalq.tasks.data.openml import openml_tasks
from evalq.tasks.data.sources import Sources
from evalq.tasks.data.web import web_file
from evalq.tasks.tables.layouts import FEATURE_LIST, listed_tables, released_table
from evalq.tasks.tables.members import Member, members, named
from evalq.tasks.tables.prepare import TableFile

Located = dict[str, TableFile | UnavailableError]
_RELEASE = "mlfoundations/tabula-8b-eval-suite"


def locate_suite(sources: Sources, suite: str) -> Located:
    return _local(sources, suite) or _download(sources, suite, members(suite))


def locate_table(sources: Sources, wanted: str) -> Located:
    suite = wanted.partition("/")[0]
    local, listed = _local(sources, suite), {member.name: member for member in members(suite)}
    found = named(list(local), wanted) or named(list(listed), wanted)
    if len(found) > 1:
        raise InputError(f'"{wanted}" may mean {" or ".join(found)}. Give the whole name.')
    if not found:
        advice = suggest(wanted, [*local, *listed], f"`evalq tasks {suite} --tables` lists them.")
        raise InputError(f'There is no table "{wanted}". {advice}')
    return {found[0]: local[found[0]]} if found[0] in local else _download(sources, suite, [listed[found[0]]])


def locate_openml(sources: Sources, ids: dict[str, int]) -> Located:
    tasks = openml_tasks(sources, list(ids.values()))
    located: Located = {}
    for name, number in ids.items():
        task = tasks[number]
        if isinstance(task, UnavailableError):
            located[name] = task
        else:
            located[name] = TableFile(task.path, task.target, "number" if task.regression else "classes")
    return located


def _local(sources: Sources, suite: str) -> Located:
    if sources.data is None:
        return {}
    folder = sources.data / suite
    if (folder / "targets.csv").exists():
        return {f"{suite}/{name}": table for name, table in listed_tables(folder).items()}
    return {
        path.parent.relative_to(sources.data).as_posix(): _attempt(partial(released_table, path.parent))
        for path in sorted(folder.rglob(FEATURE_LIST))
    }


def _attempt(find: Callable[[], TableFile]) -> TableFile | UnavailableError:
    try:
        return find()
    except EvalqError as error:
        return UnavailableError(str(error))


def _download(sources: Sources, suite: str, wanted: Sequence[Member]) -> Located:
    if wanted[0].source.isdigit():
        located = locate_openml(sources, {member.name: int(member.source) for member in wanted})
    elif wanted[0].source:
        located = {member.name: _attempt(partial(_from_web, sources, member)) for member in wanted}
    else:
        located = _from_release(sources, wanted)
    advice = f"Run `evalq tasks --fetch` where it can be reached, or put the tables in $EVALQ_DATA/{suite}/."
    return {
        name: UnavailableError(f"{str(table).rstrip('.')}. {advice}") if isinstance(table, UnavailableError) else table
        for name, table in located.items()
    }


def _from_web(sources: Sources, member: Member) -> TableFile:
    return TableFile(web_file(sources, member.source), member.target, "classes")


def _from_release(sources: Sources, wanted: Sequence[Member]) -> Located:
    try:
        repository, files = hub_listing(sources, _RELEASE)
    except UnavailableError as error:
        return {member.name: error for member in wanted}
    by_folder = defaultdict(list)
    for file in map(PurePosixPath, files):
        if file.suffix in (".csv", ".yaml") or file.name == FEATURE_LIST:
            by_folder[str(file.parent)].append(str(file))

    def fetch(name: str) -> TableFile:
        paths: list[Path] = [hub_file(sources, repository, file) for file in by_folder[name]]
        if not paths:
            raise UnavailableError(f"{_RELEASE} has no folder {name}")
        return released_table(paths[0].parent)

    return {member.name: _attempt(partial(fetch, member.name)) for member in wanted}
