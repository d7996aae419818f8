"""The extractors, on model-written replies and on real ones with their published verdicts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalq.tasks.prompting.outputs import split_thought
from evalq.tasks.scorers import answers, programs
from evalq.tasks.scorers.reading import wsc
from evalq.tasks.scorers.samples import majority_vote
from evalq.tasks.scorers.score import Output
from tests.needs import program, shared

RIGHT, WRONG, NONE = True, False, None


def verdict(kind, reply, gold):
    found = answers.read(kind, split_thought(reply)[1] or "", [gold])
    return found and found.correct


@pytest.mark.parametrize(
    ("kind", "reply", "gold", "expected"),
    [
        ("number", "#### 37\nWait, I forgot the rest.\n#### 73", "73", RIGHT),
        ("number", r"So \boxed{480}. No wait, it is \boxed{840}.", "840", RIGHT),
        ("number", "#### 9{,}500", "9500", RIGHT),
        ("number", "She had 12.\n#### \\$73", "73", RIGHT),
        ("number", "#### 1. Add them\n2 + 3 = 5\n#### 2. Double\nThat gives 10", "10", RIGHT),
        ("number", "The answer is 18 or 20.", "18", NONE),
        ("number", "It is either 18 or 20", "20", NONE),
        ("number", "The answer is 5 + 3 = 8.", "8", RIGHT),
        ("number", "**Final Answer:** After 3 days she has **18** apples in 2 bags.", "18", RIGHT),
        ("number", r"\boxed{\frac{1}{2}}", "0.5", RIGHT),
        ("number", r"\boxed{2^3}", "2", WRONG),
        ("number", "#### -5", "5", WRONG),
        ("number", "It was 1984", "8", WRONG),
        ("expression", r"\boxed{1} and \boxed{-2}", "1,-2", RIGHT),
        ("expression", r"$x = \boxed{1}$ or $x = \boxed{-2}$", "1,-2", RIGHT),
        ("expression", r"\boxed{5}, \boxed{6} or \boxed{7}", "7", NONE),
        ("expression", r"\boxed{5}, \boxed{7}", "7", WRONG),
        ("expression", r"\boxed{0.000067}", ".0000672", WRONG),
        ("expression", r"\boxed{52_6}", "52_8", WRONG),
        ("expression", r"\boxed{\frac12} or \boxed{0.5}", r"\frac{1}{2}", RIGHT),
        ("expression", r"Final Answer: The final answer is $3\sqrt{2}$. I hope it is correct.", r"\sqrt{18}", RIGHT),
        ("letter", r"\boxed{\textbf{(C)}}", "C", RIGHT),
        ("letter", "The answer is (**C**)", "C", RIGHT),
        ("letter", r"\[\text{The answer is } (C)\]", "C", RIGHT),
        ("letter", "Answer: I cannot tell", "I", NONE),
        ("letter", "The answer is (B).\nNote on the answer: I assumed a vacuum.", "B", RIGHT),
        ("letter", "The answer is A simple one.", "A", NONE),
        ("letter", "The answer is (I).", "I", RIGHT),
        ("text", "So the answer is (A) or (B).", "(A)", NONE),
        ("text", r"So the answer is \boxed{B}", "(B)", RIGHT),
        ("text", "So the answer is **Yes**. Ada tells the truth.", "Yes", RIGHT),
        ("text", "So the answer is ant, bee, cat.", "ant bee cat", RIGHT),
        ("text", "So the answer is yes or no.", "yes", NONE),
        ("text", "So the answer is ] ) }.", "] ) }", RIGHT),
        ("text", "So the answer is ] ].", "] )", WRONG),
        ("number", "analysisPerhaps #### 5assistantfinalIt is 7", "7", RIGHT),
        ("expression", "It is $\\boxed{44}$, so our answer is correct.", "44", RIGHT),
        ("text", "The answer is Oslo.\nSo my answer is correct.", "Oslo", RIGHT),
        ("number", "<thought>#### 5</thought>It is 7", "7", RIGHT),
    ],
)
def test_what_a_careful_reader_takes_for_the_answer(kind, reply, gold, expected):
    assert verdict(kind, reply, gold) is expected


PAIRS = {
    "number": [("1250", "1,250", "125"), ("-3", "-3", "3"), ("18", "18.00", "81")],
    "expression": [(r"\frac{3}{4}", "3/4", "4/3"), ("12", "12", "21")],
    "letter": [("C", "(C)", "(D)"), ("A", "A", "B"), ("I", "I", "A")],
    "text": [("valid", "Valid", "invalid"), ("(B)", "B", "C"), ("ant bee", "ant, bee", "bee, ant")],
}
STYLES = [
    "{}",
    "**{}**",
    "${}$",
    r"\({}\)",
    r"\boxed{{{}}}",
    r"$\boxed{{\text{{{}}}}}$",
    r"**$\mathbf{{{}}}$**",
    "`{}`",
]
LEADS = ["The answer is {}.", "**Answer:** {}", "So the final answer is:\n\n{}", "### Final Answer\n{}"]
THOUGHTS = ["", "<think>The answer is {}.</think>\n", "At first the answer is {}. Wait, that is wrong.\n"]
REMARKS = ["", "\n\nI hope that helps!", "\n\nNote on the answer: I assumed 2 things.", "\nAsk if step 3 is unclear."]


@settings(max_examples=300)
@given(
    st.sampled_from([(kind, *each) for kind, some in PAIRS.items() for each in some]),
    *map(st.sampled_from, (STYLES, LEADS, THOUGHTS, REMARKS)),
)
def test_dress_changes_no_verdict(case, style, lead, thought, remark):
    kind, gold, right, wrong = case

    def dressed(answer, other):
        return thought.format(other) + lead.format(style.format(answer)) + remark

    assert verdict(kind, dressed(right, wrong), gold) is True
    assert not verdict(kind, dressed(wrong, right), gold)


def test_votes_group_by_value():
    found = [answers.read("number", f"#### {each}", ["18"]) for each in ("18", "18.0", "18.00", "20", "20")]
    assert majority_vote([each.value for each in found], [each.correct for each in found]) == 1


@pytest.mark.parametrize(("output", "right"), [("Mark", 1), ("Pete", 0), ("banana", 0), ("the", 0), ("he", 0)])
def test_on_wsc_only_something_of_the_passage_can_be_right(output, right):
    row = {"text": "Mark told Pete that he was late.", "span1_text": "Pete", "span2_text": "he", "label": 0}
    assert wsc(row, [output]) == {"accuracy": right}


DOUBLE = "def f(x):\n    return 2 * x\n"
ROW = {"prompt": 'def f(x):\n    """Doubles x."""\n', "entry_point": "f", "test": "def check(f):\n    assert f(2) == 4"}


@pytest.mark.parametrize(
    ("reply", "passes"),
    [
        (f"{DOUBLE}```\nThat is all.", True),
        (f"Here it is: ```python\n{DOUBLE}```", True),
        (f"~~~python\n{DOUBLE}~~~", True),
        ("```python\nimport math\ndef two():\n    return math.isqrt(4)\n```\nThen:\n"
         "```python\ndef f(x):\n    return two() * x\n```", True),
        (f"```python\n{DOUBLE}\nprint(f(my_list))\nassert f(1) == 3\n```", True),
        (f"```python\n{DOUBLE}```\nUse it:\n```python\nresult = f(data)\n```", True),
        ("```python\ndef f(x):\n    return K * x\nK = 2\n```", True),
        ("<think>Twice.</think>\n    return 2 * x\n", True),
        ("y = x\n    return 2 * y\n", True),
        (f"```python\n{DOUBLE}```\nBetter:\n```python\ndef f(x):\n    return x\n```", False),
        ("```python\ndef f(x):\n    return 2 * x\n    if\n```", False),
        ("I cannot do that.", False),
    ],
)  # fmt: skip
def test_code_is_found_wherever_it_stands(reply, passes):
    program("bwrap")
    (score,) = programs.humaneval_chat(ROW, [Output.of(split_thought(reply)[1])])
    assert score.values == {"pass@1": passes}


def replies(name):
    return [json.loads(line) for line in shared(f"data/replies/{name}.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("name", "endings"), [("175b_verification", []), ("qwen25", ["20 = 0.50", "we get:\n\n\\["])])
def test_published_verdicts_on_gsm8k(name, endings):
    """Two replies were cut off in mid-calculation: at 0.50 for 50, and at 88000/11 for 8000."""
    differing = [
        row["response"]
        for row in replies(f"gsm8k_{name}")
        if bool(verdict("number", row["response"], row["gold"])) != row["published"]
    ]
    assert [reply[-len(end) :] for reply, end in zip(differing, endings, strict=True)] == endings


@pytest.mark.parametrize(("name", "right"), [("snarks", 106), ("ruin_names", 171)])
def test_published_scores_on_bbh(name, right):
    assert sum(bool(verdict("text", row["response"], row["target"])) for row in replies(f"bbh_davinci_{name}")) == right


def test_published_letters_on_mmlu_pro():
    """Its authors' script guesses where a reply names no option, and once misses the letter on the next line."""
    found = [(row, answers.read("letter", row["response"], [])) for row in replies("mmlu_pro_deepseek_coder_v2")]
    differing = [
        (row["gold"], each and each.text) for row, each in found if (each and each.text) != row["published_pred"]
    ]
    assert differing == [("B", None), ("D", None), ("I", "B"), ("A", None)]
