"""Judges a final answer in mathematics: by its value, and by the rule of Minerva (Lewkowycz et al. 2022, D.1)."""

import re

import regex  # type: ignore[import-untyped, unused-ignore]

from evalq.tasks.scorers.answers import Answer, expression, number
from evalq.tasks.scorers.score import Output, Row, Score, each_output
from evalq.tasks.scorers.symbolic import parse, verify

_BOXED = regex.compile(r"\\(?:boxed|fbox) ?(\{(?:[^{}]++|(?1))*+\})")
_MINERVA = re.compile(r"Final Answer: The final answer is(.*?). I hope it is correct.")
_UNITS = (
    "square|ways|integers|dollars|mph|inches|ft|hours|km|units|sue|points|feet|minutes|digits|cents|degrees|cm|gm|"
    "pounds|meters|meals|edges|students|childrentickets|multiples"
)
_REWRITES = (
    (r"(?s).*=", ""),
    (rf"(?<!\\)\b(?:{_UNITS})\b", ""),
    (r"an? |\.(?=\$)|\\\$|\\ | ", ""),
    ("mbox", "text"),
    (r",?\\text\{and\}", ","),
    (rf"(\\[a-zA-Z]+)|{_UNITS}", r"\1"),
    (
        r'\\text\{m?\}\^[23]|\\text\{(?:[ms.]|\ns?)?\}|\\l?dots|\\mathrm\{th\}|\^\\circ|\^\{\\circ\}|\\;|,\\!|\{,\}|"',
        "",
    ),
    (r"^.*?\$(.*?)\$.*", r"\1"),
    (r"\\(?:text|textbf|overline)\{(.*?)\}", r"\1"),
    (r"\\boxed\{(.*)\}", r"\1"),
    (r"frac([^{])(.)", r"frac{\1}{\2}"),
    (r"(sqrt(?:\[[^]]*\])?)([^[{])", r"\1{\2}"),
    (r"\$", ""),
)


def _last_boxed(text: str) -> str:
    return str((_BOXED.findall(text) or [""])[-1][1:-1])


def _stated(output: str) -> str:
    found = _MINERVA.search(output + "I hope it is correct.")
    return found[1].strip() if found else ""


def _normalized(answer: str) -> str:
    for pattern, replacement in _REWRITES:
        answer = re.sub(pattern, replacement, answer)
    return answer.replace(",", "") if re.fullmatch(r"-?\d{1,3}(,\d{3})+", answer) else answer


def _minerva(answer: str, gold: str) -> bool:
    """The normalized texts are equal, or are single expressions of one value."""
    answer, gold = _normalized(answer), _normalized(gold)
    if not answer or answer == gold:
        return bool(answer)
    return "," not in answer + gold and verify(expression.formula(gold), expression.formula(answer), float_rounding=15)


def _by_value(found: Answer | None, **more: bool) -> Score:
    values = {"math_verify": bool(found and found.correct), **more}
    return Score(values, found.text if found else None, vote=found.value if found else None)


@each_output
def gsm8k(row: Row, output: Output) -> Score:
    return _by_value(number.read(output.written, [str(row["answer"]).rpartition("####")[2]]))


@each_output
def math500(row: Row, output: Output) -> Score:
    """`exact_match` reads Minerva's closing sentence, or else the last box."""
    gold, stated = str(row["answer"]), _stated(output.written) or _last_boxed(output.written)
    return _by_value(expression.read(output.written, [gold]), exact_match=_minerva(stated, gold))


@each_output
def math500_lm_eval(row: Row, output: Output) -> Score:
    """lm-eval needs Minerva's sentence for `exact_match`, and has math-verify search both whole solutions."""
    stated = _stated(output.written)
    right = verify(parse(row["solution"]), parse(output.written))
    return Score({"exact_match": _minerva(stated, row["answer"]), "math_verify": right}, _normalized(stated) or None)
