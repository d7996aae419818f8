"""Suites: lists of tasks, each with its settings, and a headline. Built-in ones and users' have the same form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_type_hints

from pydantic import create_model

from evalq.errors import InputError, suggest
from evalq.tasks.benchmark import Benchmark
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.yaml_file import read_yaml
from evalq.tasks.files.sections import Count, Ks, Section, Text, Texts, checked
from evalq.tasks.headline import Headline, Member
from evalq.tasks.protocols import protocol_named

Settings = Mapping[str, Any]
"""What is set for one task: `k`, `form`, and fields of `Conditions`."""


@dataclass(frozen=True)
class Work:
    """A benchmark that was asked for, and how it is to run."""

    benchmark: Benchmark
    ks: tuple[int, ...]
    named: bool = False
    """Asked for by `--task`, not as one of a suite."""
    limit: int | None = None
    """The suite's own limit, which `--limit` overrides."""
    task: str | None = None
    """What `--task` takes for this benchmark alone, if not its name."""
    settings: Settings = field(default_factory=dict)
    """Further fields of `Conditions` that the suite sets."""
    sets_k: bool = False
    """The suite gives `ks`, which are otherwise the benchmark's own."""
    headlines: tuple[Headline, ...] = ()
    """Those of the users' suites that hold it."""

    def under(self, settings: Settings) -> "Work":
        """This work with `settings` in the place of its own."""
        conditions = dict(settings)
        ks, limit = tuple(conditions.pop("k", self.ks)), conditions.pop("limit", self.limit)
        if self.benchmark.zero_shot_only and any(ks):
            raise InputError(f"{self.benchmark.name} is zero-shot only. Leave out k.")
        sets_k = self.sets_k or "k" in settings
        return replace(self, ks=ks, limit=limit, sets_k=sets_k, settings={**self.settings, **conditions})


_FIELDS: dict[str, Any] = {
    "k": (Ks | None, None),
    **{name: (kind | None, None) for name, kind in get_type_hints(Conditions).items() if name != "judge"},
    "limit": (Count | None, None),
    "form": (Literal["trained"] | None, None),
}
_Settings: Any = create_model("Settings", __base__=Section, **_FIELDS)


class _Entry(_Settings):  # type: ignore[misc]
    task: Texts | None = None
    suite: Text | None = None
    best_of: Text | None = None


class _HeadlineRule(Section):
    about: Text | None = None
    metric: Texts | None = None
    without: Texts | None = None
    parts_alike: bool = False


class _File(_Settings):  # type: ignore[misc]
    about: str = "your own suite"
    headline: _HeadlineRule = _HeadlineRule()
    tasks: list[Any]


@dataclass(frozen=True)
class SuiteSpec:
    """A suite as it is written, before its tasks are looked up."""

    name: str
    given: object
    """A list of entries, or a mapping that has that list under `tasks`."""
    folder: Path
    """Where its paths start."""
    where: str
    """What messages call it."""


@dataclass(frozen=True)
class Suite:
    about: str
    work: tuple[Work, ...]
    headline: Headline


def task_settings(given: object, where: str) -> Settings:
    """The checked settings of one task."""
    return _settings_of(checked(_Settings, given, where), where)


def _settings_of(section: Section, where: str) -> Settings:
    settings = {name: getattr(section, name) for name in _Settings.model_fields if name in section.model_fields_set}
    try:
        protocol_named(Conditions(**{name: settings[name] for name in settings.keys() - {"k", "form"}}).protocol)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return settings


def read_suite(path: Path, name: str) -> SuiteSpec:
    given = read_yaml(path)
    if isinstance(given, dict) and isinstance(given.get("tasks"), dict):
        given = [f"{path.name}:{member}" for member in given["tasks"]]
    if isinstance(given, dict) and {"shape", "extends"} & set(given):
        raise InputError(f"{path} is a task. Use --task {path}.")
    return SuiteSpec(name, given, path.parent, str(path))


def is_suite(given: object) -> bool:
    """Whether the content of a file is a suite, and not a task or a family of tasks."""
    return isinstance(given.get("tasks") if isinstance(given, dict) else given, list)


def build(
    spec: SuiteSpec,
    tasks_named: Callable[[str, Path], Iterable[Work]],
    suite_named: Callable[[str, Path], Sequence[Work]],
) -> Suite:
    """Looks up a suite's entries. The two functions take a name or a path, and the folder where paths start."""
    given = spec.given if isinstance(spec.given, dict) else {"tasks": spec.given}
    if not (is_suite(given) and given["tasks"]):
        raise InputError(f"{spec.where} is not a list of tasks. Write one a line, as `- lambada` or `- my.yaml`.")
    file = checked(_File, given, spec.where)
    shared, work, members = _settings_of(file, spec.where), [], dict[str, Member]()
    for number, listed in enumerate(file.tasks, 1):
        where = f"Entry {number} of {spec.where}"
        entry = checked(_Entry, {"task": listed} if isinstance(listed, str) else listed, where)
        own = _settings_of(entry, where)
        try:
            if bool(entry.task) == bool(entry.suite):
                raise InputError('it needs one of the fields "task" and "suite".')
            found = [each for task in entry.task or () for each in tasks_named(task, spec.folder)]
            for each in found or suite_named(str(entry.suite), spec.folder):
                zero_shot = {"k": each.ks} if each.benchmark.zero_shot_only else {}
                work.append(each := each.under({**shared, **zero_shot, **own}))
                members[each.benchmark.name] = _member(each, entry.best_of, members.get(each.benchmark.name))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    rule = file.headline
    for name in set(rule.without or ()) - members.keys():
        advice = suggest(name, members, "Remove it.")
        raise InputError(f'{spec.where}, field "headline.without": the suite has no "{name}". {advice}')
    counted = tuple(member for name, member in members.items() if name not in (rule.without or ()))
    headline = Headline(spec.name, counted, tuple(rule.metric or ()), rule.about, rule.parts_alike)
    return Suite(file.about, tuple(work), headline)


def _member(work: Work, best_of: str | None, earlier: Member | None) -> Member:
    """A benchmark counts in the headline once, at its largest k."""
    benchmark, k = work.benchmark, max(*work.ks, earlier.k if earlier else 0)
    protocol, chat = work.settings.get("protocol"), work.settings.get("chat_template") is True
    return Member(benchmark.name, k, benchmark.metric, work.limit, protocol, chat, best_of)
