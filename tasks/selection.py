"""Reads `--task`, `--suite` and `--k`: which benchmarks are meant, built in or the user's own."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evalq.errors import InputError, suggest
from evalq.tasks.benchmark import Benchmark
from evalq.tasks.builtin.catalogue import (
    BENCHMARKS,
    LM_EVAL_NAMES,
    RESERVED_NAMES,
    SUITES,
    TASK_FIELDS,
    matching,
    published_tables,
)
from evalq.tasks.files.spec import read_tasks
from evalq.tasks.files.task import TaskFile
from evalq.tasks.suites import SuiteSpec, Work, build, read_suite
from evalq.tasks.tables.benchmark import TableBenchmark
from evalq.tasks.tables.members import members

_YAML = re.compile(r"(?i)(.+\.ya?ml)(?::([^:/]+))?")
_CUSTOM_TABLE = re.compile(
    r"(?i)(.+?\.(?:csv|tsv|txt|jsonl|ndjson|arff|parquet|pq|xlsx))(?::(.+?))?(?::(classes|number))?"
)


def _custom_table(path: Path, target: str | None, kind: str | None) -> TableBenchmark:
    from evalq.tasks.tables.prepare import TableFile

    if target is None:
        raise InputError(f"{path} needs its target column. Write it as {path}:COLUMN.")
    file = TableFile(path, target, None if kind is None else "number" if kind == "number" else "classes", users=True)
    name = ":".join(filter(None, [path.name, target, kind]))
    return TableBenchmark(name, "your own table", lambda sources: {"": file})


def _custom_task(path: Path, member: str | None) -> Benchmark:
    tasks = read_tasks(path, TASK_FIELDS)
    name = member or next(iter(tasks))
    if name not in tasks or (len(tasks) > 1 and not member):
        raise InputError(f"{path} holds {', '.join(tasks)}. Name one as {path}:NAME, or run all with --suite {path}.")
    label = f"{path}:{member}" if member else str(path)
    benchmark = TaskFile(path, label).benchmark(name, tasks[name], TASK_FIELDS)
    if benchmark.name in RESERVED_NAMES:
        raise InputError(
            f'{label} would be called {benchmark.name}, as a built-in benchmark is. Give it another "name".'
        )
    if benchmark.name in BENCHMARKS:
        mine = f"this is the task in {path.name}, not the built-in {benchmark.name}"
        return replace(benchmark, note="; ".join(filter(None, [mine, benchmark.note])))
    return benchmark


def benchmark_named(task: str) -> Benchmark:
    if built_in := BENCHMARKS.get(LM_EVAL_NAMES.get(task, task)):
        return built_in
    if file := _YAML.fullmatch(task):
        return _custom_task(Path(file[1]).expanduser(), file[2])
    if file := _CUSTOM_TABLE.fullmatch(task):
        return _custom_table(Path(file[1]).expanduser(), file[2], file[3] and file[3].lower())
    if re.fullmatch(r"openml:[0-9]{1,12}", task) or members(task.partition("/")[0]):
        return published_tables(task, "one table")
    if task in SUITES:
        raise InputError(f'"{task}" is a suite. Use --suite {task}.')
    if Path(task.partition(":")[0]).is_file():
        raise InputError(f"{task} is not a table that evalq reads. Use CSV, TSV, Parquet, ARFF, xlsx or JSON Lines.")
    raise InputError(f'There is no benchmark "{task}". {_advice(task)}')


def _advice(task: str) -> str:
    """lm-eval names a family, such as anli, and parts of a benchmark, such as mmlu_anatomy."""
    if family := [name for name in BENCHMARKS if name.startswith(f"{task}_")]:
        return f"Choose from {', '.join(family)}."
    whole = max((name for name in BENCHMARKS if task.startswith(f"{name}_")), key=len, default=None)
    otherwise = f'Did you mean "{whole}"?' if whole else "`evalq tasks` lists them."
    return suggest(task, [*BENCHMARKS, *LM_EVAL_NAMES], otherwise)


def benchmark_name(task: str) -> str:
    """The name under which the results of `--task` are stored. The file of a task may be gone by now."""
    if table := _CUSTOM_TABLE.fullmatch(task):
        return ":".join(filter(None, [Path(table[1]).name, table[2], table[3] and table[3].lower()]))
    if file := _YAML.fullmatch(task):
        path = Path(file[1]).expanduser()
        return _custom_task(path, file[2]).name if path.is_file() else file[2] or path.stem
    return LM_EVAL_NAMES.get(task, task)


def _is_file(task: str) -> bool:
    return bool(_YAML.fullmatch(task) or _CUSTOM_TABLE.fullmatch(task))


class _Finder:
    """Looks up tasks and suites, and reads each file once."""

    def __init__(self, defined: Sequence[SuiteSpec]) -> None:
        self._defined = {spec.name: spec for spec in defined}
        self._benchmarks: dict[str | Path, Benchmark] = {}
        self._open: list[str | Path] = []
        for name in self._defined.keys() & SUITES.keys():
            raise InputError(f"{self._defined[name].where} has the name of a built-in suite. Give it another.")

    def task(self, task: str) -> Work:
        key = Path(task).expanduser().resolve() if _is_file(task) else task
        if key not in self._benchmarks:
            self._benchmarks[key] = benchmark_named(task)
        return Work(self._benchmarks[key], self._benchmarks[key].ks, task=LM_EVAL_NAMES.get(task, task))

    def _entry(self, task: str, folder: Path) -> list[Work]:
        if task in SUITES or task in self._defined:
            raise InputError(f'"{task}" is a suite. Write it as `suite: {task}`.')
        if _is_file(task):
            return [self.task(str(folder / Path(task).expanduser()))]
        return ("*" in task and matching(task)) or [self.task(task)]

    def suite(self, suite: str, folder: Path = Path()) -> Sequence[Work]:
        if suite in SUITES:
            return SUITES[suite]
        spec = self._defined.get(suite) or self._read(suite, folder)
        if (key := suite if suite in self._defined else Path(spec.where).resolve()) in self._open:
            raise InputError(f"{spec.where} holds itself. Remove that entry.")
        self._open.append(key)
        built = build(spec, self._entry, self.suite)
        self._open.pop()
        return [replace(work, headlines=(*work.headlines, built.headline)) for work in built.work]

    def _read(self, suite: str, folder: Path) -> SuiteSpec:
        if _YAML.fullmatch(suite):
            path = folder / Path(suite).expanduser()
            return read_suite(path, path.name if path.stem in SUITES else path.stem)
        if suite in BENCHMARKS:
            raise InputError(f'"{suite}" is a benchmark. Use --task {suite}.')
        known = [*SUITES, *self._defined]
        advice = suggest(suite, known, f"Choose one of {', '.join(known)}.")
        raise InputError(f'There is no suite "{suite}". {advice}')


def select(
    suites: Sequence[str], tasks: Sequence[str], ks: Sequence[int] | None, defined: Sequence[SuiteSpec] = ()
) -> list[Work]:
    """The benchmarks asked for, each once. `defined` holds suites that have a name and no file of their own."""
    if not suites and not tasks:
        raise InputError(f"There is nothing to run. Give --suite ({', '.join(SUITES)}) or --task.")
    if ks is not None and (not ks or min(ks) < 0):
        raise InputError("k is a number of demonstrations, so it is 0 or more. Write it as --k 0,1,8.")
    finder = _Finder(defined)
    asked = [work for suite in suites for work in finder.suite(suite)]
    for work in map(finder.task, tasks):
        if work.benchmark.zero_shot_only and ks and 0 not in ks:
            raise InputError(f"{work.benchmark.name} is zero-shot only. Leave out --k, or use --k 0.")
        asked.append(replace(work, named=True))

    chosen: dict[str, Work] = {}
    for work in asked:
        name = work.benchmark.name
        work = replace(work, ks=work.ks if ks is None or work.benchmark.zero_shot_only else tuple(ks))
        chosen[name] = _merged(chosen.get(name, work), work)
    return list(chosen.values())


def _merged(earlier: Work, later: Work) -> Work:
    """A benchmark that was asked for twice runs at every k, with the larger limit and the settings of both."""
    name = later.benchmark.name
    if earlier.benchmark is not later.benchmark:
        raise InputError(f"Two tasks would both be called {name}. Rename one of them.")
    for setting, value in later.settings.items():
        if (other := earlier.settings.get(setting, value)) != value:
            raise InputError(f"{name} is asked for with {setting} {other} and with {value}. Submit the two apart.")
    return replace(
        later,
        ks=tuple(sorted({*earlier.ks, *later.ks})),
        limit=earlier.limit and later.limit and max(earlier.limit, later.limit),
        settings={**earlier.settings, **later.settings},
        headlines=tuple(dict.fromkeys(earlier.headlines + later.headlines)),
    )
