"""Every benchmark and suite by name, and the reading of `--task`, `--suite` and `--k`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evalq.errors import InputError, UnavailableError, suggest
from evalq.tasks.benchmark import Benchmark
from evalq.tasks.data.sources import Sources
from evalq.tasks.smoke import SMOKE
from evalq.tasks.tables.benchmark import TableBenchmark
from evalq.tasks.tables.members import members
from evalq.tasks.text.endings import HELLASWAG, STORYCLOZE
from evalq.tasks.text.lambada import LAMBADA
from evalq.tasks.text.ptb import PTB
from evalq.tasks.text.qa import NQ, TRIVIAQA, WEBQS
from evalq.tasks.text.wmt import translation

if TYPE_CHECKING:
    from evalq.tasks.tables.prepare import TableFile


def _locate(sources: Sources, name: str) -> Mapping[str, "TableFile | UnavailableError"]:
    from evalq.tasks.tables import suites  # brings in Arrow, which a text benchmark may not need

    if name.startswith("openml:"):
        return suites.locate_openml(sources, {name: int(name.removeprefix("openml:"))})
    return suites.locate_table(sources, name) if "/" in name else suites.locate_suite(sources, name)


def _tables(name: str, about: str) -> TableBenchmark:
    return TableBenchmark(name, about, lambda sources: _locate(sources, name), members=len(members(name)) or 1)


GPT3: tuple[Benchmark, ...] = (
    PTB,
    LAMBADA,
    HELLASWAG,
    STORYCLOZE,
    NQ,
    WEBQS,
    TRIVIAQA,
    *(translation(*pair) for other in ("fr", "de", "ro") for pair in ((other, "en"), ("en", other))),
)
TABULAR: tuple[Benchmark, ...] = (
    _tables("unipredict", "Kaggle tables (Wang et al. 2023)"),
    _tables("grinsztajn", "tables of Grinsztajn et al. 2022"),
    _tables("amlb", "tables with text fields (Shi et al. 2021)"),
    _tables("openml_cc18", "OpenML's classification suite"),
    _tables("openml_ctr23", "OpenML's regression suite"),
)
_NIGHTLY_TABLES = (
    *(f"openml_cc18/{name}" for name in ("cmc", "credit-g", "diabetes")),
    *(f"openml_ctr23/{name}" for name in ("abalone", "concrete_compressive_strength", "red_wine")),
)
NIGHTLY_TABLES = TableBenchmark(
    "nightly_tables",
    "six narrow tables of OpenML's two suites",
    lambda sources: {name: file for wanted in _NIGHTLY_TABLES for name, file in _locate(sources, wanted).items()},
    ks=(1, 4),
    members=len(_NIGHTLY_TABLES),
)
BENCHMARKS: dict[str, Benchmark] = {each.name: each for each in (*GPT3, *TABULAR, NIGHTLY_TABLES, *SMOKE)}


@dataclass(frozen=True)
class Work:
    benchmark: Benchmark
    ks: tuple[int, ...]
    named: bool = False
    """Asked for by `--task`, not as one of a suite."""
    limit: int | None = None
    """The suite's own limit, which `--limit` overrides."""


def _whole(benchmarks: Sequence[Benchmark]) -> tuple[Work, ...]:
    return tuple(Work(benchmark, benchmark.ks) for benchmark in benchmarks)


_NIGHTLY = {
    "ptb": (0,),
    "lambada": (0,),
    "hellaswag": (0, 5),
    "nq": (5,),
    "triviaqa": (5,),
    "wmt14_fr_en": (5,),
    "wmt16_en_de": (5,),
    "nightly_tables": NIGHTLY_TABLES.ks,
}
SUITES = {
    "all": _whole(GPT3 + TABULAR),
    "gpt3": _whole(GPT3),
    "tabular": _whole(TABULAR),
    "nightly": tuple(Work(BENCHMARKS[name], ks, limit=1024) for name, ks in _NIGHTLY.items()),
    "smoke": _whole(SMOKE),
}

_YAML = re.compile(r"(?i).+\.ya?ml")
_OWN_TABLE = re.compile(
    r"(?i)(.+?\.(?:csv|tsv|txt|jsonl|ndjson|arff|parquet|pq|xlsx))(?::(.+?))?(?::(classes|number))?"
)


def _own_table(path: Path, target: str | None, kind: str | None) -> TableBenchmark:
    from evalq.tasks.tables.prepare import TableFile

    if target is None:
        raise InputError(f"{path} needs its target column. Write it as {path}:COLUMN.")
    file = TableFile(path, target, None if kind is None else "number" if kind == "number" else "classes", users=True)
    name = ":".join(filter(None, [path.name, target, kind]))
    return TableBenchmark(name, "your own table", lambda sources: {"": file})


def _own_task(path: Path) -> Benchmark:
    from evalq.tasks.own.task import own_task

    benchmark = own_task(path)
    if benchmark.name in BENCHMARKS:
        raise InputError(
            f'{path} would be called {benchmark.name}, as a built-in benchmark is. Give it another "name".'
        )
    return benchmark


def benchmark_named(task: str) -> Benchmark:
    if task in BENCHMARKS:
        return BENCHMARKS[task]
    if _YAML.fullmatch(task):
        return _own_task(Path(task).expanduser())
    if own := _OWN_TABLE.fullmatch(task):
        return _own_table(Path(own[1]).expanduser(), own[2], own[3] and own[3].lower())
    if re.fullmatch(r"openml:[0-9]{1,12}", task) or members(task.partition("/")[0]):
        return _tables(task, "one table")
    if task in SUITES:
        raise InputError(f'"{task}" is a suite. Use --suite {task}.')
    if Path(task.partition(":")[0]).is_file():
        raise InputError(f"{task} is not a table that evalq reads. Use CSV, TSV, Parquet, ARFF, xlsx or JSON Lines.")
    raise InputError(f'There is no benchmark "{task}". {suggest(task, BENCHMARKS, "`evalq tasks` lists them.")}')


def _suite_named(suite: str, find: Callable[[str], Benchmark]) -> Sequence[Work]:
    if suite in SUITES:
        return SUITES[suite]
    if _YAML.fullmatch(suite):
        return _own_suite(Path(suite).expanduser(), find)
    if suite in BENCHMARKS:
        raise InputError(f'"{suite}" is a benchmark. Use --task {suite}.')
    raise InputError(f'There is no suite "{suite}". {suggest(suite, SUITES, f"Choose one of {_listed()}.")}')


def _own_suite(path: Path, find: Callable[[str], Benchmark]) -> list[Work]:
    from evalq.tasks.own.spec import read_suite

    work = []
    for number, entry in enumerate(read_suite(path), 1):
        try:
            if entry.task in SUITES:
                raise InputError(f'"{entry.task}" is a suite. List its benchmarks, or add --suite {entry.task}.')
            benchmark = find(str(path.parent / Path(entry.task).expanduser()) if _is_file(entry.task) else entry.task)
            if benchmark.zero_shot_only and any(entry.k or ()):
                raise InputError(f"{benchmark.name} is zero-shot only. Leave out k.")
        except InputError as error:
            raise InputError(f"Entry {number} of {path}: {error}") from None
        work.append(Work(benchmark, tuple(entry.k or benchmark.ks), limit=entry.limit))
    return work


def _is_file(task: str) -> bool:
    return bool(_YAML.fullmatch(task) or _OWN_TABLE.fullmatch(task))


def _listed() -> str:
    return ", ".join(SUITES)


def select(suites: Sequence[str], tasks: Sequence[str], ks: Sequence[int] | None) -> list[Work]:
    """The benchmarks asked for, each once, with the values of k to run and the largest limit that was asked for."""
    if not suites and not tasks:
        raise InputError(f"There is nothing to run. Give --suite ({_listed()}) or --task.")
    if ks is not None and (not ks or min(ks) < 0):
        raise InputError("k is a number of demonstrations, so it is 0 or more. Write it as --k 0,1,8.")
    found: dict[str | Path, Benchmark] = {}

    def find(task: str) -> Benchmark:
        key = Path(task).expanduser().resolve() if _is_file(task) else task
        return found.get(key) or found.setdefault(key, benchmark_named(task))

    asked = [work for suite in suites for work in _suite_named(suite, find)]
    for benchmark in map(find, tasks):
        if benchmark.zero_shot_only and ks and 0 not in ks:
            raise InputError(f"{benchmark.name} is zero-shot only. Leave out --k, or use --k 0.")
        asked.append(Work(benchmark, benchmark.ks, named=True))

    chosen: dict[str, Work] = {}
    for work in asked:
        benchmark = work.benchmark
        earlier = chosen.get(benchmark.name, work)
        if earlier.benchmark is not benchmark:
            raise InputError(f"Two tasks would both be called {benchmark.name}. Rename one of them.")
        own = earlier.ks + work.ks if ks is None or benchmark.zero_shot_only else ks
        limit = earlier.limit and work.limit and max(earlier.limit, work.limit)
        chosen[benchmark.name] = Work(benchmark, tuple(sorted(set(own))), work.named, limit)
    return list(chosen.values())
