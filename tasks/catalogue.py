"""Every benchmark and suite by name, and the reading of `--task`, `--suite` and `--k`."""

import re
from collections.abc import Mapping, Sequence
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
BENCHMARKS: dict[str, Benchmark] = {benchmark.name: benchmark for benchmark in (*GPT3, *TABULAR, *SMOKE)}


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


SUITES = {"all": _whole(GPT3 + TABULAR), "gpt3": _whole(GPT3), "tabular": _whole(TABULAR), "smoke": _whole(SMOKE)}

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


def benchmark_named(task: str) -> Benchmark:
    if task in BENCHMARKS:
        return BENCHMARKS[task]
    if own := _OWN_TABLE.fullmatch(task):
        return _own_table(Path(own[1]).expanduser(), own[2], own[3] and own[3].lower())
    if re.fullmatch(r"openml:[0-9]{1,12}", task) or members(task.partition("/")[0]):
        return _tables(task, "one table")
    if task in SUITES:
        raise InputError(f'"{task}" is a suite. Use --suite {task}.')
    if Path(task.partition(":")[0]).is_file():
        raise InputError(f"{task} is not a table that evalq reads. Use CSV, TSV, Parquet, ARFF, xlsx or JSON Lines.")
    raise InputError(f'There is no benchmark "{task}". {suggest(task, BENCHMARKS, "`evalq tasks` lists them.")}')


def _suite_named(suite: str) -> tuple[Work, ...]:
    if suite in BENCHMARKS:
        raise InputError(f'"{suite}" is a benchmark. Use --task {suite}.')
    if suite not in SUITES:
        raise InputError(f'There is no suite "{suite}". {suggest(suite, SUITES, f"Choose one of {_listed()}.")}')
    return SUITES[suite]


def _listed() -> str:
    return ", ".join(SUITES)


def select(suites: Sequence[str], tasks: Sequence[str], ks: Sequence[int] | None) -> list[Work]:
    """The benchmarks asked for, each once, with the values of k to run."""
    if not suites and not tasks:
        raise InputError(f"There is nothing to run. Give --suite ({_listed()}) or --task.")
    if ks is not None and (not ks or min(ks) < 0):
        raise InputError("k is a number of demonstrations, so it is 0 or more. Write it as --k 0,1,8.")
    asked = [work for suite in suites for work in _suite_named(suite)]
    named: dict[str, Work] = {}
    for task in dict.fromkeys(tasks):
        benchmark = benchmark_named(task)
        if benchmark.name in named:
            raise InputError(f"Two tasks would both be called {benchmark.name}. Rename one of the files.")
        if benchmark.ks == (0,) and ks and 0 not in ks:
            raise InputError(f"{benchmark.name} is zero-shot only. Leave out --k, or use --k 0.")
        named[benchmark.name] = Work(benchmark, benchmark.ks, named=True)

    chosen: dict[str, Work] = {}
    for work in [*asked, *named.values()]:
        earlier = chosen.get(work.benchmark.name, work)
        own = earlier.ks + work.ks if ks is None or work.benchmark.ks == (0,) else ks
        chosen[work.benchmark.name] = Work(work.benchmark, tuple(sorted(set(own))), work.named)
    return list(chosen.values())
