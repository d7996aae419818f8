"""Steps that reshape a published split's rows where a template cannot: `prepare: NAME` in a task file.

Those for reading comprehension give a row for each question, with its `passage`, `question` and accepted `answers`,
the `earlier` questions on the passage with their answers, and whether it is the `last`.
"""

import ast
from collections.abc import Callable, Iterable, Iterator
from statistics import fmean

from evalq.tasks.builtin import code_tasks, exams, livecodebench, multilingual, post_training, ruler
from evalq.tasks.builtin.bbh import SUBJECTS, bbh
from evalq.tasks.builtin.bbh import read as read_bbh
from evalq.tasks.data.splits import Format, Row
from evalq.tasks.scorers.reading import NO_ANSWER, overlap

_LEAST_AGREEMENT = 0.4  # QuAC's scorer leaves out a question whose annotators agree less
_LOWERED = ("A", "An", "The", "She", "He", "It", "They", "My", "His", "Her", "Their")


def _grouped(rows: Iterable[Row], key: Callable[[Row], object]) -> Iterable[list[Row]]:
    groups: dict[object, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups.values()


def _dialogue(number: int, passage: str, turns: list[Row], **shared: str) -> Iterator[Row]:
    asked = [(turn["question"], turn["answers"][0]) for turn in turns]
    for at, turn in enumerate(turns):
        place = {"passage": passage, "passage_id": number, "earlier": asked[:at], "last": at == len(turns) - 1}
        yield turn | place | shared


def coqa(rows: list[Row]) -> Iterator[Row]:
    for number, row in enumerate(rows):
        others = (row.get("additional_answers") or {}).values()
        annotators = [each["input_text"] for each in (row["answers"], *others) if each]
        turns = [
            {"question": question, "answers": [answers[at] for answers in annotators if answers and answers[at:]]}
            for at, question in enumerate(row["questions"]["input_text"])
        ]
        yield from _dialogue(number, row["story"], turns, source=row.get("source", ""))


def quac(rows: list[Row]) -> Iterator[Row]:
    """A question has no answer if at least half of its annotators say so."""
    for number, row in enumerate(rows):
        turns = []
        for question, given in zip(row["questions"], row["answers"]["texts"], strict=True):
            spans = [answer for answer in given if answer != "CANNOTANSWER"]
            turns.append({"question": question, "answers": spans if 2 * len(spans) > len(given) else [NO_ANSWER]})
        title = f"{row['wikipedia_page_title']} - {row['section_title']}"
        for turn in _dialogue(number, row["context"].removesuffix(" CANNOTANSWER"), turns, title=title):
            if _agreement(turn["answers"]) >= _LEAST_AGREEMENT:
                yield turn


def _agreement(answers: list[str]) -> float:
    others = [answers[:at] + answers[at + 1 :] or answers for at in range(len(answers))]
    return fmean(max(overlap(one, other) for other in rest) for one, rest in zip(answers, others, strict=True))


def squad(rows: list[Row]) -> Iterator[Row]:
    for number, group in enumerate(_grouped(rows, lambda row: row["context"])):
        turns = [{"question": row["question"], "answers": row["answers"]["text"] or [NO_ANSWER]} for row in group]
        yield from _dialogue(number, group[0]["context"], turns, title=group[0]["title"])


def race(rows: list[Row]) -> Iterator[Row]:
    """From a row for each question, or for each article with its `problems`. It adds `options` and the `right` one."""
    for number, group in enumerate(_grouped(rows, lambda row: row["article"])):
        turns = []
        for problem in ast.literal_eval(group[0]["problems"]) if "problems" in group[0] else group:
            options, right = problem["options"], "ABCD".index(problem["answer"])
            turns.append(
                {"question": problem["question"], "answers": [options[right]], "options": options, "right": right}
            )
        yield from _dialogue(number, group[0]["article"], turns)


def last_questions(rows: list[Row]) -> Iterator[Row]:
    return (row for row in rows if row["last"])


def drop(rows: list[Row]) -> Iterator[Row]:
    """An annotator's answer is a number, a date or some spans. `spans` keeps them apart, and `answers` joins them."""
    passages: dict[str, int] = {}
    for row in rows:
        checked = row["validated_answers"]
        given = [
            row["answer"],
            *(dict(zip(checked, each, strict=True)) for each in zip(*checked.values(), strict=True)),
        ]
        spans = [
            [each["number"]]
            if each["number"]
            else each["spans"] or [" ".join(each["date"][unit] for unit in ("day", "month", "year")).strip()]
            for each in given
        ]
        spans = [each for each in spans if each[0].strip()] or spans
        number = passages.setdefault(row["passage"], len(passages))
        question = {"passage": row["passage"], "passage_id": number, "question": row["question"]}
        yield question | {"spans": spans, "answers": [", ".join(each) for each in spans]}


def multirc(rows: list[Row]) -> Iterator[Row]:
    """A row for each question, with two `verdicts` on each of its answers, and the positions of the `right` ones."""
    for group in _grouped(rows, lambda row: (row["idx"]["paragraph"], row["idx"]["question"])):
        verdicts = [f"- [{verdict}] {row['answer']}" for row in group for verdict in (False, True)]
        yield group[0] | {"verdicts": verdicts, "right": [2 * at + row["label"] for at, row in enumerate(group)]}


def record(rows: list[Row]) -> Iterator[Row]:
    """Adds the query as `statements`, one for each of its `entities`, and the positions of the `right` ones."""
    for row in rows:
        entities = sorted({*row["entities"], *row["answers"]})
        statements = ["- " + row["query"].replace("@placeholder", entity) for entity in entities]
        right = [at for at, entity in enumerate(entities) if entity in row["answers"]]
        yield row | {"entities": entities, "statements": statements, "right": right, "entity_spans": None}


def winograd(rows: list[Row]) -> Iterator[Row]:
    """Adds the `openings`, each of which ends with an option in the pronoun's place, and their common `ending`."""
    for row in rows:
        text, at, pronoun = row["text"].replace("  ", " "), row["pronoun_loc"], row["pronoun"]
        suffix = "'s" if pronoun.lower() in ("my", "his", "her", "our", "their") else ""
        options = [
            option.replace(first, first.lower()) if text[at - 2] != "." and first in _LOWERED else option
            for option in row["options"]
            for first in option.split()[:1]
        ]
        yield row | {
            "openings": [text[:at] + option + suffix for option in options],
            "ending": text[at + len(pronoun) :],
        }


def true_rows(rows: list[Row]) -> Iterator[Row]:
    return (row for row in rows if row["label"] == 1)


def mbpp_examples(rows: list[Row]) -> Iterator[Row]:
    """Its authors' prompt shows tasks 2, 3 and 4, so those come first."""
    return iter(sorted(rows, key=lambda row: row["task_id"] == 1))


STEPS = {
    step.__name__: step
    for step in (
        coqa,
        quac,
        squad,
        race,
        last_questions,
        drop,
        multirc,
        record,
        winograd,
        true_rows,
        mbpp_examples,
        bbh,
        *post_training.STEPS,
        *code_tasks.STEPS,
        *exams.STEPS,
        *multilingual.STEPS,
        ruler.ruler,
    )
}


FORMATS = {
    "bbh": Format(lambda pattern: [pattern.replace("*", subject) for subject in SUBJECTS], read_bbh),
    **post_training.FORMATS,
    **exams.FORMATS,
    **multilingual.FORMATS,
    "livecodebench": livecodebench.FORMAT,
}
