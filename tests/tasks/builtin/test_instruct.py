"""The benchmarks of the suite `instruct`: how each finds and judges an answer."""

import json

import pytest

from evalq.tasks.builtin import bbh
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.data.sources import Sources
from evalq.tasks.scorers import execution, instructions, maths, programs
from evalq.tasks.selection import benchmark_named
from tests.needs import lacking, shared
from tests.support.data_files import data_folder
from tests.support.scripted import Scripted, freeze, records, scores

ADD = {
    "prompt": 'import math\n\n\ndef add(a, b):\n    """Adds."""\n',
    "canonical_solution": "    return a + b\n",
    "test": "def check(candidate):\n    assert candidate(1, 2) == 3\n",
    "entry_point": "add",
}


def real_rows(name, split="test"):
    return list(map(json.loads, shared(f"data/benchmarks/{name}/{split}.jsonl").read_text().splitlines()))


def judged(tmp_path, name, row, *outputs, **options):
    """The record of one row, with a sample for each output."""
    frozen = freeze(BENCHMARKS[name], data_folder(tmp_path, name, [row], [row]), **options)
    waiting = list(outputs)
    model = Scripted(lambda prompt: waiting.pop(0) if waiting else "")
    return records(frozen, model)[0]


def scored(scorer, row, output):
    return next(scorer(row, [output]))


@pytest.fixture
def sandbox():
    if problem := execution.sandbox_problem():
        lacking(problem)


@pytest.mark.parametrize(
    ("output", "right"),
    [
        ("It is $5 a day, so $1,029 in all.\n#### 1,029", True),
        ("#### 1029.00\n\nThat was 3 steps.", True),
        ("#### 1. Add\nSo she has **1,029** eggs.", True),
        ("#### 1.\nAdd them.\n#### 2.\nSo she has 1029 eggs.", True),
        ("So the total is $\\boxed{1{,}029}$ over 7 days.", True),
        ("She has 1029.\n#### -1029", False),
        ("", False),
    ],
)
def test_a_number(output, right):
    assert scored(maths.gsm8k, {"answer": "So.\n#### 1,029"}, output).values == {"math_verify": right}


@pytest.mark.parametrize(
    ("gold", "output", "verified", "published"),
    [
        (r"\frac{1}{2}", "Final Answer: The final answer is $0.5$. I hope it is correct.", True, True),
        (r"\frac{1}{2}", r"First \boxed{3}, but rather \boxed{\dfrac{1}{2}}.", True, True),
        (r"\frac{1}{2}", "So we get $1/2$.", True, False),
        (r"(1,2]", r"\boxed{(1, 2)}", False, False),
        (r"1,2", r"\boxed{2, 1}", True, False),
        (r"90^\circ", r"\boxed{90}", True, True),
        (r"\text{east}", r"\boxed{\text{west}}", False, False),
        (r"2", "", False, False),
    ],
)
def test_a_formula(gold, output, verified, published):
    assert scored(maths.math500, {"answer": gold}, output).values == {"math_verify": verified, "exact_match": published}


def test_samples_vote_by_the_headlines_rule(tmp_path):
    row, outputs = {"question": "How many?", "answer": "#### 4"}, ("So 4.", "It is 4", "#### 5", "")
    found = judged(tmp_path, "gsm8k", row, *outputs, temperature=1, samples=4).statistics
    assert [found[name] for name in ("math_verify", "exact_match", "pass@4", "majority_vote")] == [0.5, 0, 1, 1]
    assert not {"accuracy", "accuracy_normalized"} & set(found)


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("Sure:\n```python\ndef add(a, b):\n    return math.floor(a + b)\n```\nUse:\n```python\nadd(1)\n```", True),
        ("```python\ndef add(a, b): return 0\n```\nBetter:\n```python\ndef add(a, b): return a + b\n```", True),
        ("1. Code:\n   ```py\n   from __future__ import annotations\n   def add(a: X, b): return a + b\n   ```", True),
        ("```python\n    return a + b\n```", True),
        ("def add(a, b):\n    return a + b", True),
        ("```python\ndef add(a, b):\n    return a - b\n```", False),
        ("I cannot.", False),
        ("", False),
    ],
)
def test_code_in_a_reply(sandbox, tmp_path, reply, right):
    assert judged(tmp_path, "humaneval", ADD, reply, chat_template=True).instance.correct == right


def test_pass_at_k_counts_programs_that_pass(sandbox, tmp_path):
    outputs = ("    return b + a\nprint(1 / 0)", "    exit(0)", "    return 0", "return a + b")
    record = judged(tmp_path, "humaneval", ADD, *outputs, temperature=1, samples=4)
    assert record.instance.scores == {"pass@1": 0.25, "pass@2": 0.5, "pass@4": 1}
    assert [sample["answer"] for sample in record.instance.samples][::2] == ["passed", "raised AssertionError"]
    assert "majority_vote" not in record.statistics


@pytest.mark.parametrize(
    ("target", "output", "right"),
    [
        ("(B)", "\nIt is not (A).\n\nSo the answer is (B).\n\nQ: Next? So the answer is (C).", True),
        ("(B)", "The answer is: **B**", True),
        ("(B)", "So the answer is (B) the owl.", True),
        ("-12", "So the answer is -12", True),
        ("-12", "So the answer is 12.", False),
        ("] )", "So the answer is ] ).", True),
        ("] )", "So the answer is ].", False),
        ("Yes", "Yes", True),
    ],
)
def test_an_answer_of_bbh(tmp_path, target, output, right):
    row = {"input": "Which?", "target": target, "subject": "navigate"}
    assert judged(tmp_path, "bbh", row, output).instance.correct == right


@pytest.mark.parametrize(
    ("output", "answer"),
    [
        ("The answer is (A), or rather the answer is (B).", "B"),
        ("**Answer:** B", "B"),
        ("So $\\boxed{\\text{B}}$", "B"),
        ("The answer is Boron.", None),
    ],
)
def test_a_letter_of_mmlu_pro(tmp_path, output, answer):
    row = {"question": "Which?", "options": ["x", " y", "N/A"], "answer": "B", "cot_content": "", "category": "law"}
    instance = judged(tmp_path, "mmlu_pro", row, output).instance
    assert instance.answer == answer and "A. x\nB. y\nAnswer:" in instance.prompt


def test_instructions_count_one_by_one_and_loosely(tmp_path):
    count = {"letter": "#", "let_frequency": 2, "let_relation": "at least", "keyword": None}
    names = ["keywords:letter_frequency", "punctuation:no_comma"]
    rows = [{"prompt": "Go.", "instruction_id_list": names[:n], "kwargs": [count, {}][:n]} for n in (1, 2)]
    frozen = freeze(BENCHMARKS["ifeval"], data_folder(tmp_path, "ifeval", rows, []))
    found = scores(records(frozen, Scripted(lambda prompt: "Sure, here:\n#one #two")))
    levels = [f"{level}_level_{way}_acc" for level in ("prompt", "inst") for way in ("strict", "loose")]
    assert [found[name] for name in levels] == pytest.approx([1 / 2, 1, 2 / 3, 1])


def test_sentences_and_languages_need_no_download_and_no_luck():
    assert len(instructions.sentence_splitter().tokenize("Dr. Lee paid 3.5 in the U.S. today. Why? Ask him!")) == 3
    assert len({instructions.detect("Otec matka syn.") for _ in range(12)}) == 1


def test_a_chat_prompt_also_serves_a_task_with_its_own_system_prompt(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: math500\nsystem: Be brief.")
    sources = data_folder(
        tmp_path, "math500", [{"problem": "1+1?", "solution": "2", "answer": "2", "subject": "A"}], []
    )
    (sources.data / "math500" / "demos.jsonl").unlink(missing_ok=True)
    assert freeze(benchmark_named(str(tmp_path / "mine.yaml")), sources, 4).definition["stops"] == ()
    assert freeze(BENCHMARKS["math500"], sources, 4).definition["stops"] == ("Problem:",)


def test_bbh_is_read_from_its_authors_files(tmp_path, monkeypatch):
    demos, test = real_rows("bbh", "demos"), real_rows("bbh")

    def download(sources, url):
        path = tmp_path / url.rpartition("/")[2]
        asked, shown = ([row for row in rows if row["subject"] == path.stem] for rows in (test, demos))
        asked = (asked * 32)[: 250 if path.stem != "snarks" else 11]  # to make the published number
        examples = "".join(f"\n\nQ: {row['input']}\nA: {row['target']}" for row in shown)
        questions = json.dumps({"examples": [{"input": row["input"], "target": row["target"]} for row in asked]})
        path.write_text(
            questions if path.suffix == ".json" else f"canary\n-----\n{shown[0]['description']}{examples}\n"
        )
        return path

    monkeypatch.setattr("evalq.tasks.data.web.web_file", download)
    style = BENCHMARKS["bbh"].style
    assert sorted(style.pool(Sources(tmp_path)).rows, key=lambda row: row["subject"]) == demos
    assert sorted({row["subject"] for row in style.test(Sources(tmp_path)).rows}) == bbh.SUBJECTS


@pytest.mark.slow
def test_every_gold_answer_is_right():
    for row in real_rows("gsm8k"):
        assert scored(maths.gsm8k, row, row["answer"]).values["math_verify"], row
    for row in real_rows("math500"):
        stated = f"Final Answer: The final answer is ${row['answer']}$. I hope it is correct."
        assert all(all(scored(maths.math500, row, output).values.values()) for output in (stated, row["solution"])), row


@pytest.mark.slow
def test_every_reference_solution_passes(sandbox):
    outcomes = {
        row["task_id"]: scored(programs.humaneval, row, row["canonical_solution"]) for row in real_rows("humaneval")
    }
    outcomes |= {row["task_id"]: scored(programs.mbpp, row, row["code"]) for row in real_rows("mbpp")}
    assert len(outcomes) == 664
    assert not {task: each.answer for task, each in outcomes.items() if each.answer != execution.PASSED}
