"""Scores to hold a result against: baselines, and published figures.

`gpt3.csv` holds figures of Brown et al. 2020 (arXiv:2005.14165), from Table H.1 and section 3. `lm_eval.csv` holds
zero-shot scores that others measured with lm-eval; docs/reference/suites.md names the sources.
"""

import csv
from dataclasses import dataclass
from functools import cache
from importlib import resources

from evalq.results.records.scores import Result, Run
from evalq.tasks.protocols import PROTOCOLS

_CHANCE = {"hellaswag": 0.25, "storycloze": 0.5}  # for results of format 1, which do not hold it
_OTHER_DATA = {
    "ptb": "OpenAI's detokenizer is not public",
    "lambada": "the paper does not say how it judged a word",
    **dict.fromkeys(("wmt14", "wmt16"), "the paper drew demonstrations from the training set"),
    **dict.fromkeys(("wic", "multirc", "record"), "the paper's figure is on the hidden test split"),
    "wsc": "the paper's figure is on the hidden test split, and it does not say how it judged an answer",
    **dict.fromkeys(("squad2", "quac"), "the paper does not say how a model declines to answer"),
}


@dataclass(frozen=True)
class Reference:
    name: str
    metric: str
    value: float
    differs: str = ""
    """How its protocol or data differ from the result's."""


@cache
def _figures(file: str) -> list[dict[str, str]]:
    return list(
        csv.DictReader((resources.files("evalq.results.reports") / file).read_text(encoding="utf-8").splitlines())
    )


def _published(file: str, run: Run, causes: list[str]) -> list[Reference]:
    return [
        Reference(model, row["metric"], float(value), ", ".join(causes))
        for row in _figures(file)
        if (row["benchmark"], int(row["k"])) == run.cell and is_built_in(run)
        for model, value in list(row.items())[3:]
        if value
    ]


def is_built_in(run: Run) -> bool:
    """A user's task may have the name of a built-in benchmark. It is then selected by its file."""
    return run.selector[-1:] in ((), (run.benchmark,))


def references(result: Result) -> list[Reference]:
    run, summary = result.run, result.summary
    baselines = {"random": _CHANCE.get(run.benchmark)} | summary.baselines
    found = [
        Reference(name, summary.metric, value) for name in ("random", "majority") if (value := baselines.get(name))
    ]
    causes = ["a part of the data"] if run.partial or run.conditions.limit else []
    causes += ["a chat template"] if run.conditions.chat_template else []
    causes += ["thinking"] if "unfinished_thought" in summary.scores else []
    causes += ["sampling"] if run.conditions.temperature else []
    if run.conditions.rules.prompts == "lm-eval":
        found += _published("lm_eval.csv", run, causes)
    causes += ["another protocol"] if run.conditions.rules != PROTOCOLS["paper"] else []
    if "tabula_8b" in summary.baselines:
        causes.append("other rows of the same tables")
        if summary.published_tables < len(summary.parts):
            causes.append("only those tables that have a published score")
        found.append(Reference("TabuLa-8B", summary.metric, summary.baselines["tabula_8b"], ", ".join(causes)))
    causes += [cause] if (cause := _OTHER_DATA.get(run.benchmark.partition("_")[0])) else []
    return found + _published("gpt3.csv", run, causes)
