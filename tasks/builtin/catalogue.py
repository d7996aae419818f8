"""Every built-in benchmark and suite, by name."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from evalq.errors import UnavailableError
from evalq.tasks.benchmark import Benchmark
from evalq.tasks.builtin.smoke_tables import SMOKE_TABLES
from evalq.tasks.data.sources import Sources
from evalq.tasks.files import inheritance
from evalq.tasks.files.task import TaskFile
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


def _task_files() -> dict[str, tuple[Path, inheritance.Fields]]:
    """These files are trusted, so they skip the slow reader that guards against users' mistakes."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return {
        name: (path, fields)
        for path in sorted(Path(__file__).parent.glob("*.yaml"))
        for name, fields in inheritance.members(yaml.load(path.read_bytes(), loader), path.stem).items()
    }


_FILES = _task_files()
TASK_FIELDS = {name: fields for name, (_, fields) in _FILES.items()}
"""What each built-in text benchmark's file says, for tasks that extend it."""
_TEXT = {
    name: TaskFile(path, name, trusted=True).benchmark(name, fields, TASK_FIELDS)
    for name, (path, fields) in _FILES.items()
}


def _named(*patterns: str) -> tuple[Benchmark, ...]:
    return tuple(_TEXT[name] for pattern in " ".join(patterns).split() for name in fnmatch.filter(_TEXT, pattern))


GPT3 = _named("ptb lambada hellaswag storycloze nq webqs triviaqa wmt*")
SMOKE = (*_named("smoke_*"), *SMOKE_TABLES)
TABULAR: tuple[Benchmark, ...] = (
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
BENCHMARKS: dict[str, Benchmark] = {each.name: each for each in (*GPT3, *TABULAR, NIGHTLY_TABLES, *SMOKE)}
RESERVED_NAMES = frozenset(BENCHMARKS)
"""A user's task may share its name with any other benchmark, so that a new one breaks no task file."""
BENCHMARKS |= _TEXT
LM_EVAL_NAMES = {
    "bbh_cot_fewshot": "bbh",
    "lambada_openai": "lambada",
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
"""lm-eval's names for the benchmarks that have another here."""


@dataclass(frozen=True)
class Work:
    benchmark: Benchmark
    ks: tuple[int, ...]
    named: bool = False
    """Asked for by `--task`, not as one of a suite."""
    limit: int | None = None
    """The suite's own limit, which `--limit` overrides."""
    task: str | None = None
    """What `--task` takes for this benchmark alone, if not its name."""
    chat: bool = False
    """The suite runs it through the chat template."""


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
_REST_OF_GPT3 = (
    "wsc273 winogrande piqa arc_easy arc_challenge openbookqa coqa drop quac squad2 race_*",
    "boolq cb copa rte wic wsc multirc record anli_* arithmetic_*",
    "cycle_letters anagrams* random_insertion reversed_words",
)
_OLMES = "arc_easy arc_challenge boolq commonsense_qa hellaswag mmlu openbookqa piqa social_iqa winogrande"
_SAMPLED_BY_OLMES = ("arc_easy", "boolq", "hellaswag", "piqa", "social_iqa")
_PRETRAIN = (
    "arc_*_cloze hellaswag_cloze piqa_cloze sciq mmlu_cloze lambada wikitext2",
    "gsm8k_bpb math500_bpb humaneval_bpb mbpp_bpb",
)
_INSTRUCT = "mmlu_pro gsm8k math500 bbh ifeval truthfulqa humaneval mbpp"
SUITES = {
    "all": _whole(GPT3 + TABULAR),
    "gpt3": _whole(GPT3),
    "tabular": _whole(TABULAR),
    "nightly": tuple(Work(BENCHMARKS[name], ks, limit=1024) for name, ks in _NIGHTLY.items()),
    "smoke": _whole(SMOKE),
    "gpt3_full": _whole(GPT3 + _named(*_REST_OF_GPT3)),
    "olmes": tuple(
        Work(each, each.ks, limit=1000 if each.name.startswith(_SAMPLED_BY_OLMES) else None)
        for task in _OLMES.split()
        for each in _named(f"{task}_cloze {task}_letters")
    ),
    "pretrain": tuple(Work(each, each.ks[:1]) for each in _named(*_PRETRAIN)),
    "instruct": tuple(Work(each, each.ks, chat=True) for each in _named(_INSTRUCT)),
}


def search(word: str) -> Sequence[Work]:
    """The benchmarks with `word` in their name, topic or description. A whole name is no search, and finds none."""
    if word in BENCHMARKS or word in LM_EVAL_NAMES:
        return ()
    texts = {name: f"{name} {each.topic} {each.about}".lower() for name, each in BENCHMARKS.items()}
    return _whole([BENCHMARKS[name] for name, text in texts.items() if word.lower() in text])
