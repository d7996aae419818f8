import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalq.tasks.contamination.index import write_index
from evalq.tasks.contamination.scanner import scan
from evalq.tasks.data.corpus import Block, overlapping


def dirty(texts, block):
    with tempfile.TemporaryDirectory() as folder:
        ngram = write_index({"one": dict(enumerate(texts))}, Path(folder))["one"]
        return ngram, scan(Path(folder), 0, block)[0]


def text_block(text):
    return Block("text", text.encode())


def sentences(most):
    words = st.lists(st.sampled_from(["a ", "A, ", "ß-", "SS\n", "“a” "]), max_size=most)
    return words.map("".join)


@given(st.lists(sentences(16), max_size=30), sentences(200))
def test_the_index_finds_what_a_plain_search_finds(texts, corpus):
    ngram, found = dirty(texts, text_block(corpus))
    spaced, expected = f" {' '.join(re.findall('[a-z]+', corpus.casefold()))} ", set()
    for owner, text in enumerate(texts):
        words = re.findall("[a-z]+", text.casefold())
        length = min(ngram, len(words))
        if words and any(f" {' '.join(words[at : at + length])} " in spaced for at in range(len(words) - length + 1)):
            expected.add(owner)
    assert set(found) == expected


@pytest.mark.parametrize(("sizes", "ngram"), [([3] * 9, 8), ([50] * 9, 13), ([2] * 4 + [10] * 3 + [40] * 93, 10)])
def test_n_is_the_fifth_percentile_within_8_and_13(sizes, ngram):
    assert dirty(["word " * size for size in sizes], text_block(""))[0] == ngram


def test_a_match_is_of_whole_words_within_one_document():
    texts = ["red fox runs", "big dog", "old hen"]
    lines = b'{"text": "a red fox"}\n{"text": "runs to a big dogs"}\n{"a": ["The OLD"], "b": "hen!"}\n{"text": "next"}'
    assert dirty(texts, Block("json", lines, 0))[1] == {2: "The OLD hen!"}


def test_equal_hashes_are_not_enough():
    """Thue-Morse words of this length collide under any polynomial hash modulo 2 ** 64."""
    word = "".join("ab"[at.bit_count() % 2] for at in range(2048))
    assert list(dirty([word, word.translate({97: 98, 98: 97})], text_block(word))[1]) == [0]


@given(st.integers(1, 30_000))
def test_every_run_of_words_is_whole_in_some_piece(size):
    words = [f"w{at}x" for at in range(8000)]
    text = " ".join(words)
    pieces = [
        piece.split() for piece in overlapping((text[at : at + size] for at in range(0, len(text), size)), (" ", "\n"))
    ]
    runs = {(piece[at], piece[at + 12]) for piece in pieces for at in range(len(piece) - 12)}
    assert runs == set(zip(words, words[12:], strict=False))
