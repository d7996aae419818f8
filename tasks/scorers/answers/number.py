"""The extractor of a number. Without a stated answer, the last number counts."""

import re
from collections.abc import Sequence
from fractions import Fraction

from evalq.tasks.scorers.answers import Answer
from evalq.tasks.scorers.answers.statements import Statement, first_sentence, plain, statements

_DECIMAL = r"(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,100})(?:\.\d{1,100})?|(?<!\d)\.\d{1,100}"
_NUMBER = re.compile(
    rf"(?:(?<![\w)])-[€£¥]?)?(?<![\d^_])(?:{_DECIMAL})(?:[eE][-+]?\d{{1,2}}\b)?(?:/0*[1-9]\d{{0,99}}(?![.,]?\d))?"
)
_ALTERNATIVE = re.compile(r"(?i)[^\d.!?=]{0,20}?(?:\bor\b|\bmaybe\b|\bperhaps\b)[^\d.!?=]{0,12}|\s*(?:to|–)\s*")
_ARITHMETIC = re.compile(r"\\(?:sqrt|pi|times|cdot|div)|\d\s*(?:[+*×]|\^(?!\{?\\circ))|\d - \d|\d!(?=\S)")
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_NO_ANSWER = Answer("", "", False)


def value_of(text: str) -> Fraction:
    whole, _, divisor = re.sub("[,€£¥]", "", text).partition("/")
    return Fraction(whole) / int(divisor or 1)


def _readable(text: str) -> str:
    """Plain text in which a fraction is `1/2`, and a mixed number one fraction."""

    def fraction(found: re.Match[str]) -> str:
        top, bottom = int(found[2]), int(found[3])
        return f"{int(found[1] or 0) * bottom + top}/{bottom}"

    return re.sub(r"(?:(\d{1,50}) ?)?\\[dt]?frac\s*\{(-?\d{1,50})\}\s*\{(\d{1,50})\}", fraction, plain(text))


def _at(text: str, numbers: Sequence[re.Match[str]], at: int) -> Answer:
    """One of a text's numbers, unless another is offered as its alternative."""
    chosen, value = numbers[at], value_of(numbers[at][0])
    for first, second in zip(numbers[max(at - 1, 0) : at + 1], numbers[max(at - 1, 0) + 1 : at + 2], strict=False):
        between = text[first.end() : second.start()]
        is_range = between.strip() == "and" and text[: first.start()].rstrip().endswith("between")
        if value_of(first[0]) != value_of(second[0]) and (is_range or _ALTERNATIVE.fullmatch(between)):
            return _NO_ANSWER
    if text[: chosen.start()].endswith("not "):
        return _NO_ANSWER
    return Answer(
        chosen[0] + next((f" {w}" for w in _SCALES if text.startswith(f" {w}", chosen.end())), ""), str(value), False
    )


def _stated(statement: Statement) -> Answer | None:
    """None if it holds no number, and so is no statement of one."""
    if len(statement.texts) > 1:
        each = {_stated(Statement((text,), "box")) for text in statement.texts} - {None}
        return each.pop() if len({one.value for one in each if one}) == 1 else _NO_ANSWER
    written = first_sentence(statement.texts[0])
    text = _readable(written).rpartition("=")[2].strip()
    if not (numbers := list(_NUMBER.finditer(text))):
        return None
    leads = not re.search(
        r"[A-Za-z]", re.sub(r"(?i)\b(?:about|approximately|exactly|indeed|still|USD)\b", "", text[: numbers[0].start()])
    )
    if statement.form == "hashes" and not statement.last_line:  # it may be a heading in Markdown
        rest = _readable(statement.texts[0])[numbers[0].end() :]
        if not leads or re.match(r"[.:)] *\w", rest) or len(rest.split()) > 2:
            return None
    if statement.form == "box" and _ARITHMETIC.search(text):
        from evalq.tasks.scorers.answers.expression import rational

        return Answer(text, str(rational(statement.texts[0]) or text), False)
    if (
        statement.form == "box"
        and len(numbers) > 1
        and re.fullmatch(r"[\s,;]+|\s*and\s*", text[numbers[0].end() : numbers[1].start()])
    ):
        return _NO_ANSWER
    bold = [found[0] for part in re.findall(r"\*\*(.+?)\*\*", written) for found in _NUMBER.finditer(_readable(part))]
    at = next((at for at, each in enumerate(numbers) if [each[0]] == bold), 0 if leads else len(numbers) - 1)
    return _at(text, numbers, at)


def _last(output: str) -> Answer:
    """The last number. One that is set in bold wins over those after it, unless they are part of a calculation."""
    tail = output[-4000:]
    for bold in reversed(list(re.finditer(r"\*\*([^*\n]*\d[^*\n]*)\*\*", tail))):
        is_heading = re.match(r"(?i)\s*(?:step|\d+\.\s)", bold[1]) or bold[1].rstrip().endswith(":")
        if (
            not is_heading
            and "=" not in tail[bold.end() :]
            and "\n\n" not in tail[bold.end() :].strip().partition("\n\n")[2]
        ):
            rest = first_sentence(tail[bold.end() :].partition("\n")[0])
            tail = tail[: bold.end()] + (rest if re.search(r"\bor\b", rest) else "")
        break
    numbers = list(_NUMBER.finditer(text := _readable(tail)))
    return _at(text, numbers, len(numbers) - 1) if numbers else _NO_ANSWER


def _without_headings(found: Sequence[Statement]) -> Sequence[Statement]:
    """`#### 1.`, `#### 2.` and so on are the headings of steps."""
    numbered = [each for each in found if each.form == "hashes" and re.fullmatch(r"\d+[.):]", each.texts[0].strip())]
    counts = [each.texts[0].strip()[:-1] for each in reversed(numbered) if not each.last_line]
    are_steps = len(counts) > 1 and counts == [str(at) for at in range(1, len(counts) + 1)]
    return [each for each in found if each.last_line or each not in numbered] if are_steps else found


def read(output: str, accepted: Sequence[str]) -> Answer | None:
    found = next(filter(None, map(_stated, _without_headings(statements(output)))), None) or _last(output)
    if found is _NO_ANSWER:
        return None
    golds = {str(value_of(numbers[-1])) for gold in accepted if (numbers := _NUMBER.findall(_readable(gold)))}
    scale = _SCALES.get(found.text.rpartition(" ")[2], 1)  # "3 million" answers a question that counts in millions too
    scaled = str(Fraction(found.value) * scale) if scale > 1 else found.value
    return Answer(found.text, found.value, bool({found.value, scaled} & golds))
