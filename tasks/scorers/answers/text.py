"""The extractor of a short text. A letter in brackets and a number are left to their own extractors."""

import re
from collections.abc import Sequence

from evalq.tasks.scorers.answers import Answer, letter, number
from evalq.tasks.scorers.answers.statements import APPRAISAL, first_sentence, plain, statements

_POLAR = re.compile(r"(?i)(yes|no|true|false|valid|invalid)(?:$|\s*[,;:(–—-])")
_HEDGE = re.compile(
    r"(?i)(?:either )?\S+,? or (?:maybe )?\S+|(?:I |it )?(?:cannot|can't|don't know|am not sure|not sure).*"
)


def _value(text: str) -> str:
    """Without case, quotation marks, a full stop, the commas of a list and the spaces between brackets."""
    words = re.sub(r"[,\"“”]", " ", text.casefold().replace("\\{", "{").replace("\\}", "}")).strip(" .!'").split()
    return " ".join(words) if any(map(str.isalnum, "".join(words))) else "".join(words)


def read(output: str, accepted: Sequence[str]) -> Answer | None:
    if accepted and all(re.fullmatch(r"\([A-Z]\)", gold.strip()) for gold in accepted):
        return letter.read(output, accepted)
    found = statements(output)
    if not any(APPRAISAL.fullmatch(gold.strip()) for gold in accepted):
        found = [each for each in found if not APPRAISAL.fullmatch(plain(each.texts[0]).rstrip("."))] or found
    if not found and len(output.strip().split("\n")) > 1:
        return None
    if accepted and all(re.fullmatch(r"-?\d+(?:\.\d+)?", gold.strip()) for gold in accepted):
        return number.read(output, accepted)
    golds, hedged = {_value(plain(gold)) for gold in accepted}, bool(found) and found[0].hedged and found[0].texts[1:]
    whole = plain(", ".join(found[0].texts) if found else output).strip(" *")
    text = whole if _value(whole) in golds else first_sentence(whole).removesuffix(".")
    if _value(text) not in golds:
        if hedged or _HEDGE.fullmatch(text):
            return None
        text = polar[1] if (polar := _POLAR.match(text)) and not re.search(r"\bor\b", text[:20]) else text
    return Answer(text, value, value in golds) if (value := _value(text)) else None
