"""Scoring rules that other tools got wrong, and users' own scorers."""

from itertools import permutations

import pytest
import sacrebleu

from evalq.errors import InputError, ScorerError
from tests.support.data_files import task
from tests.support.scripted import Scripted, freeze, records, scores

CHOICE = "shape: choice\ndata: rows.jsonl\nprompt: Pick\nchoices: '{{ options }}'\nanswer: aa\nmetrics: [acc, acc_norm]"
WRITING = "shape: generation\ndata: rows.jsonl\nprompt: Say\nanswer: '{{ gold }}'\n"
TRANSLATION = "shape: translation\ndata: rows.jsonl\nprompt: Say\nanswer: '{{ gold }}'\nmetrics: [bleu, ter]\n"
CHINESE, NEARLY = "今天早上我们一起去公园散步看见了花", "今天早上我们一起去花园散步看见了花"


def scored(folder, text, rows, output="", **model):
    return records(freeze(*task(folder, text, rows)), Scripted(lambda prompt: output, **model))


@pytest.mark.parametrize(("others", "credit"), [(["bb", "cc", "dd"], 1 / 4), (["aa", "bb"], 1 / 2)])
def test_options_that_tie_get_one_score_in_any_order(tmp_path, others, credit):
    found = scored(tmp_path, CHOICE, [{"options": order} for order in permutations(["aa", *others])])
    assert {record.statistics[name] for record in found for name in ("accuracy", "acc", "acc_norm")} == {credit}


@pytest.mark.parametrize(
    ("gold", "output", "language", "right"),
    [
        ("A", "", "en", False), ("A", "...", "en", False), ("A", "the", "en", False), ("A", "a.", "en", True),
        ("?", "!", "en", False), ("the Nile", "Nile.", "en", True), ("北京", "北京。", "en", True),
        ("an Bord", "Bord", "de", False), ("Köln", "„köln“", "de", True),
    ],
)  # fmt: skip
def test_normalizing_erases_no_answer_and_knows_other_languages(tmp_path, gold, output, language, right):
    (record,) = scored(tmp_path, f"{WRITING}language: {language}", [{"gold": gold}], output)
    assert record.statistics["accuracy_normalized"] == right


@pytest.mark.parametrize(("language", "tokenize"), [("zh", "zh"), ("ja", "char")])
def test_bleu_of_a_language_without_spaces(tmp_path, language, tokenize):
    found = scores(scored(tmp_path, f"{TRANSLATION}language: {language}", [{"gold": CHINESE}], NEARLY))
    expected = sacrebleu.corpus_bleu([NEARLY], [[CHINESE]], tokenize=tokenize).score
    assert expected > 80
    assert [found[name] for name in ("bleu", "sacrebleu", "sacrebleu_intl")] == pytest.approx([expected] * 3)
    assert found["ter"] == pytest.approx(100 / 17)


def test_such_references_need_their_language(tmp_path):
    with pytest.raises(InputError, match='needs "language"'):
        scored(tmp_path, TRANSLATION, [{"gold": CHINESE}])


def with_scorer(folder, body, more=""):
    (folder / "rules.py").write_text(f"def judge(row, outputs):\n    {body}\n")
    return task(folder, f"{WRITING}scorer: rules.py:judge\n{more}", [{"gold": "Oslo", "n": n} for n in range(2)])


def test_a_scorer_gets_the_row_and_the_outputs_and_its_code_is_in_the_key(tmp_path):
    frozen = freeze(*with_scorer(tmp_path, "return {'z': outputs == ['Bergen'] and row['n'] == 1, 'a': 2.5}"))
    found = sorted(records(frozen, Scripted(lambda prompt: " Bergen")), key=lambda record: record.instance.id)
    assert [(each.custom, each.statistics["z"], each.instance.correct) for each in found] == [
        (("z", "a"), 0, False),
        (("z", "a"), 1, True),
    ]
    assert freeze(*with_scorer(tmp_path, "return 0")).hash != freeze(*with_scorer(tmp_path, "return 1")).hash


@pytest.mark.parametrize(
    ("body", "more", "cause"),
    [
        ("return None", "", "gives None for judge, which is no finite number"),
        ("return float('nan')", "", "no finite number"),
        ("return {}", "", "does not give any metric"),
        ("return {'weight': 1}", "", "name 'weight', which is taken"),
        ("return {'accuracy': 7}", "", "lies between 0 and 1"),
        ("return {f'm{row[\"n\"]}': 1}", "", "for some instances only"),
        ("return {'a': 1}", "metrics: [b]", "does not give b"),
        ("raise SystemExit", "", "raised SystemExit"),
    ],
)
def test_a_scorer_that_gives_no_usable_number_is_an_error(tmp_path, body, more, cause):
    with pytest.raises(ScorerError, match=cause):
        records(freeze(*with_scorer(tmp_path, body, more)))


@pytest.mark.parametrize(
    ("scorer", "source", "cause"),
    [
        ("rules.py", "", "names no function"),
        ("lost.py:judge", "", "lost.py cannot be used"),
        ("rules.py:judge", "def judge(:", "SyntaxError"),
        ("rules.py:jugde", "def judge(): ...", 'Did you mean "judge"'),
    ],
)
def test_a_bad_scorer_is_found_at_submit(tmp_path, scorer, source, cause):
    (tmp_path / "rules.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        freeze(*task(tmp_path, f"{WRITING}scorer: {scorer}", [{"gold": "Oslo"}]))


OWN = """
import evalq.tasks.scorers.score as api

def whole(row, outputs):
    word = next(iter(outputs[0].split()[1:]), None)
    return api.Score(word == row["gold"], word, f"it ended in {outputs[0].finish_reason}")

@api.each_output
def each(row, output):
    word = next(iter(output.split()[1:]), None)
    return api.Score({"accuracy": word == row["gold"]}, word)

def too_few(row, outputs):
    return [1]
"""


def own_record(folder, function, *outputs):
    (folder / "rules.py").write_text(OWN)
    sampling = {"temperature": 1, "samples": len(outputs)}
    frozen = freeze(*task(folder, f"{WRITING}scorer: rules.py:{function}", [{"gold": "Oslo"}]), **sampling)
    waiting = list(outputs)
    model = Scripted(lambda prompt: waiting.pop(0) if waiting else "")
    return records(frozen, model)[0]


def test_a_users_scorer_gives_the_extracted_answer_and_an_explanation(tmp_path):
    right, silent = (own_record(tmp_path, "whole", output).instance for output in ("In Oslo", "Well"))
    assert (right.correct, right.answer, right.cause, right.scores["whole"]) == (True, "Oslo", None, 1)
    assert right.explanation.startswith("it ended in")
    assert (silent.correct, silent.answer, silent.cause) == (False, None, "no_answer")


def test_a_users_scorer_of_each_output_gets_pass_at_k_and_votes(tmp_path):
    found = own_record(tmp_path, "each", "In Oslo", "At Oslo", "In Bergen", "Well").statistics
    assert [found[name] for name in ("accuracy", "pass@4", "majority_vote", "cause:no_answer")] == [0.5, 1, 1, 0.25]
    with pytest.raises(ScorerError, match="one score for each output"):
        own_record(tmp_path, "too_few", "a", "b")
