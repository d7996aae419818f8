"""Rules by which two spellings of an answer count as one."""

import re
import string
from collections.abc import Callable

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SPACED_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation + "‘’´", " "))


def _without_articles(text: str) -> str:
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text).split())


def _lm_eval(text: str) -> str:
    return text.lower().translate(_NO_PUNCTUATION)


RULES: dict[str, Callable[[str], str]] = {
    "squad": lambda text: _without_articles(text.lower().translate(_NO_PUNCTUATION)),
    "triviaqa": lambda text: _without_articles(text.lower().translate(_SPACED_PUNCTUATION)),
    "lm-eval": _lm_eval,
    "lm-eval-nq": lambda text: _lm_eval(re.sub(r"\b(?:[Tt]he|[Aa]n?) ", "", text)),
}
