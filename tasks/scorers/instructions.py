"""IFEval's 25 checks (Zhou et al. 2023), with the quirks of its authors' code, on which published scores rest.

Three things differ. The language detector is seeded. A letter to count may be any character, where theirs draws
another at random. Sentences are found by a list of abbreviations, where theirs downloads a trained model.
"""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from langdetect import DetectorFactory, LangDetectException, detect
from nltk.tokenize import NLTKWordTokenizer
from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

from evalq.tasks.scorers.score import Output, Row, Score, each_output

DetectorFactory.seed = 0
_ABBREVIATIONS = (
    "mr mrs ms dr prof sr jr st vs e.g i.e a.m p.m u.s u.k u.n u.s.a d.c ph.d inc ltd co corp gen gov sen rep col lt "
    "ave ft jan feb aug sep sept oct nov dec"
)
_POSTSCRIPTS = {"P.S.": r"p\.\s?s\.", "P.P.S": r"p\.\s?p\.\s?s"}


@cache
def sentence_splitter() -> Any:
    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


def _count(pattern: str, text: str, flags: int = 0) -> int:
    return len(re.findall(pattern, text, flags))


def _holds(count: int, relation: str, bound: int) -> bool:
    return {"less than": count < bound, "at least": count >= bound}[relation]


def _in_language(text: str, language: str) -> bool:
    try:
        return bool(detect(text) == language)
    except LangDetectException:  # it has no letters
        return True


def _pieces(text: str, divider: str) -> list[str]:
    """The texts between dividers, or none if two dividers have nothing between them."""
    pieces = [piece.strip() for piece in text.split(divider)]
    return list(filter(None, pieces)) if all(pieces[1:-1]) else []


def _first_word(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    paragraphs = [paragraph.split() for paragraph in text.split("\n\n")]
    if not (nth_paragraph <= sum(map(bool, paragraphs)) == num_paragraphs and (words := paragraphs[nth_paragraph - 1])):
        return False
    return re.split("""[.,?!'"]""", words[0].lstrip("'").lstrip('"'))[0].lower() == first_word.lower()


def _highlights(text: str, num_highlights: int) -> bool:
    marked = re.findall(r"\*([^\n*]*)\*", text) + re.findall(r"\*\*([^\n*]*)\*\*", text)
    return sum(bool(each.strip()) for each in marked) >= num_highlights


def _is_json(text: str) -> bool:
    try:
        json.loads(re.sub(r"^```(?:json|Json|JSON)?|```$", "", text.strip()).strip())
    except (ValueError, RecursionError):
        return False
    return True


def _capital_words(text: str, capital_relation: str, capital_frequency: int) -> bool:
    words = (word for sentence in sentence_splitter().tokenize(text) for word in NLTKWordTokenizer().tokenize(sentence))
    return _holds(sum(word.isupper() for word in words), capital_relation, capital_frequency)


# By an instruction's id less its group. The arguments have the names of the data set's `kwargs`.
_CHECKS: dict[str, Callable[..., object]] = {
    "existence": lambda text, keywords: all(_count(word, text, re.I) for word in keywords),
    "frequency": lambda text, keyword, relation, frequency: _holds(
        _count(keyword.strip(), text, re.I), relation, frequency
    ),
    "forbidden_words": lambda text, forbidden_words: not _count(rf"\b(?:{'|'.join(forbidden_words)})\b", text, re.I),
    "letter_frequency": lambda text, letter, let_relation, let_frequency: _holds(
        text.lower().count(letter.lower()), let_relation, let_frequency
    ),
    "response_language": _in_language,
    "number_sentences": lambda text, relation, num_sentences: _holds(
        len(sentence_splitter().tokenize(text)), relation, num_sentences
    ),
    "number_paragraphs": lambda text, num_paragraphs: len(_pieces(text, "***")) == num_paragraphs,
    "number_words": lambda text, relation, num_words: _holds(_count(r"\w+", text), relation, num_words),
    "nth_paragraph_first_word": _first_word,
    "number_placeholders": lambda text, num_placeholders: _count(r"\[.*?\]", text) >= num_placeholders,
    "postscript": lambda text, postscript_marker: _count(
        _POSTSCRIPTS.get(postscript_marker, re.escape(postscript_marker.strip().lower())), text.lower()
    ),
    "number_bullet_lists": lambda text, num_bullets: (
        _count(r"^\s*\*[^*].*$", text, re.M) + _count(r"^\s*-.*$", text, re.M) == num_bullets
    ),
    "constrained_response": lambda text: _count(r"My answer is (?:yes|no|maybe)\.", text),
    "number_highlighted_sections": _highlights,
    "multiple_sections": lambda text, section_spliter, num_sections: (
        _count(rf"{section_spliter.strip()}\s?\d+", text) >= num_sections
    ),
    "json_format": _is_json,
    "title": lambda text: any(title.lstrip("<").rstrip(">").strip() for title in re.findall("<<.+>>", text)),
    "two_responses": lambda text: len(found := _pieces(text, "******")) == len(set(found)) == 2,
    "repeat_prompt": lambda text, prompt_to_repeat: text.strip().lower().startswith(prompt_to_repeat.strip().lower()),
    "end_checker": lambda text, end_phrase: text.strip().strip('"').lower().endswith(end_phrase.strip().lower()),
    "capital_word_frequency": _capital_words,
    "english_capital": lambda text: text.isupper() and _in_language(text, "en"),
    "english_lowercase": lambda text: text.islower() and _in_language(text, "en"),
    "no_comma": lambda text: "," not in text,
    "quotation": lambda text: re.fullmatch('".*"', text.strip(), re.S),
}


def followed(row: Row, output: str, checks: Mapping[str, Callable[..., object]]) -> Score:
    """Scores an output by the checks of its row's instructions, which `checks` holds under their whole ids.

    The loose reading also tries the output without its first line, its last line and its asterisks.
    """
    lines = output.split("\n")
    cuts = [output, *("\n".join(kept).strip() for kept in (lines[1:], lines[:-1], lines[1:-1]))]
    readings = [*cuts, *(cut.replace("*", "") for cut in cuts)]
    names, strict, loose = row["instruction_id_list"], [], []
    for name, given in zip(names, row["kwargs"], strict=True):
        arguments = {key: value for key, value in given.items() if value is not None}
        follows = (bool(text.strip() and checks[name](text, **arguments)) for text in readings)
        strict.append(next(follows))
        loose.append(strict[-1] or any(follows))
    return Score(
        {"prompt_level_strict_acc": all(strict), "prompt_level_loose_acc": all(loose)},
        explanation=", ".join(f"not {name}" for name, kept in zip(names, strict, strict=True) if not kept) or None,
        sums={"instructions": len(strict), "followed_strictly": sum(strict), "followed_loosely": sum(loose)},
    )


@each_output
def ifeval(row: Row, output: Output) -> Score:
    checks = {name: _CHECKS[name.partition(":")[2]] for name in row["instruction_id_list"]}
    return followed(row, output.written, checks)
