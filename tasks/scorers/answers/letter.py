"""The extractor of an option's letter."""

import re
from collections.abc import Sequence

from evalq.tasks.scorers.answers import Answer
from evalq.tasks.scorers.answers.statements import Statement, plain, statements

_ADVERBS = "therefore|thus|clearly|likely|most likely|probably|then|indeed|either"
_LEAD = rf"(?i:(?:(?:{_ADVERBS}),? )*(?:the )?(?:(?:option|choice|letter):? ?)?)"
_LETTER = r"(?:[(\[] ?([A-Za-z]) ?[)\]]|([A-Z])(?![\w'’-]|\.\w))"
_FIRST = re.compile(rf"[\"' ]*{_LEAD}{_LETTER}")
_ANOTHER = re.compile(rf"[).]? ?(?:,? ?(?:or|and|/)|,) ?(?:(?:maybe|possibly|perhaps) )?{_LEAD}{_LETTER}")
_LATER_OPTION = re.compile(r"[^.;]{0,60}?\bor (?:(?:maybe|possibly|perhaps) )?(?:option )?\(([A-Z])\)")
_WORD_AFTER = re.compile(r" (?!(?:or|and|because|since|as|is|which)\b)[a-z]")
_CALLED_RIGHT = re.compile(rf"{_LETTER} is (?:the )?(?:correct|right|best)\b")
_HEDGE = ""


def _letter_at(text: str, found: re.Match[str] | None) -> str | None:
    """The words "I" and "A" are no letters of options."""
    if found is None or (found[2] in ("A", "I") and _WORD_AFTER.match(text, found.end())):
        return None
    return (found[1] or found[2]).upper()


def _first(text: str) -> str | None:
    if not (found := _FIRST.match(text)) or not (letter := _letter_at(text, found)):
        return None
    later = _LATER_OPTION.match(text, found.end())
    other = _letter_at(text, _ANOTHER.match(text, found.end())) or (later and later[1])
    return _HEDGE if other and other != letter else letter


def _stated(statement: Statement) -> str | None:
    texts = [plain(text) for text in statement.texts]
    letters = {_first(text) for text in texts} - {None}
    if not letters and statement.form == "words":  # as in "the answer is Paris (B)"
        letters = set(re.findall(r"\(([A-Z])\)", texts[0].partition(". ")[0]))
    return _HEDGE if len(letters) > 1 else next(iter(letters), None)


def _unmarked(output: str) -> str | None:
    lines = [line for line in map(plain, output[-4000:].split("\n")) if line]
    if called := {(found[1] or found[2]).upper() for found in _CALLED_RIGHT.finditer(" ".join(lines[-2:]))}:
        return called.pop() if len(called) == 1 else None
    # A line that starts with a letter is an answer, unless several do: those go through the options.
    starts = {_first(line) for line in lines if re.match(r"(?:\([A-Z]\)|[A-Z](?:[.):]|$))(?: |\.?$)", line)}
    return starts.pop() if len(starts) == 1 else None


def read(output: str, accepted: Sequence[str]) -> Answer | None:
    stated = next((letter for letter in map(_stated, statements(output)) if letter is not None), None)
    letter = _unmarked(output) if stated is None else stated
    return Answer(letter, letter, letter in {gold.strip(" ().").upper() for gold in accepted}) if letter else None
