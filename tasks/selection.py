"""Reads `--task`, `--suite` and `--k`: which benchmarks are meant, built in or the user's own."""

import re
from collections.abc import Callable, Sequence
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
    Work,
    published_tables,
)
from evalq.tasks.files.spec import read_suite, read_tasks
from evalq.tasks.files.task import TaskFile
from evalq.tasks.tables.benchmark import TableBenchmark
from evalq.tasks.tables.members import members

_SUITE_NAMES = ", ".join(SUITES)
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


def _suite_named(suite: str, find: Callable[[str], Benchmark]) -> Sequence[Work]:
    if suite in SUITES:
        return SUITES[suite]
    if _YAML.fullmatch(suite):
        return _custom_suite(Path(suite).expanduser(), find)
    if suite in BENCHMARKS:
        raise InputError(f'"{suite}" is a benchmark. Use --task {suite}.')
    raise InputError(f'There is no suite "{suite}". {suggest(suite, SUITES, f"Choose one of {_SUITE_NAMES}.")}')


def _custom_suite(path: Path, find: Callable[[str], Benchmark]) -> list[Work]:
    work = []
    for number, entry in enumerate(read_suite(path), 1):
        try:
            if entry.task in SUITES:
                raise InputError(f'"{entry.task}" is a suite. List its benchmarks, or add --suite {entry.task}.')
            task = str(path.parent / Path(entry.task).expanduser()) if _is_file(entry.task) else entry.task
            benchmark = find(task)
            if benchmark.zero_shot_only and any(entry.k or ()):
                raise InputError(f"{benchmark.name} is zero-shot only. Leave out k.")
        except InputError as error:
            raise InputError(f"Entry {number} of {path}: {error}") from None
        work.append(
            Work(benchmark, tuple(entry.k or benchmark.ks), limit=entry.limit, task=LM_EVAL_NAMES.get(task, task))
        )
    return work


def _is_file(task: str) -> bool:
    return bool(_YAML.fullmatch(task) or _CUSTOM_TABLE.fullmatch(task))


def select(suites: Sequence[str], tasks: Sequence[str], ks: Sequence[int] | None) -> list[Work]:
    """The benchmarks asked for, each once, with the values of k to run and the largest limit that was asked for."""
    if not suites and not tasks:
        raise InputError(f"There is nothing to run. Give --suite ({_SUITE_NAMES}) or --task.")
    if ks is not None and (not ks or min(ks) < 0):
        raise InputError("k is a number of demonstrations, so it is 0 or more. Write it as --k 0,1,8.")
    found: dict[str | Path, Benchmark] = {}

    def find(task: str) -> Benchmark:
        key = Path(task).expanduser().resolve() if _is_file(task) else task
        return found.get(key) or found.setdefault(key, benchmark_named(task))

    asked = [work for suite in suites for work in _suite_named(suite, find)]
    for task in tasks:
        benchmark = find(task)
        if benchmark.zero_shot_only and ks and 0 not in ks:
            raise InputError(f"{benchmark.name} is zero-shot only. Leave out --k, or use --k 0.")
        asked.append(Work(benchmark, benchmark.ks, named=True, task=LM_EVAL_NAMES.get(task, task)))

    chosen: dict[str, Work] = {}
    for work in asked:
        benchmark = work.benchmark
        earlier = chosen.get(benchmark.name, work)
        if earlier.benchmark is not benchmark:
            raise InputError(f"Two tasks would both be called {benchmark.name}. Rename one of them.")
        wanted = earlier.ks + work.ks if ks is None or benchmark.zero_shot_only else ks
        limit = earlier.limit and work.limit and max(earlier.limit, work.limit)
        chosen[benchmark.name] = replace(work, ks=tuple(sorted(set(wanted))), limit=limit)
    return list(chosen.values())
