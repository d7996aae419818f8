"""Every built-in benchmark and suite, by name."""

import fnmatch
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from evalq.errors import UnavailableError
from evalq.tasks.benchmark import Benchmark
from evalq.tasks.builtin import SUITE_FOLDER, suite_names
from evalq.tasks.builtin.smoke_tables import SMOKE_TABLES
from evalq.tasks.data.sources import Sources
from evalq.tasks.files import inheritance
from evalq.tasks.files.task import TaskFile
from evalq.tasks.suites import Suite, SuiteSpec, build
from evalq.tasks.suites import Work as Work
from evalq.tasks.tables.benchmark import TableBenchmark
from evalq.tasks.tables.members import members

if TYPE_CHECKING:
    from evalq.tasks.tables.prepare import TableFile


def _locate(sources: Sources, name: str) -> Mapping[str, "TableFile | UnavailableError"]:
    from evalq.tasks.tables import suites  # brings in Arrow, which a text benchmark may not need

    if name.startswith("openml:"):
        return suites.locate_openml(sources, {name: int(name.removeprefix("openml:"))})
    return suites.locate_table(sources, name) if "/" in name else suites.locate_suite(sources, name)


def published_tables(name: str, about: str) -> TableBenchmark:
    return TableBenchmark(name, about, lambda sources: _locate(sources, name), members=len(members(name)) or 1)


def _trusted_yaml(path: Path) -> Any:
    """Reads a file that comes with evalq, without the slow reader that guards against users' mistakes."""
    return yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


def _task_files() -> dict[str, tuple[Path, inheritance.Fields]]:
    return {
        name: (path, fields)
        for path in sorted(Path(__file__).parent.glob("*.yaml"))
        for name, fields in inheritance.members(_trusted_yaml(path), path.stem).items()
    }


_FILES = _task_files()
TASK_FIELDS = {name: fields for name, (_, fields) in _FILES.items()}
"""What each built-in text benchmark's file says, for tasks that extend it."""
_TEXT = {
    name: TaskFile(path, name, trusted=True).benchmark(name, fields, TASK_FIELDS)
    for name, (path, fields) in _FILES.items()
}


_TABLE_SUITES = (
    published_tables("unipredict", "Kaggle tables (Wang et al. 2023)"),
    published_tables("grinsztajn", "tables of Grinsztajn et al. 2022"),
    published_tables("amlb", "tables with text fields (Shi et al. 2021)"),
    published_tables("openml_cc18", "OpenML's classification suite"),
    published_tables("openml_ctr23", "OpenML's regression suite"),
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
_DEFINED: dict[str, Benchmark] = _TEXT | {each.name: each for each in (*_TABLE_SUITES, NIGHTLY_TABLES, *SMOKE_TABLES)}
LM_EVAL_NAMES = {
    "bbh_cot_fewshot": "bbh",
    "lambada_openai": "lambada",
    "livecodebench": "livecodebench_2502_2505",
    "minerva_math500": "math500",
    "nq_open": "nq",
    "race": "race_high",
    "sglue_rte": "rte",
    "squadv2": "squad2",
    "storycloze_2016": "storycloze",
    "truthfulqa_mc2": "truthfulqa",
    "wikitext": "wikitext2",
    **{name.replace("_", "-"): name for name in _TEXT if name.startswith("wmt")},
}
"""The names, most of them lm-eval's, of the benchmarks that have another here."""


def matching(pattern: str) -> list[Work]:
    """The built-in benchmarks whose names fit a pattern such as `wmt*`."""
    return [Work(_DEFINED[name], _DEFINED[name].ks) for name in fnmatch.filter(_DEFINED, pattern)]


@cache
def _suite(name: str) -> Suite:
    path = SUITE_FOLDER / f"{name}.yaml"
    spec = SuiteSpec(name, _trusted_yaml(path), SUITE_FOLDER, f"the suite {name}")
    return build(spec, lambda task, folder: matching(task), lambda inner, folder: _suite(inner).work)


BUILT_IN_SUITES = {name: _suite(name) for name in suite_names()}
SUITES = {name: suite.work for name, suite in BUILT_IN_SUITES.items()}
GPT3, TABULAR = (tuple(work.benchmark for work in SUITES[name]) for name in ("gpt3", "tabular"))
BENCHMARKS = {work.benchmark.name: work.benchmark for name in ("all", "nightly", "smoke") for work in SUITES[name]}
RESERVED_NAMES = frozenset(BENCHMARKS)
"""A user's task may share its name with any other benchmark, so that a new one breaks no task file."""
BENCHMARKS |= _DEFINED


def search(word: str) -> Sequence[Work]:
    """The benchmarks with `word` in their name, topic or description. A whole name is no search, and finds none."""
    if word in BENCHMARKS or word in LM_EVAL_NAMES:
        return ()
    texts = {name: f"{name} {each.topic} {each.about}".lower() for name, each in BENCHMARKS.items()}
    return [Work(BENCHMARKS[name], BENCHMARKS[name].ks) for name, text in texts.items() if word.lower() in text]
