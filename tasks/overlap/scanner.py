"""A process that looks for the index's n-grams in blocks of a corpus. Its parent sends them, and reads the answers."""

import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from evalq.tasks.data.corpus import Block, documents, overlapping
from evalq.tasks.overlap.index import Index
from evalq.tasks.overlap.words import BREAK, Words, tidy

_WINDOW = 1 << 17  # characters, so that the arrays stay in the processor's cache
_AROUND = 60  # characters of a passage on each side of the match


class Scanner:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._found_at = np.full(len(index), np.iinfo(np.int64).max)

    def scan(self, place: int, block: Block) -> tuple[dict[int, str], str | None]:
        """By instance, the passages that come before any found so far, and what was wrong with the block."""
        texts, problem = documents(block)
        passages = {}
        for window in _windows(BREAK.join(map(tidy, texts))):
            words = Words(window)
            for owner, first, length in self._index.matches(words, self._found_at > place):
                start, end = words.span(first, length)
                before, after = window[max(start - _AROUND, 0) : start], window[end : end + _AROUND]
                passage = before.rpartition("\0")[2] + window[start:end] + after.partition("\0")[0]
                passages[owner] = " ".join(passage.split()).encode(errors="replace").decode()
                self._found_at[owner] = place
        return passages, problem


def _windows(text: str) -> Iterator[str]:
    return overlapping((text[at : at + _WINDOW] for at in range(0, len(text), _WINDOW)), (" ", "\n"))


def main(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    scanner = Scanner(Index(folder))
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the parent is gone
        while True:
            pickle.dump(scanner.scan(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
