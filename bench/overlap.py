"""Speed, memory and recall of the contamination check, on a corpus of made-up text with planted test items.

    python -m bench.overlap [--megabytes 200]

The index holds every text benchmark of GPT-3 that EVALQ_DATA or the hub can give.
"""

import argparse
import gzip
import json
import os
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet

from evalq.errors import UnavailableError
from evalq.tasks.builtin.catalogue import GPT3
from evalq.tasks.conditions import Conditions
from evalq.tasks.contamination import find_overlap
from evalq.tasks.data.sources import Sources

Texts = dict[str, dict[str, str]]
PLANTED = 25  # of each benchmark
DOCUMENT_WORDS = 400


def words_of(text: str) -> list[str]:
    return "".join(character if character.isalnum() else " " for character in text.casefold()).split()


def filler(texts: Texts, megabytes: int) -> Iterator[str]:
    """Documents of the benchmarks' own words, as frequent as they are there, in random order."""
    vocabulary = np.array([word for own in texts.values() for text in own.values() for word in text.split()], object)
    rng, size = np.random.default_rng(0), 0
    while size < megabytes * 1e6:
        words = rng.choice(vocabulary, DOCUMENT_WORDS)
        words[::2] += "q"  # every other word is made up, so that no instance of two words or more occurs by chance
        size += len((document := " ".join(words)).encode())
        yield document


def expected(texts: Texts, ngrams: dict[str, int], documents: list[str]) -> set[tuple[str, str]]:
    """The instances that the documents make dirty, found the slow and plain way."""
    runs = {
        tuple(words[at : at + length])
        for words in map(words_of, documents)
        for length in range(1, 14)
        for at in range(len(words) - length + 1)
    }
    dirty = set()
    for name, own in texts.items():
        for instance, words in zip(own, map(words_of, own.values()), strict=True):
            length = min(ngrams[name], len(words))
            if any(tuple(words[at : at + length]) in runs for at in range(len(words) - length + 1)):
                dirty.add((name, instance))
    return dirty


def write(path: Path, documents: list[str]) -> None:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table({"text": documents}), path)
        return
    lines = documents if path.suffix == ".txt" else [json.dumps({"text": text}) for text in documents]
    data = "\n".join(lines).encode()
    packers = {".gz": lambda: gzip.compress(data, 1), ".zst": lambda: pa.compress(data, "zstd", asbytes=True)}
    path.write_bytes(packers.get(path.suffix, lambda: data)())


def measure(texts: Texts, path: Path, processes: int, size: int, planted: dict[tuple[str, str], str]) -> None:
    peaks: dict[int, int] = {}

    def watch(done: int, total: int) -> None:
        if (fifth := 5 * done // total) not in peaks:  # listing processes at every block would cost more than the scan
            peaks[fifth] = max((child.memory_info().rss for child in psutil.Process().children()), default=0)

    start, used = time.perf_counter(), sum(os.times()[:4])
    overlap = find_overlap(texts, [path], processes=processes, on_progress=watch)
    seconds, used = time.perf_counter() - start, sum(os.times()[:4]) - used
    found = {(name, instance) for name, dirty in overlap.benchmarks.items() for instance in dirty.matches}
    # Another instance may be dirty too: both directions of a translation set hold the same sentences.
    true = expected(texts, {name: dirty.ngram for name, dirty in overlap.benchmarks.items()}, [*planted.values()])
    print(
        f"| {path.name} | {processes} | {size / 1e6 / seconds:.0f} | {size / 1e6 / used:.0f} "
        f"| {max(peaks.values()) / 1e6:.0f} | {len(found & set(planted))} of {len(planted)} "
        f"| {len(true - found)} | {len(found - true)} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        data = os.environ.get("EVALQ_DATA")
        sources, texts = Sources(Path(folder), Path(data) if data else None), {}
        for benchmark in GPT3:
            try:
                texts[benchmark.name] = benchmark.texts(sources, Conditions())
            except UnavailableError as error:
                print(f"{benchmark.name} is left out: {error}")
        rng = random.Random(0)
        planted = {
            (name, instance): " -- ".join(own[instance].upper().split()).replace(",", "; ")
            for name, own in texts.items()
            for instance in rng.sample(sorted(own), PLANTED)
        }
        documents = list(filler(texts, megabytes))
        for text in planted.values():
            documents[rng.randrange(len(documents))] += f" qqq {text} qqq"
        size = sum(len(document.encode()) for document in documents)
        print(f"{size / 1e6:.0f} MB of text, {sum(map(len, texts.values())):,} instances. Times include the index.\n")
        print("| file | processes | MB/s | MB per CPU second | MB a process | planted found | missed | false |")
        print("| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |")
        for name in ("one.txt", "one.jsonl", "one.jsonl.gz", "one.jsonl.zst", "one.parquet"):
            write(path := Path(folder, name), documents)
            for processes in (1, os.cpu_count() or 1) if name == "one.jsonl" else (1,):
                measure(texts, path, processes, size, planted)
            path.unlink()


if __name__ == "__main__":
    main()
