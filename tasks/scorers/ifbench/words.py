"""IFBench's checks on the choice and the order of words and sentences."""

import re
import string
import warnings
from collections import Counter
from itertools import groupby, pairwise

import syllapy
from textblob.en import lexicon

from evalq.tasks.scorers.ifbench.splitting import MARKS, Checks, bare_words, occurrences, sentences, tokens, word_tokens

_PRIMES = {n for n in range(2, 100) if all(n % divisor for divisor in range(2, n))}


def _alphabet(text: str) -> bool:
    places = [string.ascii_lowercase.find(word[0]) for word in bare_words(text)]
    return bool(places) and -1 not in places and all((one + 1) % 26 == other for one, other in pairwise(places))


def _starts_with_verb(text: str) -> bool:
    """The lexicon has each word's commonest part of speech. A word that it lacks is a verb if it ends in -ing."""
    word = next(iter(tokens(text)), "").lower()
    with warnings.catch_warnings(action="ignore"):  # it leaves its file open
        return str(lexicon.get(word, "VBG" if word.endswith("ing") else "")).startswith("VB")


def _chained(text: str) -> bool:
    joins = (
        (one.rstrip(MARKS).split(), other.lstrip(MARKS).split()) for one, other in pairwise(sentences(text.strip()))
    )
    return all(one and other and one[-1].lower() == other[0].lower() for one, other in joins)


def _paragraphs_close(text: str) -> bool:
    paragraphs = (line.strip().lower().strip(MARKS).split() for line in text.split("\n"))
    return all(words[0] == words[-1] for words in paragraphs if words)


def _at_position(text: str, keyword: str, n: int, m: int) -> bool:
    return word_tokens("".join(sentences(text)[n - 1 : n]))[m - 1 : m] == [keyword.strip().lower()]


def _second_from_both_ends(text: str, keyword: str) -> bool:
    words = word_tokens(text)
    return len(words) > 1 and words[1] == words[-2] == keyword.strip().lower()


def _alliterating(sentence: str) -> int:
    """How many words stand beside one with the same first letter."""
    initials = (bare[0] for word in sentence.lower().split() if (bare := word.lstrip(MARKS)))
    return sum(size for _, run in groupby(initials) if (size := len(list(run))) > 1)


def _growing(text: str, small_n: int) -> bool:
    sizes = (len(bare_words(sentence)) for sentence in sentences(text))
    return all(one + small_n == other for one, other in pairwise(sizes))


CHECKS: Checks = {
    "words:alphabet": _alphabet,
    "words:vowel": lambda text: "\n" not in text.strip() and len(set("aeiou") & set(text.lower())) <= 3,
    "words:consonants": lambda text: all(re.search("[b-df-hj-np-tv-z]{2}", word) for word in text.lower().split()),
    "words:palindrome": lambda text: sum(len(word) >= 5 and word == word[::-1] for word in bare_words(text)) >= 10,
    "words:prime_lengths": lambda text: {len(word) for word in bare_words(text)} <= _PRIMES,
    "words:start_verb": _starts_with_verb,
    "words:repeats": lambda text, small_n: max(Counter(bare_words(text)).values(), default=0) <= small_n,
    "words:odd_even_syllables": lambda text: all(
        (one + other) % 2 for one, other in pairwise(map(syllapy.count, bare_words(text)))
    ),
    "words:last_first": _chained,
    "words:paragraph_last_first": _paragraphs_close,
    "words:no_consecutive": lambda text: all(one[0] != other[0] for one, other in pairwise(bare_words(text))),
    "words:keywords_specific_position": _at_position,
    "words:words_position": _second_from_both_ends,
    "sentence:alliteration_increment": lambda text: all(
        one < other for one, other in pairwise(map(_alliterating, sentences(text)))
    ),
    "sentence:keyword": lambda text, word, N: occurrences(word, "".join(sentences(text)[N - 1 : N])),
    "sentence:increment": _growing,
}
