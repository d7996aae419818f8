"""The benchmarks of model cards: every gold answer and reference solution is judged right, and wrong ones are not."""

import base64
import json
import os
import pickle
import re
import zlib

import pyarrow as pa
import pytest

from evalq.errors import InputError, ScorerError
from evalq.tasks.builtin import livecodebench as livecodebench_files
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.builtin.preparation import FORMATS
from evalq.tasks.data.sources import Sources
from evalq.tasks.packing import unpack
from evalq.tasks.scorers.cruxeval import cruxeval
from evalq.tasks.scorers.ifbench import CHECKS, ifbench
from evalq.tasks.scorers.livecodebench import livecodebench
from evalq.tasks.scorers.multilingual import translated_letter, translated_number
from evalq.tasks.selection import benchmark_named
from tests.needs import program, shared
from tests.support import card_rows
from tests.support.card_rows import answered
from tests.support.data_files import task, write_rows
from tests.support.lm_eval_oracle import summary_of
from tests.support.scripted import Scripted, freeze, records

ONCE = {"temperature": 0}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))


@pytest.fixture
def real(tmp_path):
    return Sources(tmp_path, shared("data/benchmarks"))


@pytest.fixture
def written(tmp_path):
    return Sources(tmp_path, card_rows.write(tmp_path / "data"))


def rows_of(name, file="test.jsonl"):
    return [json.loads(line) for line in shared(f"data/benchmarks/{name}/{file}").read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "size", "form"),
    [
        ("aime24", 30, "We get 7, so \\boxed{{{:0>3}}}."),
        ("aime25", 30, "So the answer is $\\boxed{{{}}}$."),
        ("mgsm", 110, " 5 + 6 = 11. Die Antwort ist {}."),
        ("mmlu_redux", 118, "A is unlikely.\nAnswer: **{}**"),
        ("aime26", 12, "\\boxed{{{}}}"),
        pytest.param("hmmt_feb26", 12, "\\boxed{{{}}}", marks=pytest.mark.slow),
        ("gpqa_diamond", 12, "\\boxed{{{}}}"),
        ("mmmlu", 36, "Antwort: {}"),
        ("global_mmlu_lite", 12, "答え\uff1a{}です"),
    ],
)
def test_gold_answers_are_right(real, written, name, size, form):
    sources = real if (real.data / name).is_dir() else written
    frozen = freeze(BENCHMARKS[name], sources, BENCHMARKS[name].ks[0], chat_template=True, **ONCE)
    assert [each.correct for each in answered(frozen, lambda gold: form.format(gold.strip()))] == [True] * size
    assert not any(each.correct for each in answered(frozen, lambda gold: form.format("1000001")))


@pytest.mark.slow
@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("name", ["humanevalplus", "mbppplus", "cruxeval"])
def test_reference_solutions_pass(real, name, chat):
    """`bench.references` runs all of them."""
    program("bwrap")
    found = answered(freeze(BENCHMARKS[name], real, chat_template=chat, limit=5, **ONCE), str)
    assert [each.correct for each in found] == [True] * 5


def test_the_added_tests_of_mbppplus_count(real):
    program("bwrap")
    frozen = freeze(BENCHMARKS["mbppplus"], real, protocol="harness", limit=1)
    (instance,) = answered(frozen, lambda gold: "def is_not_prime(n):\n    return n in (10, 35)")
    assert (instance.correct, instance.answer) == (False, "raised AssertionError")


@pytest.mark.parametrize(
    ("wanted", "reply", "right"),
    [
        ("output", "It doubles.\n[ANSWER]\n```python\nassert f([1]) == [1, 1]\n```\n[/ANSWER]", True),
        ("output", "[ANSWER][1, 1][/ANSWER]", True),
        ("output", "assert f([1]) == f([1])", False),
        ("output", "assert f([2]) == [2, 2]", False),
        ("input", "assert f((1,) and [1]) == [1, 1]", True),
        ("input", "assert [1, 1] == [1, 1]", False),
        ("input", "assert f([2]) == [2, 2]", False),
    ],
)
def test_cruxeval_takes_only_the_side_that_it_asks_for(wanted, reply, right):
    program("bwrap")
    row = {"code": "def f(x):\n    return x * 2", "input": "[1]", "output": "[1, 1]", "wanted": wanted}
    assert next(cruxeval(row, [reply])).named == {"pass@1": right}


def test_gpqa_is_shuffled_and_private(written):
    frozen = freeze(BENCHMARKS["gpqa_diamond"], written)
    found = [record.instance for record in records(frozen)]
    assert frozen.private and len({each.gold for each in found}) > 2
    assert all(f"{each.gold}. {int(each.prompt.split()[2]) ** 2}\n" in each.prompt for each in found)


@pytest.mark.parametrize("name", ["mmmlu", "global_mmlu_lite"])
def test_each_language_is_a_part_with_its_own_demonstrations(written, name):
    found = records(freeze(benchmark_named(f"{name}/ja"), written, 2))
    assert {(each.part, each.instance.prompt.count("計算せよ")) for each in found} == {("ja", 3)}


@pytest.mark.parametrize(
    ("language", "reply"),
    [
        ("de", "Er verdient 70.000 $."), ("fr", "La réponse est 70\u202f000,00 $."), ("ru", "Ответ — 70 000."),
        ("bn", "উত্তর হল \u09ed\u09e6,\u09e6\u09e6\u09e6।"), ("zh", "答案是7万美元。"), ("ja", "答えは70,000です。"),
    ],
)  # fmt: skip
def test_a_number_in_another_language(language, reply):
    found = [next(translated_number({"language": language, "answer_number": n}, [reply])) for n in (70000, 70, 0, 7)]
    assert [each.named["accuracy"] for each in found] == [1, 0, 0, 0]


@pytest.mark.parametrize("reply", ["الإجابة: ب", "উত্তর: ব", "答案\uff1a\uff22。", "**Réponse :** B", "정답: B입니다"])
def test_a_letter_in_another_language(reply):
    assert next(translated_letter({"answer": "B"}, [reply])).answer == "B"


def test_the_published_files_of_mgsm_and_redux_are_read(tmp_path):
    files = [tmp_path / name for name in FORMATS["mgsm"].files("mgsm_*.tsv")]
    for file in files:
        file.write_text('"Ann" has 2,125 pens. How many?\t2,125\n')
    rows = list(FORMATS["mgsm"].read(files))
    assert rows[1] == {"question": '"Ann" has 2,125 pens. How many?', "answer_number": 2125, "language": "de"}
    examples = {row["language"]: {"1": {"q": "Q: One?", "a": "A: 1."}} for row in rows}
    (source := tmp_path / "exemplars.py").write_text(
        f"EXEMPLAR_NUMBER_ANSWERS = [1]\nMGSM_EXEMPLARS = {examples}\n1 / 0"
    )
    assert [row["answer"] for row in FORMATS["mgsm_examples"].read([source])] == ["A: 1."] * 11

    kept = {"question": "Which?", "choices": list("wxyz"), "answer": 2, "error_type": "ok"}
    table = pa.Table.from_pylist([kept, kept | {"error_type": "wrong_groundtruth"}])
    (file := tmp_path / "edinburgh-dawg/mmlu-redux-2.0/anatomy/data-00000-of-00001.arrow").parent.mkdir(parents=True)
    with pa.ipc.new_stream(str(file), table.schema) as stream:
        stream.write_table(table)
    (record,) = records(freeze(BENCHMARKS["mmlu_redux"], Sources(tmp_path, tmp_path)))
    assert (record.part, record.instance.gold) == ("anatomy", "C")


def test_ifbench_agrees_with_its_authors_but_for_three_verdicts():
    """In two their tagger misses a verb. The third needs a full stop to be moved out of its quotation marks."""
    rows, differing, checked = {row["key"]: row for row in rows_of("ifbench")}, {}, 0
    assert {name for row in rows.values() for name in row["instruction_id_list"]} == set(CHECKS)
    for verdict in rows_of("ifbench", "verdicts.jsonl"):
        row = rows[str(verdict["key"])]
        for name, given, *theirs in zip(
            row["instruction_id_list"], row["kwargs"], verdict["strict"], verdict["loose"], strict=True
        ):
            (score,) = ifbench({"instruction_id_list": [name], "kwargs": [given]}, [verdict["response"]])
            checked += 1
            if list(score.named.values()) != theirs:
                differing[row["key"]] = verdict["response"]
    assert (checked, list(differing)) == (193, ["163", "257", "258"])
    assert [differing[key].split()[0] for key in ("257", "258")] == ["Conceive", "Understand"]
    assert CHECKS["ratio:sentence_type"](differing["163"].replace('."', '".'))


_QUIZ = "\n".join(f"Question {n}. Who{'m' * n}?\n" + "\n".join(f"{x}) Dali" for x in "ABCDE") for n in range(1, 5))
_PRODUCTS = "ProductID,Category,Brand,Price,Stock\n" + "1,Toy,Acme,2,3\n" * 13
_KEYWORDS = {f"keyword{n}": word for n, word in enumerate("abcde", 1)}
_STUDENTS = "StudentID\tSubject\tGrade\tSemester\tScore\n" * 4


@pytest.mark.parametrize(
    ("name", "given", "right", "wrong"),
    [
        ("count:keywords_multiple", _KEYWORDS, " ".join("abbcccdddddeeeeeee"), "a b"),
        ("count:punctuation", {}, "So: a, b; c. Oh! Why? What?!", "So: a, b; c. Oh! What?!"),
        ("count:words_japanese", {"N": 2}, "a 猫 b 犬", "a 猫 b dog"),
        ("ratio:overlap", {"reference_text": "a b c d", "percentage": 50}, "a b c x", "a b c d"),
        ("ratio:sentence_words", {}, "Cats run. Dogs nap. Owls fly.", "Cats run. Dogs run. Owls fly."),
        ("words:alphabet", {}, "Young zebras, always bold.", "Young apes."),
        ("words:prime_lengths", {}, "We see three.", "We were three."),
        ("words:odd_even_syllables", {}, "cat table dog", "cat dog"),
        ("words:last_first", {}, "I like tea. Tea is hot.", "I like tea. It is hot."),
        ("words:keywords_specific_position", {"keyword": "tea", "n": 2, "m": 2}, "Go. Hot, tea now.", "Go. Tea now."),
        ("words:words_position", {"keyword": "so"}, "It so is so good.", "It so is good so."),
        ("sentence:increment", {"small_n": 2}, "Go. Go on now.", "Go. Go on."),
        ("sentence:alliteration_increment", {}, "A dog. Big bears. Cool cats cry.", "Big bears. Cool cats."),
        ("format:parentheses", {}, "([{([x])}])", "([{(x)}])"),
        ("format:quotes", {}, "\"a 'b \"c\" d' e\"", "\"a 'b' c\""),
        ("format:emoji", {}, "Hello. 🙂 Bye 🙂", "Hello. Bye 🙂"),
        ("format:line_indent", {}, "a\n\n b\n  c", "a\n b\n c"),
        ("format:no_bullets_bullets", {}, "One is here. Two is too.\n\n* a\n* b", "One is here.\n* a\n* b"),
        ("format:title_case", {}, "A Tale Of NASA's Cats", "A Tale of Cats"),
        ("format:thesis", {}, "<i>Cats win.</i> They do.", "<i>Cats win.</i>"),
        ("repeat:repeat_span", {"prompt_to_repeat": "a b c d", "n_start": 1, "n_end": 2}, "b c", "b"),
        ("custom:mcq_count_length", {}, _QUIZ, _QUIZ.replace("Whommmm", "Who")),
        ("custom:csv_special_character", {}, _PRODUCTS + '1,Toy,"A&B",2,3', _PRODUCTS + "1,Toy,A&B,2,3"),
        ("custom:csv_quotes", {}, re.sub(r"\w+", r'"\g<0>"', _STUDENTS), _STUDENTS),
        ("custom:date_format_list", {}, "1805-12-02, 1815-06-18", "1805-12-02, 1815-06-31"),
        ("custom:word_reverse", {}, "Eagle bald the is it.", "It is the bald eagle."),
    ],
)  # fmt: skip
def test_ifbench_checks_that_few_real_replies_pass(name, given, right, wrong):
    assert CHECKS[name](right, **given) and not CHECKS[name](wrong, **given)


def test_livecodebench_has_its_window_in_its_name_and_no_tests_in_its_rows(written):
    for name, size in (("livecodebench", 4), ("livecodebench_2408_2505", 6), ("livecodebench_2305_2505", 8)):
        (shard,) = freeze(benchmark_named(name), written).shards
        assert shard.size == size and b"424242" not in zlib.decompress(shard.blob.data)
    assert benchmark_named("livecodebench").name == "livecodebench_2502_2505"


@pytest.mark.parametrize(
    ("function", "reply", "outcome"),
    [
        (False, card_rows.SUM, "passed"),
        (False, f"So:\n```python\n{card_rows.SUM}```\nIt gives:\n```\n6\n```", "passed"),
        (False, "if __name__ == '__main__':\n    print(int(input()) + int(input()) + .0)\n    exit()", "passed"),
        (False, "from threading import *\nThread(target=lambda: print(sum(map(int, open(0))))).start()", "passed"),
        (False, "print(min(int(input()), 9) + int(input()))", "raised AssertionError"),
        (False, "I cannot solve this.", None),
        (True, f"```python\n{card_rows.DOUBLE}```\n```python\nprint(Solution().double([1], 0))\n```", "passed"),
        (True, card_rows.DOUBLE.replace("2 * n", "n"), "raised AssertionError"),
        (True, "import os\nos._exit(0)\ndef double(): pass", "ended early"),
    ],
)  # fmt: skip
def test_livecodebench_runs_both_kinds_of_test(tmp_path, function, reply, outcome):
    program("bwrap")
    (row,) = livecodebench_files.read([write_rows(tmp_path / "test.jsonl", [card_rows.problem(5, function=function)])])
    (score,) = livecodebench(row, [reply])
    assert (score.answer, score.named["pass@1"]) == (outcome, outcome == "passed")


def test_a_pickle_is_only_data_and_missing_tests_are_no_wrong_answer(tmp_path):
    class Calling:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    field = base64.b64encode(zlib.compress(pickle.dumps(Calling()))).decode()
    file = write_rows(tmp_path / "test.jsonl", [card_rows.problem(1) | {"private_test_cases": field}])
    with pytest.raises(InputError, match="only text is read from a pickle"):
        list(livecodebench_files.read([file]))
    assert not (tmp_path / "made").exists()

    (row,) = livecodebench_files.read([write_rows(file, [card_rows.problem(1)])])
    livecodebench_files.tests_file(row["tests"]).unlink()
    with pytest.raises(ScorerError, match="--fetch"):
        list(livecodebench(row, [card_rows.SUM]))
    assert list(livecodebench_files.read([file])) == [row] and livecodebench_files.tests_file(row["tests"]).exists()


class Halving(Scripted):
    """A token is two characters."""

    def count(self, context):
        return super().count(context) // 2


@pytest.mark.slow
def test_ruler_hides_its_answers_and_leaves_out_lengths_that_do_not_fit(tmp_path):
    names = ("niah_single_1", "niah_multikey_2", "niah_multikey_3", "vt", "cwe", "fwe")
    write_rows(
        tmp_path / "ruler/test.jsonl", [{"task": name, "samples": 1, "lengths": [4096, 32768]} for name in names]
    )
    frozen = freeze(BENCHMARKS["ruler"], Sources(tmp_path, tmp_path))
    for example in (item["example"] for shard in frozen.shards for item in unpack(shard.blob.data)["items"]):
        row, words = example["row"], example["context"].rpartition("Question: ")[0].split()
        assert all(answer in example["context"] for answer in row["answers"])
        if row["task"] in ("cwe", "fwe"):
            commonest = sorted({w for w in words if w[-1] != "."}, key=words.count)[-len(row["answers"]) :]
            assert set(commonest) == set(row["answers"])
    repeating = {length: Halving(lambda prompt: prompt.upper(), length=length) for length in (10**6, 12_000, 500)}
    whole, short, none = (summary_of(frozen, model) for model in repeating.values())
    assert (whole.n, whole.headline.value, list(whole.left_out)) == (12, 1, [])
    assert (short.n, short.headline.value, list(short.parts)) == (6, 1, ["4k"])
    assert "left out, as they do not fit the context length: 32k" in short.notes
    assert (none.headline, list(none.left_out)) == (None, ["4k", "32k"])
    assert summary_of(frozen, Scripted()).headline.value == 0


def test_another_window_is_a_short_task_file(written, tmp_path):
    mine, _ = task(tmp_path, "extends: livecodebench_2305_2505\nwhere: \"{{ date < '2025' }}\"", name="old.yaml")
    assert freeze(mine, written).shards[0].size == 3


def test_a_sample_with_some_of_rulers_answers_is_no_pass(tmp_path):
    write_rows(tmp_path / "ruler/test.jsonl", [{"task": "vt", "samples": 1, "lengths": [4096]}])
    frozen = freeze(BENCHMARKS["ruler"], Sources(tmp_path, tmp_path), samples=2, temperature=1)
    first = records(frozen)[0].instance.gold.split(",")[0]
    scores = summary_of(frozen, Scripted(lambda prompt: first)).scores
    assert (scores["recall"].value, scores["pass@2"].value) == (pytest.approx(0.2), 0)
