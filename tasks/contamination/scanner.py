"""Looks for the index's n-grams in blocks of a corpus. Each scanning process has one scanner."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from evalq.tasks.contamination.index import Index
from evalq.tasks.contamination.words import BREAK, Positions, Words, tidy
from evalq.tasks.data.corpus import Block, documents, overlapping

_PIECE = 1 << 17  # characters, so that the arrays stay in the processor's cache
_AROUND = 60  # characters of a passage on each side of the match


@lru_cache(1)
def _opened(folder: Path) -> tuple[Index, Positions]:
    """The index, and for each instance the first file in which this process has found it."""
    index = Index(folder)
    return index, np.full(len(index), np.iinfo(np.intp).max)


def scan(folder: Path, file: int, block: Block) -> tuple[dict[int, str], str | None]:
    """By instance, the passages that come before any found so far, and what was wrong with the block."""
    (index, found_in), (texts, problem), passages = _opened(folder), documents(block), {}
    text = BREAK.join(map(tidy, texts))
    for piece in overlapping((text[at : at + _PIECE] for at in range(0, len(text), _PIECE)), (" ", "\n")):
        for owner, first, length in index.matches(words := Words(piece), found_in > file):
            start, end = words.span(first, length)
            before, after = piece[max(start - _AROUND, 0) : start], piece[end : end + _AROUND]
            passage = before.rpartition("\0")[2] + piece[start:end] + after.partition("\0")[0]
            passages[owner], found_in[owner] = " ".join(passage.split()).encode(errors="replace").decode(), file
    return passages, problem
