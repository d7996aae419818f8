"""Spreads a corpus over scanning processes, a block at a time, so that even one large file reaches every core."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import loky

from evalq.errors import EvalqError, InputError, describe
from evalq.processes import pool as process_pool
from evalq.tasks.contamination.index import write_index
from evalq.tasks.contamination.scanner import scan
from evalq.tasks.data.corpus import BLOCK_BYTES, Block, blocks, corpus_files
from evalq.tasks.data.text import UNNAMED, Charset

_Scanning = Future[tuple[dict[int, str], str | None]]


@dataclass(frozen=True)
class Occurrence:
    file: str
    passage: str


@dataclass(frozen=True)
class Dirty:
    ngram: int
    n: int
    """Instances, dirty or clean."""
    matches: dict[str, Occurrence]
    """By instance id, its first match in the corpus."""


@dataclass(frozen=True)
class Overlap:
    benchmarks: dict[str, Dirty]
    unreadable: dict[str, str]
    """Files that were not read in full, with the reason. The result is then incomplete."""
    bytes: int
    """The size of the corpus on disk."""


def find_overlap(
    texts: Mapping[str, Mapping[str, str]],
    corpus: Sequence[Path],
    charset: Charset = UNNAMED,
    *,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    processes: int | None = None,
) -> Overlap:
    """`texts` are by benchmark and instance id. `on_progress` gets bytes done and in all, in the caller's thread."""
    if absent := [path for path in corpus if not os.path.lexists(path)]:
        raise InputError(f"There is no file or folder {absent[0]}. Check --corpus.")
    if not (files := list(corpus_files(corpus, set()))):
        raise InputError(f"The corpus {' '.join(map(str, corpus))} holds no files. Check --corpus.")
    total = sum(path.stat().st_size for path in files if path.is_file())
    count = processes or min(loky.cpu_count(), 1 + total * 4 // BLOCK_BYTES)
    found: dict[int, tuple[int, str]] = {}  # by instance, the first file's number and the passage
    problems: dict[int, str] = {}
    ends, done = [0] * len(files), 0

    def read(number: int) -> Iterator[tuple[int, Block]]:
        try:
            yield from ((number, block) for block in blocks(files[number], charset))
        except Exception as error:  # each format has its own ways to be damaged
            problems[number] = describe(error)

    def collect(number: int, scanning: _Scanning) -> None:
        passages, problem = scanning.result()
        found.update({at: (number, text) for at, text in passages.items() if at not in found or number < found[at][0]})
        if problem:
            problems.setdefault(number, problem)

    on_progress(0, total)
    try:
        with tempfile.TemporaryDirectory(prefix="evalq-overlap-") as folder, process_pool(count) as pool:
            ngrams, waiting = write_index(texts, Path(folder)), deque[tuple[int, _Scanning]]()
            for number, block in _side_by_side(map(read, range(len(files))), count):
                waiting.append((number, pool.submit(scan, Path(folder), number, block)))
                if len(waiting) > 2 * count:
                    collect(*waiting.popleft())
                done, ends[number] = done + block.end - ends[number], block.end
                on_progress(done, total)
            while waiting:
                collect(*waiting.popleft())
    except BrokenExecutor:
        raise EvalqError("A scanning process died. Check the memory left.") from None
    on_progress(total, total)

    benchmarks, first = {}, 0
    for name, instances in texts.items():
        hits = ((instance, found.get(at)) for at, instance in enumerate(instances, first))
        matches = {instance: Occurrence(str(files[hit[0]]), hit[1]) for instance, hit in hits if hit}
        benchmarks[name], first = Dirty(ngrams[name], len(instances), matches), first + len(instances)
    return Overlap(benchmarks, {str(files[number]): problems[number] for number in sorted(problems)}, total)


def _side_by_side(unread: Iterator[Iterator[tuple[int, Block]]], count: int) -> Iterator[tuple[int, Block]]:
    """The blocks of `count` files at a time, each unpacked by a thread of its own."""
    readers: list[Iterator[tuple[int, Block]]] = []
    with ThreadPoolExecutor(count) as threads:
        while readers := [*readers, *islice(unread, count - len(readers))]:
            taken = list(threads.map(lambda reader: next(reader, None), readers))
            readers = list(compress(readers, taken))
            yield from filter(None, taken)
