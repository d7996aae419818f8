"""Reads a letter or a number that is written as another language writes it, by handing it to the usual extractors."""

import re
import unicodedata
from decimal import Decimal

from evalq.tasks.scorers.answers import Answer, letter, number
from evalq.tasks.scorers.score import Output, Row, Score, each_output

_WORDS_FOR_ANSWER = (
    "الإجابة الصحيحة|الإجابة|الجواب|إجابة|উত্তর|उत्तर|Antwort|Respuesta|Réponse|Jawaban|Risposta|Resposta|Jibu|"
    "Ìdáhùn|Idahun|答案|答え|解答|回答|정답|답변|답"
)
_ANSWER = re.compile(rf"(?i)(?:{_WORDS_FOR_ANSWER})[*\s]*:")
_LETTERS = dict(zip("أابجدঅবডঢ", "AABCDABCD", strict=True))
_LOCAL_LETTER = re.compile(rf"(Answer:[*\s(]*)([{''.join(_LETTERS)}])(?![\w\u0980-\u09ff])")
_DECIMAL_COMMA = ("de", "es", "fr", "ru")


def _score(found: Answer | None) -> Score:
    return Score({"accuracy": found.correct}, found.text, vote=found.value) if found else Score({"accuracy": 0}, None)


@each_output
def translated_letter(row: Row, output: Output) -> Score:
    text = _ANSWER.sub(" Answer:", unicodedata.normalize("NFKC", output))
    text = _LOCAL_LETTER.sub(lambda found: found[1] + _LETTERS[found[2]], text)
    text = re.sub(r"(Answer:[*\s]*[A-D])(?=[\u3000-\ud7af])", r"\1\n", text)  # these scripts leave no space after it
    return _score(letter.read(text, [row["answer"]]))


def _plain_numbers(text: str, language: str) -> str:
    """The text with ASCII digits, no separators of thousands but commas, and decimal points."""
    text = re.sub(r"\d", lambda found: str(unicodedata.decimal(found[0])), text)
    if language in _DECIMAL_COMMA:
        gap = r"[. \u00a0\u202f]|\{\.\}"
        text = re.sub(rf"(?<![\d.,])[1-9]\d{{0,2}}(?:(?:{gap})\d{{3}})+(?!\d)", lambda n: re.sub(gap, "", n[0]), text)
        return re.sub(r"(?<=\d)(?:,|\{,\})(?=\d{1,2}(?!\d))", ".", text)
    text = re.sub(r"(?<![\d,])\d{1,2}(?:,\d\d)+,\d{3}(?!\d)", lambda found: found[0].replace(",", ""), text)  # lakhs

    def myriads(found: re.Match[str]) -> str:
        rest = int(found[2] or 0) * 1000 + int((found[3] or "0").replace(",", ""))
        return f"{(Decimal(found[1]) * 10_000 + rest).normalize():f}"

    return re.sub(r"(\d{1,12}(?:\.\d{1,4})?) ?[万萬](?:(\d)千)?(\d,\d{3}|\d{1,4})?", myriads, text)


@each_output
def translated_number(row: Row, output: Output) -> Score:
    return _score(number.read(_plain_numbers(output, row["language"]), [str(row["answer_number"])]))
