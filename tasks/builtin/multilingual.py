# ruff: noqa: RUF001
"""Reads MGSM, MMMLU and Global-MMLU-Lite, which have a file for each language, and gives each row its `language`."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from evalq.errors import InputError, describe
from evalq.tasks.data.splits import Format, Row

_MGSM_LABELS = {
    "bn": ("প্রশ্ন: ", "ধাপে ধাপে উত্তর:"),
    "de": ("Frage: ", "Schritt-für-Schritt-Antwort:"),
    "en": ("Question: ", "Step-by-Step Answer:"),
    "es": ("Pregunta: ", "Respuesta paso a paso:"),
    "fr": ("Question : ", "Réponse étape par étape :"),
    "ja": ("問題：", "ステップごとの答え："),
    "ru": ("Задача: ", "Пошаговое решение:"),
    "sw": ("Swali: ", "Jibu la Hatua kwa Hatua:"),
    "te": ("ప్రశ్న: ", "దశలవారీగా సమాధానం:"),
    "th": ("โจทย์: ", "คำตอบทีละขั้นตอน:"),
    "zh": ("问题：", "逐步解答："),
}
"""What opens a question and an answer in the authors' examples."""
_LITE_LANGUAGES = ("ar", "bn", "de", "en", "es", "fr", "hi", "id", "it", "ja", "ko", "pt", "sw", "yo", "zh")
"""Those of the first release, on which published scores rest."""
_LABEL = re.compile(r"^[^:：]{1,40}[:：]\s*")


def _by_file(language_of: Callable[[Path], str], kept: tuple[str, ...] = ()) -> Callable[[list[Path]], Iterator[Row]]:
    """A copy in one file names the language in each row."""

    def read(paths: list[Path]) -> Iterator[Row]:
        from evalq.tasks.data.text import MAX_FILE_BYTES
        from evalq.tasks.files.rows import read_rows

        for path in paths:
            language = {} if path.suffix == ".jsonl" else {"language": language_of(path)}
            if not (kept and language) or language["language"] in kept:
                yield from (row | language for row in read_rows([path], MAX_FILE_BYTES))

    return read


def _read_mgsm(paths: list[Path]) -> Iterator[Row]:
    """`paths` are in the order of the languages. A question may hold quotation marks, which quote nothing."""
    for language, path in zip(_MGSM_LABELS, paths, strict=True):
        for line in filter(None, path.read_text(encoding="utf-8").split("\n")):
            question, _, answer = line.strip().rpartition("\t")
            if not (question and answer.replace(",", "").isdigit()):
                raise InputError(f"{path} has a line that is no question and number")
            yield {"question": question, "answer_number": int(answer.replace(",", "")), "language": language}


def _read_exemplars(paths: list[Path]) -> Iterator[Row]:
    """The authors publish them as a Python file, which is read as data."""
    try:
        assignments = (node for node in ast.parse(paths[0].read_bytes()).body if isinstance(node, ast.Assign))
        values = {ast.unparse(node.targets[0]): node.value for node in assignments}
        numbers, examples = (ast.literal_eval(values[name]) for name in ("EXEMPLAR_NUMBER_ANSWERS", "MGSM_EXEMPLARS"))
        for language in _MGSM_LABELS:
            for number, each in zip(numbers, examples[language].values(), strict=True):
                yield {"question": each["q"], "answer": each["a"], "answer_number": number, "language": language}
    except (SyntaxError, ValueError, LookupError) as error:
        raise InputError(describe(error)) from None


def numbered_by_language(rows: list[Row]) -> Iterator[Row]:
    """Adds `original`, the row's place in its language, which its translations share."""
    seen = Counter[str]()
    for row in rows:
        seen[row["language"]] += 1
        yield row | {"original": seen[row["language"]]}


def mgsm(rows: list[Row]) -> Iterator[Row]:
    """Adds the two labels of the row's language, and takes them off a worked example."""
    for row in numbered_by_language(rows):
        asks, answers = _MGSM_LABELS[row["language"]]
        bare = {name: _LABEL.sub("", row[name]) for name in ("question", "answer")} if row.get("answer") else {}
        yield row | {"answer": "", "question_label": asks, "answer_label": answers} | bare


def mmmlu(rows: list[Row]) -> Iterator[Row]:
    """Gives the rows the columns of Global-MMLU."""
    for row in numbered_by_language(rows):
        options = {f"option_{letter.lower()}": row[letter] for letter in "ABCD"}
        own = {"question": row["Question"], "answer": row["Answer"].strip().upper(), "sample_id": row["original"]}
        yield own | options | {"language": row["language"]}


STEPS = (mgsm, mmmlu)
FORMATS = {
    "mgsm": Format(lambda name: [name.replace("*", language) for language in _MGSM_LABELS], _read_mgsm),
    "mgsm_examples": Format(lambda name: [name], _read_exemplars),
    "mmmlu": Format(lambda name: [name], _by_file(lambda path: path.stem.removeprefix("mmlu_")[:2].lower()), True),
    "global_mmlu": Format(lambda name: [name], _by_file(lambda path: path.parent.name, _LITE_LANGUAGES), True),
}
