"""Benchmarks whose rows are reshaped, and the published rules that score them. The rows here are model-written."""

import pytest

from evalq.errors import InputError
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.data.sources import Sources
from evalq.tasks.scorers import reading
from tests.needs import shared
from tests.support.data_files import data_folder
from tests.support.scripted import Scripted, freeze, records, scores

QUAC = {
    "wikipedia_page_title": "Otter",
    "section_title": "Diet",
    "context": "Otters eat fish and crabs. CANNOTANSWER",
    "questions": ["What do they eat?", "Why?", "Which first?"],
    "answers": {"texts": [["fish and crabs", "fish"], ["CANNOTANSWER", "fish"], ["fish", "crabs"]]},
}


def run(tmp_path, name, rows, model, protocol="fast"):
    found = records(freeze(BENCHMARKS[name], data_folder(tmp_path, name, rows), protocol=protocol), model)
    return sorted(found, key=lambda record: int(record.instance.id))


def test_quac_asks_each_question_after_the_earlier_ones_and_leaves_out_the_disputed(tmp_path):
    first, second = run(
        tmp_path, "quac", [QUAC], Scripted(lambda prompt: " unanswerable" if "Why" in prompt else " fish")
    )
    assert second.instance.prompt == (
        "TITLE: Otter - Diet\nPARAGRAPH: Otters eat fish and crabs.\n\n"
        "Q: What do they eat?\n\nA: fish and crabs\n\nQ: Why?\n\nA:"
    )
    assert (first.statistics["f1"], second.statistics["f1"]) == ((1 + 0.5) / 2, 1)
    assert first.cluster == second.cluster


def test_multirc_is_right_only_if_every_answer_is(tmp_path):
    labels = {(0, "cats"): 1, (0, "dogs"): 0, (1, "rats"): 1, (1, "owls"): 1}
    rows = [
        {
            "paragraph": "P",
            "question": f"Q{at}",
            "answer": answer,
            "idx": {"paragraph": 0, "question": at},
            "label": label,
        }
        for (at, answer), label in labels.items()
    ]
    believes_in_ats = Scripted(like=lambda prompt, text: -1 if ("True" in text) == ("ats" in text) else -99)
    found = run(tmp_path, "multirc", rows, believes_in_ats)
    assert [record.instance.correct for record in found] == [True, False]
    assert scores(found)["f1a"] == pytest.approx(2 * 2 / (2 + 3))


def test_race_reads_a_row_for_each_question_or_for_each_article(tmp_path):
    problems = [{"question": f"Q{at}", "options": list("wxyz"), "answer": "BC"[at]} for at in range(2)]
    by_question = run(tmp_path, "race_high", [problem | {"article": "Text."} for problem in problems], Scripted())
    assert by_question == run(tmp_path, "race_high", [{"article": "Text.", "problems": repr(problems)}], Scripted())
    assert by_question[1].instance.prompt == "Article: Text.\n\nQ: Q0\nA: x\n\nQ: Q1\nA:"
    with pytest.raises(InputError, match=r"not in the form that the step race reads \(KeyError: 'article'"):
        run(tmp_path, "race_high", problems, Scripted())


@pytest.mark.parametrize(
    ("spans", "output", "f1", "exact"),
    [
        (["3.5"], "3.50", 1, 1),
        (["3.5"], "35", 0, 0),
        (["1200"], "1,200", 1, 1),
        (["12 yards"], "13 yards", 0, 0),
        (["12 yards"], "a 12-yard run", 0.4, 0),
        (["Ann", "Bo Li"], "Bo Li, Ann", 1, 1),
        (["Ann", "Bo Li"], "Ann", 0.5, 0),
        (["Paris, Texas"], "Paris, Texas", 1, 1),
        (["A"], "...", 0, 0),
    ],
)
def test_drop(spans, output, f1, exact):
    assert reading.drop({"spans": [spans]}, [output]) == {"f1": f1, "exact_match": exact}


@pytest.mark.parametrize(
    ("answers", "output", "f1"),
    [(["the red fox"], "Red foxes", 0.5), (["unanswerable"], "Unanswerable.", 1), (["unanswerable"], "", 0)],
)
def test_squad(answers, output, f1):
    assert reading.squad({"answers": answers}, [output])["f1"] == f1


@pytest.mark.parametrize(
    ("output", "label", "right"), [("The trophy", 1, 1), ("trophy", 0, 0), ("the case", 0, 1), ("", 0, 0)]
)
def test_wsc(output, label, right):
    row = {
        "text": "The big trophy is not in the case, as it is wide.",
        "span1_text": "the big trophy",
        "span2_text": "it",
    }
    assert reading.wsc(row | {"label": label}, [output]) == {"accuracy": right}


@pytest.mark.parametrize("name", ["squad2", "drop"])
def test_every_real_gold_answer_is_judged_right(tmp_path, name):
    frozen = freeze(BENCHMARKS[name], Sources(tmp_path, shared("data/benchmarks")))
    golds = {record.instance.prompt: record.instance.gold for record in records(frozen)}
    found = scores(records(frozen, Scripted(lambda prompt: f" {golds[prompt]}\nQ:")))
    assert (found["f1"], found["exact_match"]) == (1, 1)


def test_arithmetic_keeps_its_minus(tmp_path):
    rows = [{"context": "\n\nQ: What is 3 minus 8?\n\nA:", "completion": " -5"}]
    found = scores(run(tmp_path, "arithmetic_2ds", rows, Scripted(lambda prompt: " 5")))
    assert found["accuracy"] == 0 and "accuracy_normalized" not in found
