"""Text as words, without case or punctuation, and a hash of any run of words. All of it is array arithmetic."""

import sys
import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Positions = NDArray[np.intp]

BREAK = " \0 "
"""Stands between two documents. It is a word that no instance has, so no match crosses it."""
_LAST_LETTER = 0x33480  # the planes above hold no script
_EXPANDS = sys.maxunicode + 2  # marks a letter that folds into several, as ß does into ss
_CHARACTER_BASE, _WORD_BASE = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F


def tidy(text: str) -> str:
    """One spelling for each accented letter, and nothing that would count as a break."""
    return unicodedata.normalize("NFC", text).replace("\0", " ")


@cache
def _letters() -> NDArray[np.uint32]:
    """By code point: 0 outside words, else a number that is the same for both cases."""
    table = np.zeros(_LAST_LETTER + 1, np.uint32)
    for letter in map(chr, range(_LAST_LETTER)):
        if unicodedata.category(letter)[0] in "LNM" or letter == "\0":
            table[ord(letter)] = ord(folded) + 1 if len(folded := letter.casefold()) == 1 else _EXPANDS
    return table


@cache
def _powers(base: int, bits: int) -> tuple[Hashes, Hashes]:
    """The first 2 ** bits powers of `base` and of its inverse, modulo 2 ** 64."""
    forward, back = (np.full(1 << bits, factor, np.uint64).cumprod() for factor in (base, pow(base, -1, 1 << 64)))
    return forward, back


class Runs:
    """Polynomial hashes of runs of values. A run has the same hash wherever it stands."""

    def __init__(self, values: Hashes | NDArray[np.uint32], base: int = _WORD_BASE) -> None:
        forward, self._back = _powers(base, len(values).bit_length())
        self._sums = np.zeros(len(values) + 1, np.uint64)
        np.multiply(values, forward[: len(values)], out=self._sums[1:])
        np.cumsum(self._sums, out=self._sums)

    def between(self, starts: Positions, ends: Positions) -> Hashes:
        return (self._sums.take(ends) - self._sums.take(starts)) * self._back.take(starts)

    def of_length(self, length: int) -> Hashes:
        """One hash for each value that starts a run of this length."""
        differences = self._sums[length:] - self._sums[:-length]
        return differences * self._back[: len(differences)]


class Words:
    """The words of a text: runs of letters, digits and accents. Punctuation splits words, as spaces do."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._codes = _letters().take(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32), mode="clip")
        inside = np.zeros(len(self._codes) + 2, np.bool_)
        np.not_equal(self._codes, 0, out=inside[1:-1])
        edges = np.flatnonzero(inside[1:] != inside[:-1])
        self._starts, self._ends = edges[::2].copy(), edges[1::2].copy()

    def __len__(self) -> int:
        return len(self._starts)

    def span(self, first: int, count: int) -> tuple[int, int]:
        return int(self._starts[first]), int(self._ends[first + count - 1])

    def folded(self, which: slice | Positions = slice(None)) -> str:
        """The words in one case, with one space around each."""
        bounds = zip(self._starts[which].tolist(), self._ends[which].tolist(), strict=True)
        return f" {' '.join([self._text[start:end] for start, end in bounds])} ".casefold()

    def hashes(self) -> Hashes:
        sums = Runs(self._codes, _CHARACTER_BASE).between(self._starts, self._ends)
        hashes: Hashes = (sums ^ sums >> np.uint64(32)) * np.uint64(_CHARACTER_BASE) + np.uint64(1)
        if len(expanding := np.flatnonzero(self._codes == _EXPANDS)):
            which = np.unique(self._ends.searchsorted(expanding, "right"))
            hashes[which] = Words(self.folded(which)).hashes()
        return hashes
