"""The extractor of a mathematical expression. math-verify decides whether two have one value."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from evalq.tasks.scorers.answers import Answer, number
from evalq.tasks.scorers.answers.statements import APPRAISAL, HEDGE, Statement, first_sentence, plain, statements
from evalq.tasks.scorers.symbolic import parse, verify

_DIGITS = 12  # to which two decimals must agree
_MATHS = re.compile(r"\$\$?(.+?)(?<!\\)\$\$?|\\\((.+?)\\\)|\\\[(.+?)\\\]")
_BASE = re.compile(r"\w+_\{?(\d+)\}?")


def formula(latex: str) -> list[Any]:
    return parse(f"$\\boxed{{{latex}}}$")


def rational(latex: str) -> Fraction | None:
    """The value of an expression, if it is a rational number of a usual size."""
    value: Any = next(iter(formula(latex)), None)
    try:
        if re.search(r"\^\{?-?\d{3}|\^.*\^|\d{3}!", latex):
            return None
        value = value.doit() if hasattr(value, "doit") else value
        return Fraction(str(value)) if getattr(value, "is_Number", False) else None
    except (ValueError, TypeError, ArithmeticError):
        return None


def _items(latex: str) -> int:
    """How many values it lists, apart from those inside brackets and the commas of large numbers."""
    text = re.sub(r"(?<=\d)(?:,|,\\!|\{,\})(?=\d{3}(?!\d))", "", latex)
    for _ in range(10):
        text = re.sub(r"[(\[{][^()\[\]{}]*[)\]}]", "", text)
    return text.count(",") + 1 + ("\\pm" in latex)


def equal(gold: str, answer: str) -> bool:
    ours, theirs = ("".join(plain(text).split()) for text in (gold, answer))
    if ours == theirs:
        return True
    bases = [_BASE.fullmatch(text) for text in (ours, theirs)]
    if all(bases) and len({base[1] for base in bases if base}) > 1:
        return False
    if _items(answer) > _items(gold) == 1 and not re.search(r"\\\{|\\cup", gold):
        return False
    return verify(formula(gold), formula(answer), float_rounding=_DIGITS)


def _stated(statement: Statement) -> tuple[list[str], bool]:
    """The expressions of a statement, and whether they are offered as alternatives."""
    if statement.form == "box":
        return list(statement.texts), statement.hedged or bool(HEDGE.search(plain(statement.texts[0])))
    sentence = re.sub(r"\*\*|`", "", first_sentence(statement.texts[0])).strip().removesuffix(".")
    if (
        "\\boxed" in sentence
        or APPRAISAL.fullmatch(sentence)
        or (statement.form == "hashes" and not statement.last_line)
    ):
        return [], False
    if marked := ["".join(groups) for groups in _MATHS.findall(sentence)]:
        side_by_side = not re.search(r"[A-Za-z]", re.sub(r"\b(?:and|or)\b", "", _MATHS.sub("", sentence)))
        return (marked if side_by_side else marked[-1:]), len(set(marked)) > 1 and bool(HEDGE.search(sentence))
    if len(sentence.split()) == 1 or not re.search(r"(?<![\\A-Za-z])[A-Za-z]{3}", sentence):
        return [sentence], bool(HEDGE.search(sentence))
    found = number.read(f"The answer is {sentence}", ())
    return [found.text] if found else [], found is None and bool(HEDGE.search(sentence) and re.search(r"\d", sentence))


def read(output: str, accepted: Sequence[str]) -> Answer | None:
    texts, hedged = next((found for found in map(_stated, statements(output)) if any(found)), ([], False))
    if not (texts or hedged) and not (re.search(r"\d", output) and number.read(output, ()) is None):
        texts = [str(found[-1])] if (found := parse(output[-2000:])) else []  # math-verify takes the last expression
    distinct = [text for at, text in enumerate(texts) if not any(equal(earlier, text) for earlier in texts[:at])]
    answer = re.sub(r"\s*(?:\\text\{\s*or\s*\}|\bor\b)\s*", ", ", ", ".join(distinct))
    # "1 or -2" is no hedge where the question has two solutions.
    if not texts or (
        hedged and _items(answer) > 1 and all(_items(gold) == 1 for gold in accepted) and answer not in accepted
    ):
        return None
    correct = any(equal(gold, answer) for gold in accepted)
    value = accepted[0] if correct else rational(answer) or next(iter(formula(answer)), answer)
    return Answer(answer, str(value), correct)
