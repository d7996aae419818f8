"""The n-grams of all instances, in files that the scanning processes map into memory and so share."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evalq.tasks.overlap.words import Grams, Hashes, Positions, Words

SHORTEST, LONGEST = 8, 13
_FILTER_SLOTS = 32  # for each n-gram, so that few runs of a corpus pass the filter by chance


def write_index(texts: Mapping[str, Mapping[str, str]], folder: Path) -> dict[str, int]:
    """Instances are numbered in the order given. Gives each benchmark's n."""
    by_length: dict[int, list[tuple[int, Hashes]]] = defaultdict(list)
    spaced: list[bytes] = []
    ngrams = {}
    for name, instances in texts.items():
        hashes = []
        for text in instances.values():
            words = Words(text.replace("\0", " ").casefold())
            hashes.append(words.hashes())
            spaced.append(f" {words.spaced(0, len(words))} ".encode())
        sizes = sorted(map(len, hashes)) or [LONGEST]
        ngrams[name] = min(max(sizes[len(sizes) // 20], SHORTEST), LONGEST)  # the 5th percentile
        for owner, own in enumerate(hashes, len(spaced) - len(hashes)):
            if length := min(len(own), ngrams[name]):  # a shorter instance is matched whole
                by_length[length].append((owner, np.unique(Grams(own).of_length(length))))
    np.save(folder / "words.npy", np.frombuffer(b"".join(spaced), np.uint8))
    np.save(folder / "offsets.npy", np.cumsum([0, *map(len, spaced)]))
    for length, entries in by_length.items():
        _Table.write(folder / f"length-{length}", entries)
    return ngrams


def _mapped(path: Path) -> NDArray[np.generic]:
    return np.asarray(np.load(path, mmap_mode="r"))


class _Table:
    """The n-grams of one length: sorted hashes, the instance of each, and a filter on their top bits."""

    def __init__(self, folder: Path) -> None:
        self._hashes, self._owners, self._filter = (_mapped(folder / f"{name}.npy") for name in "abc")

    @staticmethod
    def _slots(hashes: Hashes, size: int) -> NDArray[np.int64]:
        return (hashes >> np.uint64(65 - size.bit_length())).view(np.int64)

    @classmethod
    def write(cls, folder: Path, entries: list[tuple[int, Hashes]]) -> None:
        hashes = np.concatenate([own for _, own in entries])
        owners = np.repeat([owner for owner, _ in entries], [len(own) for _, own in entries])
        occupied = np.zeros(1 << min((len(hashes) * _FILTER_SLOTS).bit_length() + 1, 27), np.bool_)
        occupied[cls._slots(hashes, len(occupied))] = True
        order = hashes.argsort()
        folder.mkdir()
        for name, array in zip("abc", (hashes[order], owners[order], occupied), strict=True):
            np.save(folder / f"{name}.npy", array)

    def hits(self, grams: Hashes) -> tuple[Positions, Positions]:
        """Instances that have one of `grams`, each with the position at which that gram first occurs."""
        passed = np.flatnonzero(self._filter.take(self._slots(grams, len(self._filter))))
        distinct, first = np.unique(grams[passed], return_index=True)
        left = self._hashes.searchsorted(distinct)
        counts = self._hashes.searchsorted(distinct, "right") - left
        entries = np.repeat(left - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        return self._owners[entries].astype(np.intp), np.repeat(passed[first], counts)


class Index:
    def __init__(self, folder: Path) -> None:
        self._words, self._offsets = _mapped(folder / "words.npy"), _mapped(folder / "offsets.npy")
        self._tables = {int(path.name.partition("-")[2]): _Table(path) for path in folder.glob("length-*")}

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def matches(self, words: Words, wanted: NDArray[np.bool_]) -> Iterator[tuple[int, int, int]]:
        """Each wanted instance that case-folded `words` hold a run of, with the run's first word and its length."""
        grams, found = Grams(words.hashes()), set()
        for length, table in self._tables.items():
            owners, positions = table.hits(grams.of_length(length))
            kept = wanted[owners]
            for position, owner in sorted(zip(positions[kept].tolist(), owners[kept].tolist(), strict=True)):
                if owner not in found and self._holds(owner, words.spaced(position, length)):
                    found.add(owner)
                    yield owner, position, length

    def _holds(self, owner: int, run: str) -> bool:
        """Hashes only propose a match. The words decide."""
        return f" {run} ".encode() in self._words[self._offsets[owner] : self._offsets[owner + 1]].tobytes()
