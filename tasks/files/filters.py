"""Filters that templates have besides Jinja's."""

import re
from collections.abc import Callable, Iterable

from evalq.tasks.builtin.ruler import ruler_prompt
from evalq.tasks.judging.prompts import grading_prompt, pair_prompt


def regex_replace(text: str, pattern: str, replacement: str) -> str:
    return re.sub(pattern, replacement, text)


def without_wikihow_marks(text: str) -> str:
    """HellaSwag's text less `[title]`, `[step]` and the like, as lm-eval cleans it."""
    return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")


def without_extensions(answers: Iterable[str]) -> list[str]:
    """The answers in order, less those that start with another one."""
    kept: list[str] = []
    for answer in sorted([answers] if isinstance(answers, str) else answers):
        if not (kept and answer.startswith(kept[-1])):
            kept.append(answer)
    return kept


def positions(items: Iterable[object], wanted: object) -> list[int]:
    return [at for at, item in enumerate(items) if item == wanted]


FILTERS: dict[str, Callable[..., object]] = {
    each.__name__: each for each in (regex_replace, positions, without_wikihow_marks, without_extensions)
}


FILTERS |= {"grading_prompt": grading_prompt, "pair_prompt": pair_prompt, "ruler_prompt": ruler_prompt}
