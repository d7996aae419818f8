"""The several ways in which IFBench's checks cut a text into sentences and words."""

import re
import string
from collections.abc import Callable

from nltk.tokenize import NLTKWordTokenizer

from evalq.tasks.scorers.instructions import sentence_splitter

Checks = dict[str, Callable[..., object]]
MARKS = string.punctuation + " "
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def sentences(text: str) -> list[str]:
    return list(sentence_splitter().tokenize(text))


def tokens(text: str) -> list[str]:
    """Words and punctuation marks, as NLTK finds them."""
    return [token for sentence in sentences(text) for token in NLTKWordTokenizer().tokenize(sentence)]


def word_tokens(text: str) -> list[str]:
    return [token.lower() for token in tokens(text) if any(map(str.isalnum, token))]


def unpunctuated(text: str) -> str:
    return text.translate(_NO_PUNCTUATION)


def bare_words(text: str) -> list[str]:
    return unpunctuated(text).lower().split()


def occurrences(word: str, text: str) -> int:
    return len(re.findall(rf"(?i)\b{re.escape(word.strip())}\b", text))
