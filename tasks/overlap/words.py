"""Text as words, without case or punctuation, and a hash of every run of n words. All of it is array arithmetic."""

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
_CHARACTER_BASE, _WORD_BASE = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F


@cache
def _is_word_character() -> NDArray[np.bool_]:
    table = np.zeros(sys.maxunicode + 1, dtype=np.bool_)
    table[:_LAST_LETTER] = [unicodedata.category(chr(code))[0] in "LNM" for code in range(_LAST_LETTER)]
    table[0] = True
    return table


@cache
def _powers(base: int, bits: int) -> tuple[Hashes, Hashes]:
    """The first 2 ** bits powers of `base` and of its inverse, modulo 2 ** 64."""
    forward, back = (np.full(1 << bits, factor, np.uint64).cumprod() for factor in (base, pow(base, -1, 1 << 64)))
    return forward, back


def _running(values: Hashes, base: int) -> tuple[Hashes, Hashes]:
    """Sums and scales such that `(sums[b] - sums[a]) * scales[a]` hashes `values[a:b]`, wherever it stands."""
    forward, back = _powers(base, len(values).bit_length())
    sums = np.zeros(len(values) + 1, np.uint64)
    np.multiply(values, forward[: len(values)], out=sums[1:])
    return np.cumsum(sums, out=sums), back


class Words:
    """The words of a text: runs of letters, digits and accents. Punctuation splits words, as spaces do."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        inside = np.zeros(len(self._codes) + 2, np.bool_)
        _is_word_character().take(self._codes, out=inside[1:-1], mode="clip")
        edges = np.flatnonzero(inside[1:] != inside[:-1])
        self._starts, self._ends = edges[::2], edges[1::2]

    def __len__(self) -> int:
        return len(self._starts)

    def span(self, first: int, count: int) -> tuple[int, int]:
        return int(self._starts[first]), int(self._ends[first + count - 1])

    def spaced(self, first: int, count: int) -> str:
        bounds = zip(self._starts[first:][:count].tolist(), self._ends[first:][:count].tolist(), strict=True)
        return " ".join(self.text[start:end] for start, end in bounds)

    def hashes(self) -> Hashes:
        sums, scales = _running(self._codes.astype(np.uint64), _CHARACTER_BASE)
        hashes: Hashes = (sums.take(self._ends) - sums.take(self._starts)) * scales.take(self._starts)
        return (hashes ^ hashes >> np.uint64(32)) * np.uint64(_CHARACTER_BASE) + np.uint64(1)


class Grams:
    """Hashes of the runs of words in a text."""

    def __init__(self, word_hashes: Hashes) -> None:
        self._sums, self._scales = _running(word_hashes, _WORD_BASE)

    def of_length(self, length: int) -> Hashes:
        """One hash for each word that starts a run of this length."""
        differences = self._sums[length:] - self._sums[:-length]
        return differences * self._scales[: len(differences)]
