"""Tokenizing shared text once must give the tokens of tokenizing each text whole."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalq.workers.engine.tokenizing.tokens import Tokenizer, common_length
from tests import tiny
from tests.workers.engine import families

KINDS = {"bytes": tiny.tokenizer(), "sentencepiece": families.sentencepiece()}
PIECES = ["un", "able", " the", " Paris", " ", "  ", "\n", "\n\n", "é", "12", "<|endoftext|>", "</s>", "t", "Q:"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.mark.parametrize("kind", KINDS)
@given(TEXT.filter(bool), TEXT, st.lists(TEXT, min_size=2, max_size=5))
def test_texts_with_a_long_common_start_encode_as_they_do_alone(kind, repeated, middle, endings):
    tokenizer = Tokenizer(KINDS[kind])
    for ending in endings:
        text = repeated * (900 // len(repeated)) + middle + ending
        assert tokenizer.encode(text) == tuple(KINDS[kind].encode(text, add_special_tokens=False))


def test_a_common_start_is_tokenized_once(monkeypatch):
    stock, read = families.sentencepiece(), []
    tokenizer, encode = Tokenizer(stock), stock.encode
    monkeypatch.setattr(stock, "encode", lambda text, **options: read.append(text) or encode(text, **options))
    shots = "".join(f"Q: {n}?\nA: Paris\n\n" for n in range(300))
    for n in range(20):
        tokenizer.encode(f"{shots}Q: {n}")
    assert sum(map(len, read)) < 3 * len(shots)


@pytest.mark.parametrize("kind", KINDS)
@given(TEXT, TEXT)
def test_a_pair_is_the_joined_text_with_some_context_and_some_continuation(kind, context, continuation):
    stock, continuation = KINDS[kind], continuation + "t"
    whole, length = Tokenizer(stock).pair((context,), continuation)
    joined = tuple(stock.encode(context + continuation))
    assert whole in (joined, (stock.bos_token_id, *joined))
    assert 0 < length < len(whole)


@given(st.lists(st.integers(0, 1)), st.lists(st.integers(0, 1)))
def test_common_length(first, second):
    length = common_length(first, second)
    assert first[:length] == second[:length]
    assert length == min(len(first), len(second)) or first[length] != second[length]


def test_decoding_keeps_the_space_that_sentencepiece_would_drop():
    stock = families.sentencepiece()
    assert Tokenizer(stock).decode(stock.encode("A: the")[-1:]) == " the"


def test_is_token():
    tokenizer = Tokenizer(families.sentencepiece())
    assert tokenizer.is_token("<|done|>")
    assert not tokenizer.is_token("<|endcompletion|>")
