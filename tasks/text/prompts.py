"""Joins demonstrations and an instance into a prompt that fits the window."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate

from evalq.tasks.requests import Window
from evalq.tasks.text.definition import Definition


def render(definition: Definition, demonstrations: Sequence[str], context: str) -> str:
    return definition.header + definition.separator.join([*demonstrations, context])


def fitter(definition: Definition, window: Window) -> Callable[[Sequence[str], str, int], tuple[str, int]]:
    """A function from demonstrations, a context and the room for them to the prompt and its number of shots."""
    start = window.count(("",))

    @cache
    def size(demonstration: str) -> int:
        return window.count((demonstration + definition.separator,)) - start

    def fit(demonstrations: Sequence[str], context: str, room: int) -> tuple[str, int]:
        def fits(shots: int) -> bool:
            return window.count((render(definition, demonstrations[:shots], context),)) <= room

        shots = len(demonstrations)
        if shots and definition.overflow == "drop":
            # Counts of the pieces give a close guess. Tokens can merge at the joins, so whole prompts decide.
            spare = room - window.count((definition.header + context,))
            shots = bisect_right(list(accumulate(map(size, demonstrations))), spare)
            while shots < len(demonstrations) and fits(shots + 1):
                shots += 1
            while shots and not fits(shots):
                shots -= 1
        return render(definition, demonstrations[:shots], context), shots

    return fit
