"""Resolves a task, a group or a tag into the things that get one score each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evalq.errors import InputError, suggest
from evalq.tasks.harness import index
from evalq.tasks.harness.configs import Config, Reader, listed
from evalq.tasks.harness.installed import tasks_folder

_OF_GROUPS = ("group", "group_alias", "task", "aggregate_metric_list", "metadata")


@dataclass(frozen=True)
class Scored:
    """A task, or a group that has a score of its own."""

    name: str
    tasks: dict[str, Config]
    """By name, the whole config of each task, with its groups' settings."""
    aggregates: tuple[Config, ...] = ()
    """A group's `aggregate_metric_list`."""
    users: bool = False
    """Some of it comes from a file that is not lm-eval's own."""


class Resolver:
    """Looks a name up among a user's files first, and then among lm-eval's."""

    def __init__(self, own: Callable[[], index.Index] = dict) -> None:
        self._make_own, self._read = own, Reader()
        self.members: set[str] = set()
        """The names that were met inside a group."""

    @cached_property
    def _own(self) -> index.Index:
        return self._make_own()

    def _entry(self, name: str) -> index.Entry | None:
        return self._own.get(name) or index.built_in().get(name)

    def named(self, name: str, settings: Config | None = None, within: tuple[str, ...] = ()) -> Iterator[Scored]:
        if not (entry := self._entry(name)):
            advice = suggest(name, [*self._own, *index.built_in()], "`evalq tasks lm-eval:WORD` searches them.")
            where = f", which the group {within[-1]} lists" if within else ""
            raise InputError(f'lm-eval has no task, group or tag "{name}"{where}. {advice}')
        self.members |= {name} if within else set()
        if entry.kind != "tag":
            yield from self.in_file(Path(entry.file), settings, within)
        for member in sorted(entry.members) if entry.kind == "tag" else ():
            yield from self.named(member, settings, within)

    def in_file(self, path: Path, settings: Config | None = None, within: tuple[str, ...] = ()) -> Iterator[Scored]:
        config, users = self._read(path), not path.resolve().is_relative_to(tasks_folder())
        if (name := index.name_of(config)) is None:
            raise InputError(
                f'{path} needs one name under "task" or "group". Give a file that includes it, or add one.'
            )
        if index.is_group(config):
            yield from self._group(name, config, settings or {}, within, users)
        else:
            yield _task(name, config | (settings or {}), users)

    def _group(self, name: str, config: Config, outer: Config, within: tuple[str, ...], users: bool) -> list[Scored]:
        """A group with no score of its own stands for its members."""
        if name in within:
            raise InputError(f"The group {name} holds itself. Remove that entry.")
        if not isinstance(config.get("task"), list):
            raise InputError(f'The group {name} needs a list under "task". In a task, write "tag" for "group".')
        settings = {key: value for key, value in config.items() if key not in _OF_GROUPS} | outer
        members = [each for item in config["task"] for each in self._member(item, settings, (*within, name), users)]
        users = users or any(member.users for member in members)
        if not (aggregates := listed(config.get("aggregate_metric_list"))):
            return [Scored(each.name, each.tasks, each.aggregates, users) for each in members]
        if not all(isinstance(each, dict) and "metric" in each for each in aggregates):
            raise InputError(f'Each entry of the "aggregate_metric_list" of {name} needs a "metric". Add it.')
        return [
            Scored(name, {key: task for each in members for key, task in each.tasks.items()}, (*aggregates,), users)
        ]

    def _member(self, item: object, settings: Config, within: tuple[str, ...], users: bool) -> Iterator[Scored]:
        item = {"task": item} if isinstance(item, str) else item
        if not (isinstance(item, dict) and (name := index.name_of(item))):
            raise InputError(f'The group {within[-1]} lists {repr(item)[:60]}. Give a name, or a mapping with "task".')
        own = {key: value for key, value in item.items() if key not in ("group", "task")}
        is_inline = "group" in item and "task" in item
        if not is_inline and (self._entry(name) or not (own or "group" in item)):
            yield from self.named(name, settings | own, within)
        elif "group" in item:
            yield from self._group(f"{within[-1]}::{name}", item, settings, within, users)
        else:
            yield _task(f"{within[-1]}::{name}", settings | own, users)


def _task(name: str, config: Config, users: bool) -> Scored:
    kept = {key: value for key, value in config.items() if key not in ("tag", "group", "task_list")}
    return Scored(name, {name: kept | {"task": name}}, users=users)
