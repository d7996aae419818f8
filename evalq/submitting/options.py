"""The options of a submit, checked and sorted into what is asked and how models are run."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from evalq.errors import InputError, suggest
from evalq.options import Given, fields_of, origin
from evalq.options.config import RULES
from evalq.options.evaluation import Dtype
from evalq.options.flags import listed, listed_ks
from evalq.results.verdicts.verdict import Rule, Thresholds
from evalq.scheduler.models.refs import DEFAULT_BACKEND
from evalq.scheduler.queue import plan
from evalq.scheduler.queue.jobs import DEFAULT_QUEUE
from evalq.tasks.conditions import Conditions
from evalq.tasks.selection import benchmark_name, benchmark_named, select
from evalq.tasks.suites import SuiteSpec, task_settings
from evalq.workers.backends import CHECKPOINT_BACKENDS

MAX_NUMBER = 10**9


def check_queue(queue: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", queue):
        raise InputError(f'"{queue}" is no name for a queue. Use up to 64 letters, digits, dots and dashes.')


@dataclass(frozen=True)
class Handling:
    """How models are run and labelled, as opposed to what they are asked."""

    dtype: str | None = None
    tokenizer: str | None = None
    trust_remote_code: bool = False
    gpus: str | None = None
    series: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    rerun: bool = False
    allow_code_execution: bool = False
    backend: str = DEFAULT_BACKEND
    base_url: str | None = None
    judge: str | None = None
    judge_base_url: str | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None and self.dtype not in get_args(Dtype):
            raise InputError(f'There is no dtype "{self.dtype}". Choose one of {", ".join(get_args(Dtype))}.')
        if self.backend not in CHECKPOINT_BACKENDS:
            raise InputError(
                f"--backend is {' or '.join(CHECKPOINT_BACKENDS)}. For a server, give --model openai:NAME."
            )
        check_queue(self.queue)
        if abs(self.priority) > MAX_NUMBER:
            raise InputError(f"--priority lies within ±{MAX_NUMBER:,}. A higher one runs first.")
        for name in self.tags:
            if not re.fullmatch(r"(?!mlflow\.|evalq\.)\w[\w .-]{0,200}", name):
                raise InputError(
                    f'"{name}" cannot name a tag. Use letters, digits, spaces, dots and dashes, and do not start with '
                    "mlflow. or evalq."
                )


def suite_specs(options: Mapping[str, Any]) -> tuple[SuiteSpec, ...]:
    """The suites of the team's file."""
    config = origin(options).config
    return tuple(
        SuiteSpec(name, given, config.folder, f"{config.path}, [suites.{name}]")
        for name, given in config.suites.items()
    )


def _task_settings(options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By task, what the team's file sets besides its rules. A name or a key that means nothing is refused."""
    config, found = origin(options).config, {}
    known = [*RULES, "k", "form", *(field.name for field in fields(Conditions))]
    for task, given in config.tasks.items():
        where = f"{config.path}, [tasks.{task}]"
        for key in given.keys() - known:
            raise InputError(f'{where} has the key "{key}". {suggest(key, known, "The keys are " + ", ".join(known))}')
        found[task] = {key: value for key, value in given.items() if key not in RULES}
        task_settings(found[task], where)
    return found


def selection_of(options: Mapping[str, Any]) -> plan.Selection:
    suites, tasks = (listed(options.get(name, ())) for name in ("suite", "task"))
    conditions = fields_of(Conditions, {name: value for name, value in options.items() if name != "judge"})
    return plan.Selection(
        suites, tasks, listed_ks(options.get("k")), conditions, options.get("encoding"), suite_specs(options),
        _task_settings(options), origin(options).explicit,
    )  # fmt: skip


def thresholds_of(options: Mapping[str, Any], benchmarks: Collection[str], **defaults: float) -> Thresholds:
    """`benchmarks` are the names in use, besides those that `submit` would take. --max-drop holds for every task."""
    given, rules = origin(options), {}
    for task in _task_settings(options):
        if (name := benchmark_name(task)) not in benchmarks:
            _check_task(task, given)
        overridden = {"max_drop"} & given.explicit
        rules[name] = Rule(
            **{key: value for key, value in given.config.tasks[task].items() if key in set(RULES) - overridden}
        )
    numbers = defaults | {name: options[name] for name in ("max_drop", "alpha", "detect") if name in options}
    return Thresholds(**numbers, tasks=rules, strict=options.get("strict", False))


def _check_task(task: str, given: Given) -> None:
    """A rule under a misspelt name would never apply."""
    specs, defaults = suite_specs(given), given.config.options
    suites, tasks = (
        [*(spec.name for spec in specs), *listed(defaults.get("suite", ()))],
        listed(defaults.get("task", ())),
    )
    names = {work.benchmark.name for suite in suites for work in select([suite], (), None, specs)}
    if benchmark_name(task) not in names | set(map(benchmark_name, tasks)):
        try:
            benchmark_named(task)
        except InputError as error:
            raise InputError(f"{given.config.path}, [tasks.{task}]: {error}") from None
