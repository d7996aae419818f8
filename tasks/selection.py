"""Reads `--task`, `--suite` and `--k`: which benchmarks are meant, built in or the user's own."""

import difflib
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
from evalq.tasks.files.inheritance import extended
from evalq.tasks.files.spec import read_tasks
from evalq.tasks.files.task import TaskFile
from evalq.tasks.harness import finding
from evalq.tasks.harness.benchmark import HarnessBenchmark
from evalq.tasks.harness.configs import is_lm_eval_file, top_fields
from evalq.tasks.harness.index import yaml_files
from evalq.tasks.harness.installed import PREFIX
from evalq.tasks.suites import SuiteSpec, Work, build, read_suite
from evalq.tasks.tables.benchmark import TableBenchmark
from evalq.tasks.tables.members import members
from evalq.tasks.text.benchmark import TextBenchmark
from evalq.tasks.text.parts import one_part, part_name

_YAML = re.compile(r"(?i)(.+\.ya?ml)(?::([^/]+))?")
_CUSTOM_TABLE = re.compile(
    r"(?i)(.+?\.(?:csv|tsv|txt|jsonl|ndjson|arff|parquet|pq|xlsx))(?::(.+?))?(?::(classes|number))?(?::drop=(.+))?"
)


def _custom_table(path: Path, target: str | None, kind: str | None, drop: str | None) -> TableBenchmark:
    from evalq.tasks.tables.prepare import TableFile

    if target is None:
        raise InputError(f"{path} needs its target column. Write it as {path}:COLUMN.")
    file = TableFile(path, target, None if kind is None else "number" if kind == "number" else "classes", users=True)
    file = replace(file, drop=tuple(drop.split(","))) if drop else file
    name = ":".join(filter(None, [path.name, target, kind, drop and f"drop={drop}"]))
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


def _in_folder(task: str) -> tuple[Path, str] | None:
    """The folder and the name of `FOLDER:NAME`."""
    folder, _, name = task.partition(":")
    is_folder = (
        bool(folder and name) and not task.startswith((PREFIX, "openml:")) and Path(folder).expanduser().is_dir()
    )
    return (Path(folder).expanduser(), name) if is_folder else None


def _of_lm_eval(task: str) -> list[Work]:
    """What lm-eval runs for `task`, which is several benchmarks for a tag. Nothing if the task is not lm-eval's."""
    if task.startswith(PREFIX):
        return finding.named(task)
    if (file := _YAML.fullmatch(task)) and is_lm_eval_file(path := Path(file[1]).expanduser()):
        return finding.in_file(path, file[2])
    return finding.in_folder(*found) if (found := _in_folder(task)) else []


def _part(task: str) -> tuple[TextBenchmark, str] | None:
    """The benchmark and the part that `mmlu/anatomy` names, or lm-eval's `mmlu_anatomy`."""
    if task in BENCHMARKS or task in LM_EVAL_NAMES or _is_file(task):
        return None
    known = [*TASK_FIELDS, *LM_EVAL_NAMES]
    whole = max((name for name in known if task.startswith((f"{name}/", f"{name}_"))), key=len, default="")
    name, part = LM_EVAL_NAMES.get(whole, whole), part_name(task[len(whole) + 1 :])
    is_typo = "/" not in task and difflib.get_close_matches(task, known, cutoff=0.85)
    if not (whole and part) or is_typo or not extended(TASK_FIELDS[name], TASK_FIELDS).get("part"):
        return None
    benchmark = BENCHMARKS[name]
    return (benchmark, part) if isinstance(benchmark, TextBenchmark) else None


def benchmark_named(task: str) -> Benchmark:
    if built_in := BENCHMARKS.get(LM_EVAL_NAMES.get(task, task)):
        return built_in
    if works := _of_lm_eval(task):
        if len(works) > 1:
            raise InputError(f"{task} is {len(works):,} benchmarks. Name one, such as {works[0].benchmark.name}.")
        return works[0].benchmark
    if part := _part(task):
        return one_part(*part)
    if file := _YAML.fullmatch(task):
        return _custom_task(Path(file[1]).expanduser(), file[2])
    if file := _CUSTOM_TABLE.fullmatch(task):
        return _custom_table(Path(file[1]).expanduser(), file[2], file[3] and file[3].lower(), file[4])
    if re.fullmatch(r"openml:[0-9]{1,12}", task) or members(task.partition("/")[0]):
        return published_tables(task, "one table")
    if task in SUITES:
        raise InputError(f'"{task}" is a suite. Use --suite {task}.')
    if task and Path(task).expanduser().is_dir():
        raise InputError(f"{task} is a folder. Run its tasks with --suite {task}, or one with --task {task}:NAME.")
    if Path(task.partition(":")[0]).is_file():
        raise InputError(f"{task} is not a table that evalq reads. Use CSV, TSV, Parquet, ARFF, xlsx or JSON Lines.")
    raise InputError(f'There is no benchmark "{task}". {_advice(task)}')


def _advice(task: str) -> str:
    """lm-eval names a family, such as anli, and has many tasks that are not built in."""
    if family := [name for name in BENCHMARKS if name.startswith(f"{task}_")]:
        return f"Choose from {', '.join(family)}."
    whole = max((name for name in BENCHMARKS if task.startswith((f"{name}_", f"{name}/"))), key=len, default=None)
    otherwise = f'Did you mean "{whole}"?' if whole else "`evalq tasks` lists them."
    bridged = f" A task of lm-eval is written {PREFIX}{task}." if re.fullmatch(r"[\w-]{1,80}", task) else ""
    return suggest(task, [*BENCHMARKS, *LM_EVAL_NAMES], otherwise) + bridged


def benchmark_name(task: str) -> str:
    """The name under which the results of `--task` are stored. The file of a task may be gone by now."""
    if task.startswith(PREFIX):
        return PREFIX + task.removeprefix(PREFIX).rpartition("/")[2]
    if works := _of_lm_eval(task):
        return works[0].benchmark.name if len(works) == 1 else task
    if part := _part(task):
        return f"{part[0].name}/{part[1]}"
    if table := _CUSTOM_TABLE.fullmatch(task):
        options = table[3] and table[3].lower(), table[4] and f"drop={table[4]}"
        return ":".join(filter(None, [Path(table[1]).name, table[2], *options]))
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

    def task(self, task: str) -> list[Work]:
        if works := _of_lm_eval(task):
            return works
        key = Path(task).expanduser().resolve() if _is_file(task) else benchmark_name(task)
        if key not in self._benchmarks:
            self._benchmarks[key] = benchmark_named(task)
        return [Work(self._benchmarks[key], self._benchmarks[key].ks, task=LM_EVAL_NAMES.get(task, task))]

    def _entry(self, task: str, folder: Path) -> list[Work]:
        if task in SUITES or task in self._defined:
            raise InputError(f'"{task}" is a suite. Write it as `suite: {task}`.')
        if task.startswith(PREFIX):
            return self.task(task)
        if _is_file(task) or _in_folder(str(folder / Path(task).expanduser())):
            return self.task(str(folder / Path(task).expanduser()))
        return ("*" in task and matching(task)) or self.task(task)

    def _folder(self, folder: Path) -> list[Work]:
        """Every task in a folder, in lm-eval's form or in evalq's."""
        files = {file: top_fields(file) for file in yaml_files(folder)}
        ours = [file for file, fields in files.items() if fields & {"shape", "extends"}]
        theirs = finding.in_folder(folder) if len(ours) < len(files) else []
        if not (works := [*theirs, *(work for file in ours for work in self._tasks_in(file))]):
            raise InputError(f"{folder} holds no task. Give a folder of .yaml files, in lm-eval's form or in evalq's.")
        return works

    def _tasks_in(self, file: Path) -> Sequence[Work]:
        return self.suite(str(file)) if "tasks" in top_fields(file) else self.task(str(file))

    def suite(self, suite: str, folder: Path = Path()) -> Sequence[Work]:
        if suite in SUITES:
            return SUITES[suite]
        if suite not in self._defined:
            if (path := folder / Path(suite).expanduser()).is_dir() and suite:
                return self._folder(path)
            if works := _of_lm_eval(suite if suite.startswith(PREFIX) else str(path)):
                return works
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
    for work in (work for task in tasks for work in finder.task(task)):
        if isinstance(work.benchmark, HarnessBenchmark) and work.benchmark.refusal:
            raise InputError(f"{work.benchmark.name} {work.benchmark.refusal}")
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
    is_same = isinstance(later.benchmark, HarnessBenchmark) and earlier.benchmark == later.benchmark
    if earlier.benchmark is not later.benchmark and not is_same:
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
