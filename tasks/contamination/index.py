"""The n-grams of all instances, in files that the scanning processes map into memory and so share.

N-grams have up to 13 lengths, since a short instance is matched whole. To spare a pass over the corpus for each, an
n-gram is first looked for by its opening: its first 1, 2, 4 or 8 words, as many as it has.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalq.tasks.contamination.words import BREAK, Hashes, Positions, Runs, Words, tidy

SHORTEST, LONGEST = 8, 13
_OPENINGS = (1, 2, 4, 8)
_BATCH = 256  # instances


class _Filter:
    """A bit for each hash. It lets through all that were put in, and under one in thirty of the others."""

    def __init__(self, bits: NDArray[np.uint8]) -> None:
        self.bits = bits

    def _places(self, hashes: Hashes) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        top = hashes >> np.uint64(62 - len(self.bits).bit_length())
        return (top >> np.uint64(3)).view(np.int64), np.uint8(1) << (top.astype(np.uint8) & np.uint8(7))

    @classmethod
    def of(cls, hashes: Hashes) -> "_Filter":
        made = cls(np.zeros(1 << max((4 * len(hashes)).bit_length(), 14), np.uint8))
        np.bitwise_or.at(made.bits, *made._places(hashes))
        return made

    def passed(self, hashes: Hashes) -> Positions:
        places, masks = self._places(hashes)
        return np.flatnonzero(self.bits.take(places) & masks != 0)


def _word_hashes(texts: Sequence[str]) -> tuple[Hashes, Positions]:
    """The hashes of all words, one text after another, and the number of words in each text."""
    batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
    joined = ("".join(text + BREAK for text in batch) for batch in batches)
    hashes = np.concatenate([Words(text).hashes() for text in (BREAK, *joined)])
    is_break = hashes == hashes[0]
    return hashes[~is_break], np.diff(np.flatnonzero(is_break)) - 1


def _fifth_percentile(sizes: Positions) -> int:
    return int(np.sort(sizes)[len(sizes) // 20]) if len(sizes) else LONGEST


def write_index(texts: Mapping[str, Mapping[str, str]], folder: Path) -> dict[str, int]:
    """Instances are numbered in the order given. Gives each benchmark's n."""
    everything = [tidy(text) for instances in texts.values() for text in instances.values()]
    words, sizes = _word_hashes(everything)
    counts = np.array([len(instances) for instances in texts.values()], np.intp)
    sizes_by_benchmark = np.split(sizes, counts.cumsum())[:-1]
    ngrams = np.array([_fifth_percentile(of_benchmark) for of_benchmark in sizes_by_benchmark], np.intp).clip(
        SHORTEST, LONGEST
    )

    # From here on, arrays have an entry for each word that starts an n-gram.
    owners = np.repeat(np.arange(len(sizes)), sizes)
    lengths = np.minimum(sizes, np.repeat(ngrams, counts))[owners]
    starts = np.flatnonzero(np.arange(len(words)) + lengths <= sizes.cumsum()[owners])
    owners, lengths, runs = owners[starts], lengths[starts], Runs(words)
    hashes = runs.between(starts, starts + lengths)
    order = hashes.argsort(kind="stable")
    repeated = np.zeros(len(order), np.bool_)  # a wide table's row may hold one run of zeros thousands of times
    repeated[1:] = (np.diff(hashes[order]) == 0) & (np.diff(owners[order]) == 0)
    order = order[~repeated]
    encoded = [text.encode(errors="replace") for text in everything]
    arrays: dict[str, NDArray[Any]] = {
        "hashes": hashes[order],
        "owners": owners[order],
        "filter": _Filter.of(hashes).bits,
        "lengths": np.flatnonzero(np.bincount(lengths)),
        "texts": np.frombuffer(b"".join(encoded), np.uint8),
        "offsets": np.cumsum([0, *map(len, encoded)]),
    }
    for opening in _OPENINGS:
        fitting = starts[lengths // opening == 1]
        arrays[f"opening-{opening}"] = _Filter.of(runs.between(fitting, fitting + opening)).bits
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return dict(zip(texts, ngrams.tolist(), strict=True))


class Index:
    def __init__(self, folder: Path) -> None:
        def mapped(name: str) -> NDArray[Any]:
            return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))

        self._hashes, self._owners, self._filter = mapped("hashes"), mapped("owners"), _Filter(mapped("filter"))
        self._texts, self._offsets, lengths = mapped("texts"), mapped("offsets"), mapped("lengths")
        self._openings = [
            (opening, _Filter(mapped(f"opening-{opening}")), fitting)
            for opening in _OPENINGS
            if len(fitting := lengths[lengths // opening == 1])
        ]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def matches(self, words: Words, wanted: NDArray[np.bool_]) -> Iterator[tuple[int, int, int]]:
        """Each wanted instance that `words` hold an n-gram of, with the first such n-gram's start and length."""
        runs, found = Runs(words.hashes()), set()
        for opening, openings, lengths in self._openings:
            opened = openings.passed(runs.of_length(opening))
            starts, ends = opened.repeat(len(lengths)), np.add.outer(opened, lengths).ravel()
            starts, ends = starts[ends <= len(words)], ends[ends <= len(words)]
            owners, which = self._look_up(runs.between(starts, ends))
            kept = wanted[owners]
            for at, owner in sorted(zip(which[kept].tolist(), owners[kept].tolist(), strict=True)):
                start, end = int(starts[at]), int(ends[at])
                # Hashes only propose a match. The words decide.
                if owner not in found and words.folded(slice(start, end)) in self._words_of(owner):
                    found.add(owner)
                    yield owner, start, end - start

    def _look_up(self, hashes: Hashes) -> tuple[Positions, Positions]:
        """The instances that have one of `hashes`, each with the position of that hash's first occurrence."""
        passed = self._filter.passed(hashes)
        distinct, first = np.unique(hashes[passed], return_index=True)
        left = self._hashes.searchsorted(distinct)
        counts = self._hashes.searchsorted(distinct, "right") - left
        entries = np.repeat(left - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        return self._owners[entries], np.repeat(passed[first], counts)

    def _words_of(self, owner: int) -> str:
        return Words(self._texts[self._offsets[owner] : self._offsets[owner + 1]].tobytes().decode()).folded()
