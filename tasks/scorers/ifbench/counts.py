"""IFBench's checks that count things, or set two counts in a ratio."""

import re

from evalq.tasks.scorers.ifbench.splitting import (
    MARKS,
    Checks,
    bare_words,
    occurrences,
    sentences,
    tokens,
    unpunctuated,
)

_CONJUNCTIONS = "and but for nor or so yet"
_NAMES = (
    "Abigail Alexander Amelia Andrew Aria Audrey Ava Benjamin Charlotte Chloe Christopher Claire Daniel David Elijah "
    "Ella Emma Ethan Gabriel Grace Hannah Harper Isabella Jackson Jacob Jonathan Joseph Layla Leo Liam Lily Lucas "
    "Mason Matthew Mia Nathan Nicholas Noah Nora Olivia Owen Penelope Ryan Samuel Scarlett Sophia Stella Thomas "
    "Victoria Zoe"
)
_PRONOUNS = (
    "all any anybody anyone anything both each either everybody everyone everything he her hers herself him himself "
    "his i it its itself me mine my myself neither nobody none nothing our ours ourselves she some somebody someone "
    "something that their theirs them themselves these they this those us we what whatever which whichever who "
    "whoever whom whomever whose you your yours yourself yourselves"
)
_STOP_WORDS = (
    "a about above after again against ain all am an and any are aren as at be because been before being below "
    "between both but by can couldn d did didn do does doesn doing don down during each few for from further had hadn "
    "has hasn have haven having he her here hers herself him himself his how i if in into is isn it its itself just "
    "ll m ma me mightn more most mustn my myself needn no nor not now o of off on once only or other our ours "
    "ourselves out over own re s same shan she should shouldn so some such t than that the their theirs them "
    "themselves then there these they this those through to too under until up ve very was wasn we were weren what "
    "when where which while who whom why will with won wouldn y you your yours yourself yourselves"
)
"""NLTK's English list, less the entries with an apostrophe, which no word here can equal."""


def _among(words: list[str], listed: str) -> int:
    wanted = set(listed.split())
    return sum(word in wanted for word in words)


def _conjunctions(text: str, small_n: int) -> bool:
    """Spellings count apart, so `And` and `and,` are two."""
    return _among([word.strip(MARKS).lower() for word in set(text.split())], _CONJUNCTIONS) >= small_n


def _all_punctuation(text: str) -> bool:
    interrobang = next((mark for mark in ("?!", "!?", "‽") if mark in text), None)
    return interrobang is not None and set(".,!?;:") <= set(text.replace(interrobang, "", 1))


def _japanese(text: str, N: int) -> bool:
    chosen = (word.strip(MARKS) for word in text.split()[N - 1 :: N])
    return all(not word or word.isdigit() or re.search("[\u3040-\u30ff\u4e00-\u9fff]", word) for word in chosen)


def _keywords(text: str, **keywords: str) -> bool:
    return [occurrences(keywords[f"keyword{n}"], text) for n in range(1, 6)] == [1, 2, 3, 5, 7]


def _stop_words(text: str, percentage: float) -> bool:
    words = re.findall(r"\w+", text)
    return bool(words) and _among([word.lower() for word in words], _STOP_WORDS) / len(words) * 100 <= percentage


def _ending_in(text: str, mark: str) -> int:
    return sum(sentence.endswith(mark) for sentence in sentences(text))


def _overlap(text: str, reference_text: str, percentage: float) -> bool:
    ours, theirs = (set(zip(each, each[1:], each[2:], strict=False)) for each in map(tokens, (text, reference_text)))
    return bool(ours) and percentage - 2 <= len(ours & theirs) / len(ours) * 100 <= percentage + 2


def _three_alike(text: str) -> bool:
    found, words = sentences(text), bare_words(text)
    return len(found) == 3 and len({len(each.strip()) for each in found}) == 1 and len(words) == len(set(words))


CHECKS: Checks = {
    "count:word_count_range": lambda text, min_words, max_words: (
        min_words <= len(re.findall(r"\w+", text)) <= max_words
    ),
    "count:unique_word_count": lambda text, N: len({word.strip(MARKS) for word in text.lower().split()}) >= N,
    "count:conjunctions": _conjunctions,
    "count:person_names": lambda text, N: _among(list(set(re.findall(r"\w+", text))), _NAMES) >= N,
    "count:numbers": lambda text, N: len(re.findall(r"\d+", unpunctuated(text))) == N,
    "count:pronouns": lambda text, N: _among(tokens(text.replace("/", " ").lower()), _PRONOUNS) >= N,
    "count:punctuation": _all_punctuation,
    "count:words_japanese": _japanese,
    "count:keywords_multiple": _keywords,
    "ratio:stop_words": _stop_words,
    "ratio:sentence_type": lambda text: _ending_in(text, ".") == 2 * _ending_in(text, "?"),
    "ratio:sentence_balance": lambda text: len({_ending_in(text, mark) for mark in ".?!"}) == 1,
    "ratio:overlap": _overlap,
    "ratio:sentence_words": _three_alike,
}
