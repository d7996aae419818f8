"""Rows for the sweep of lm-eval's tasks: real ones from a data folder, and model-written ones for any other task."""

import csv
import itertools
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from evalq.tasks.harness.configs import Config, functions_of

Rows = list[dict[str, Any]]
TEST_ROWS, POOL_ROWS = 6, 12
_FOLDERS = {
    "Maxwell-Jia/AIME_2024": "aime24",
    "math-ai/aime25": "aime25",
    "SaylorTwift/bbh": "bbh",
    "tau/commonsense_qa": "commonsense_qa",
    "EleutherAI/coqa": "coqa",
    "cruxeval-org/cruxeval": "cruxeval",
    "EleutherAI/drop": "drop",
    "openai/gsm8k": "gsm8k",
    "Rowan/hellaswag": "hellaswag",
    "HuggingFaceH4/MATH-500": "math500",
    "openai/openai_humaneval": "humaneval",
    "evalplus/humanevalplus": "humanevalplus",
    "google/IFEval": "ifeval",
    "juletxara/mgsm": "mgsm",
    "TIGER-Lab/MMLU-Pro": "mmlu_pro",
    "hails/mmlu_no_train": "mmlu",
    "cais/mmlu": "mmlu",
    "google-research-datasets/mbpp": "mbpp",
    "evalplus/mbppplus": "mbppplus",
    "fxmarty/mmlu-redux-2.0-ok": "mmlu_redux",
    "google-research-datasets/nq_open": "nq",
    "allenai/openbookqa": "openbookqa",
    "baber/piqa": "piqa",
    "EleutherAI/race": "race_high",
    "allenai/sciq": "sciq",
    "allenai/social_i_qa": "social_iqa",
    "mandarjoshi/trivia_qa": "triviaqa",
    "stanfordnlp/web_questions": "webqs",
    "EleutherAI/wikitext_document_level": "wikitext2",
    "allenai/winogrande": "winogrande",
    "lighteval/winograd_wsc": "wsc273",
}
_SCRAMBLED = {
    "mid_word_1_anagrams": "anagrams1",
    "mid_word_2_anagrams": "anagrams2",
    "cycle_letters_in_word": "cycle_letters",
}
_SCRAMBLED |= {"random_insertion_in_word": "random_insertion", "reversed_words": "reversed_words"}
_WORDS = ("kettle", "ladder", "cup", "rope", "lamp", "wheelbarrow", "pen")


def folder_of(config: Config) -> str | None:
    """The name that a task's rows would have in a data folder."""
    path, name, task = str(config.get("dataset_path")), str(config.get("dataset_name")), config["task"]
    by_name = {
        "allenai/ai2_arc": name.lower().replace("-", "_"),
        "aps/super_glue": name.removesuffix(".fixed"),
        "facebook/anli": task,
        "EleutherAI/arithmetic": task,
        "EleutherAI/unscramble": _SCRAMBLED.get(name),
        "EleutherAI/lambada_openai": "lambada" if name in ("default", "en") else None,
        "LSDSem/story_cloze": "storycloze" if name == "2016" else None,
        "truthfulqa/truthful_qa": "truthfulqa" if name == "multiple_choice" else None,
        **{f"wmt/{year}": f"{year}_{name.replace('-', '_')}" for year in ("wmt14", "wmt16")},
    }
    return "squad2" if task == "squadv2" else _FOLDERS.get(path) or by_name.get(path)


@cache
def _read(file: Path) -> Rows:
    with file.open(encoding="utf-8") as lines:
        if file.suffix != ".csv":
            return list(map(json.loads, lines))
        names = {f"input_sentence_{n}": f"InputSentence{n}" for n in (1, 2, 3, 4)}
        names |= {f"sentence_quiz{n}": f"RandomFifthSentenceQuiz{n}" for n in (1, 2)}
        return [
            {hub: row[own] for hub, own in names.items()} | {"answer_right_ending": int(row["AnswerRightEnding"])}
            for row in csv.DictReader(lines)
        ]


def real(data: Path, config: Config) -> tuple[Rows, Rows] | None:
    """The first evaluated rows and demonstrations, of the task's own subject or language."""
    if not ((name := folder_of(config)) and (data / name).is_dir()):
        return None
    files = sorted((data / name).glob("*.csv")) or [data / name / f"{split}.jsonl" for split in ("test", "demos")]
    test, pool = (_read(file if file.exists() else files[0]) for file in files)
    if name == "mmlu_pro":  # its tasks pick their own category
        return test, pool
    subset = config.get("dataset_name")
    own_test, own_pool = (
        [row for row in rows if subset in (row.get("subject"), row.get("language"))] or rows for rows in (test, pool)
    )
    return own_test[:TEST_ROWS], (own_pool + pool)[:POOL_ROWS]


def _fields(config: Config) -> list[str]:
    """The names that a task's templates and functions may look up in a row."""
    import jinja2.meta

    found = set()
    for text in (value for key, value in config.items() if key.startswith("doc_to") and isinstance(value, str)):
        try:
            found |= (
                {text}
                if text.isidentifier()
                else jinja2.meta.find_undeclared_variables(jinja2.Environment().parse(text))
            )
        except jinja2.TemplateError:
            continue
    for file in {Path(function.module) for function in functions_of(config) if function.in_file}:
        found |= set(re.findall(r"""\b(?:doc|example|row|line|sample|x)\[["']([\w ]+)["']\]""", file.read_text()))
    return sorted(found)


def _value(field: str, n: int, at: int, answer: str, options: str) -> Any:
    words, name = [_WORDS[(n + step) % len(_WORDS)] for step in range(4)], field.lower()
    if re.fullmatch(r"choices|options|endings|candidates|answers|\w+_choices", name):
        return words if options == "list" else {"text": words, "label": list("ABCD")}
    if re.search(r"answer|label|gold|target|correct", name):
        return {"number": n % 2, "letter": "AB"[n % 2], "digit": "12"[n % 2], "text": words[n % 2]}[answer]
    return f"The {_WORDS[(n + at) % len(_WORDS)]} in room {n} is {at + 2} years old."


def written(config: Config) -> Iterator[tuple[Rows, Rows]]:
    """Rows with the fields that the task names, in each of the usual forms of an answer and of options."""
    fields = _fields(config)
    for answer, options in itertools.product(("number", "letter", "digit", "text"), ("list", "labelled")):
        rows = [
            {field: _value(field, n, at, answer, options) for at, field in enumerate(fields)}
            for n in range(TEST_ROWS + POOL_ROWS)
        ]
        yield rows[:TEST_ROWS], rows[TEST_ROWS:]
