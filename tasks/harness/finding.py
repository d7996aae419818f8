"""Finds the lm-eval tasks that `--task` and `--suite` name: by name, in a file, or in a folder."""

from collections.abc import Iterable
from pathlib import Path

from evalq.errors import InputError, suggest
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.harness import index
from evalq.tasks.harness.benchmark import HarnessBenchmark
from evalq.tasks.harness.groups import Resolver, Scored
from evalq.tasks.harness.installed import PREFIX, tasks_folder
from evalq.tasks.suites import Work

_SETTINGS = {"protocol": "harness"}


def _work(scored: Scored, selector: str, prefix: str = "") -> Work:
    """A team's task keeps its name, unless a built-in benchmark has it."""
    benchmark = HarnessBenchmark((prefix or PREFIX * (scored.name in BENCHMARKS)) + scored.name, scored)
    benchmark.check()
    return Work(benchmark, benchmark.ks, task=selector, settings=_SETTINGS)


def _works(found: Iterable[Scored], source: str, mark: str, member: str | None, prefix: str = "") -> list[Work]:
    """What `source` stands for, or one `member` of that. `mark` joins the two in what `--task` takes."""
    by_name = {scored.name: scored for scored in found}
    if not by_name:
        raise InputError(f'{source} has no tasks. List them under "task".')
    if member:
        tasks = {
            name: Scored(name, {name: config}, users=each.users)
            for each in by_name.values()
            for name, config in each.tasks.items()
        }
        by_name = {member: _member(tasks | by_name, source, member)}
    is_whole = len(by_name) == 1 and not member
    return [_work(scored, source if is_whole else source + mark + name, prefix) for name, scored in by_name.items()]


def _member(members: dict[str, Scored], source: str, name: str) -> Scored:
    if name not in members:
        raise InputError(f'{source} has no task "{name}". {suggest(name, members, "Leave out that name.")}')
    return members[name]


def named(task: str) -> list[Work]:
    """Of `lm-eval:NAME`, or of `lm-eval:GROUP/TASK` for one task with its group's settings."""
    name, member = task.removeprefix(PREFIX), None
    if name not in index.built_in():
        name, _, member = name.partition("/")
    return _works(Resolver().named(name), PREFIX + name, "/", member, PREFIX)


def in_file(path: Path, member: str | None) -> list[Work]:
    tasks_folder()  # without lm-eval, say so before anything else
    found = Resolver(lambda: index.of_folder(path.resolve().parent)).in_file(path)
    return _works(found, str(path.absolute()), ":", member)


def in_folder(folder: Path, name: str | None = None) -> list[Work]:
    """One name of a folder, or else all its groups, and the tasks that are in none of them."""
    tasks_folder()
    own = index.of_folder(folder.resolve(), strict=True)
    resolver, source = Resolver(lambda: own), str(folder.absolute())
    if name:
        name, _, member = name.partition("/")
        return _works(resolver.named(name), f"{source}:{name}", "/", member)
    found = {name: list(resolver.named(name)) for name, entry in own.items() if entry.kind != "tag"}
    outer = [name for name in found if name not in resolver.members]
    return [work for name in outer for work in _works(found[name], f"{source}:{name}", "/", None)]


def search(word: str) -> dict[str, index.Entry]:
    """lm-eval's tasks, groups and tags with `word` in their name, the groups first."""
    found = [(name, entry) for name, entry in index.built_in().items() if word.lower() in name.lower()]
    return dict(sorted(found, key=lambda each: (each[1].kind == "task", len(each[0]), each[0])))
