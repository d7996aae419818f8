"""The places where a reply states its answer, and their text without markup."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import regex  # type: ignore[import-untyped, unused-ignore]

_MOST_CHARACTERS = 50_000  # of an output's end
_GROUP = r"(?P<group>\{(?:\\.|[^{}\\]|(?&group))*+\})"
_BOX = regex.compile(rf"\\(?:boxed|fbox)\s*(?:{_GROUP}|(?<= )(?P<bare>[^\s${{]+))", regex.DOTALL)
_STYLED = regex.compile(
    rf"\\(?:text\w*|math(?:rm|bf|it|sf|tt)|mbox|bm|boldsymbol|underline|emph|boxed|fbox)\s*{_GROUP}"
)
_MARK = re.compile(
    r"(?im)(?P<hashes>(?<!#)####(?!#))|^[ \t]*A:|<answer>|"
    r"\b(?:answer|(?:correct|best|right) (?:option|choice))\b[*_ }]*"
    r"(?:(?:to (?:the|this|your) (?:question|problem) )?(?:is|are|would be|should be|must be|will be)\b"
    r"[*_ }]*:?|[:\uff1a=]|(?=\n))"
)
_REMARK = re.compile(r"(?i)\b(?:note|comment|remark|check\w*|verif\w+|explain\w*|about|behind|if|whether)\b[\w ]*$")
_BETWEEN_BOXES = re.compile(
    r"(?i)(?:[\s$,;*]|\\[()\[\],; ]|\\q?quad|\\text\s*\{|\}|\b(?:and|or|maybe|possibly|perhaps)\b|[a-z](?:_\w)?\s*=)*"
)
APPRAISAL = re.compile(r"(?i)(?:in)?correct|right|wrong|(?:in)?valid|consistent|reasonable|verified|confirmed|unique")
"""What "the answer is" may go on with, without stating one."""
HEDGE = re.compile(r"(?i)\bor\b")


@dataclass(frozen=True)
class Statement:
    texts: tuple[str, ...]
    """What it states, as written. Boxes side by side are one statement."""
    form: Literal["box", "hashes", "words"]
    hedged: bool = False
    """Its boxes are joined by "or"."""
    last_line: bool = False


def plain(text: str) -> str:
    """The text without Markdown's emphasis and code marks, and without LaTeX's fonts, spaces and delimiters."""
    text = text.replace("{,}", ",").replace(",\\!", ",").replace("\u2212", "-").replace("\u00a0", " ")
    for _ in range(6):
        text = _STYLED.sub(lambda found: found["group"][1:-1], text)
    text = re.sub(r"(?<=\d)(?:\\,|\u202f)(?=\d{3}\b)", "", text)
    text = re.sub(r"\\[,;:! ]|\\q?quad\b|~", " ", text)
    text = re.sub(r"\\[()\[\]$]|\$|\\(?:left|right|displaystyle)\b|\*\*+|__+|`+|</?(?:b|i|em|strong|answer)>", "", text)
    text = re.sub(r"(?<![\w*])[*_](?=\S)|(?<=\S)[*_](?![\w*])", "", text).replace("\\%", "%")
    return " ".join(text.split())


def _boxes(text: str) -> Iterator[tuple[int, Statement]]:
    texts, end, hedged = list[str](), 0, False
    for box in _BOX.finditer(text):
        between = text[end : box.start()]
        joined = "\n" not in between or re.search(r",|\b(?:and|or)\b", between)
        if texts and not (len(between) < 40 and joined and _BETWEEN_BOXES.fullmatch(between)):
            yield end, Statement(tuple(dict.fromkeys(texts)), "box", hedged)
            texts, hedged = [], False
        if inside := (box["bare"] or box["group"][1:-1]).strip():
            hedged |= bool(texts and HEDGE.search(between))
            texts, end = [*texts, inside], box.end()
    if texts:
        yield end, Statement(tuple(dict.fromkeys(texts)), "box", hedged)


def _marked(text: str) -> Iterator[tuple[int, Statement]]:
    for mark in _MARK.finditer(text):
        before = text[max(mark.start() - 40, 0) : mark.start()].rpartition("\n")[2]
        if _REMARK.search(before):
            continue
        lines = text[mark.end() : mark.end() + 2000].split("\n")[:8]
        at = next((at for at, line in enumerate(lines) if plain(line).strip(" :>}*#")), None)
        if at is None or (mark["hashes"] and at):
            continue
        line = re.split(r"(?i)</answer>|\.? ?I hope it is correct", lines[at])[0].lstrip(" :>}").removeprefix("** ")
        is_last = not text[mark.end() :].split(lines[at], 1)[-1].strip()
        if not _BOX.match(line.lstrip(" *$\\([").join(["\\", ""])):  # a box speaks for itself
            yield mark.end(), Statement((line,), "hashes" if mark["hashes"] else "words", last_line=is_last)


def statements(output: str) -> list[Statement]:
    """The last one first, since a model may correct itself."""
    text = output[-_MOST_CHARACTERS:]
    return [each for _, each in sorted([*_boxes(text), *_marked(text)], key=lambda pair: -pair[0])]


def first_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?])[*_\"')]*\s+(?=[^a-z0-9\s])", text, maxsplit=1)[0]
