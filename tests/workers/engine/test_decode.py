"""Stops, and beam search against brute force."""

from functools import cache
from itertools import product

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models

from evalq.tasks.prompting.outputs import read_output
from evalq.tasks.requests import Generate, Generated
from evalq.workers.engine.decoding.search import Search
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.loading.load import engine_for
from evalq.workers.engine.tokenizing.rows import TokenRow
from tests.workers.engine import families, plain, wired

LETTERS = "$abc"


def _letters():
    letters = Tokenizer(models.BPE({letter: at for at, letter in enumerate(LETTERS)}, []))
    letters.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="$")


def _model():
    return families.model(vocab_size=4, pad_token_id=None, initializer_range=0.5)


@cache
def _brute_force(prompt, limit):
    model, context = _model(), [LETTERS.index(letter) for letter in prompt]
    ended = [(*tokens, 0) for length in range(limit) for tokens in product((1, 2, 3), repeat=length)]
    best = max(ended, key=lambda tokens: plain.score(model, context, tokens) / ((5 + len(tokens)) / 6) ** 0.6)
    return "".join(LETTERS[token] for token in best[:-1])


def test_a_wide_beam_finds_the_best_of_all_outputs(share):
    prompts = ["a", "b", "c", "ab", "ca", "bbc", "cab", "acb"]
    engine = engine_for(_model(), _letters(), share_prefixes=share)
    expected = [_brute_force(prompt, 4) for prompt in prompts]
    assert plain.ask(engine, [Generate((prompt,), (), 4, beams=27) for prompt in prompts]) == expected
    assert plain.ask(engine, [Generate((prompt,), (), 4) for prompt in prompts]) != expected
    assert len(set(map(len, expected))) > 1


def _characters(tokens):
    return "".join(map(chr, tokens))


def _search(steps, decode=_characters, **options):
    """Each step gives every beam's candidates as {character: log-probability}. "$" ends the text."""
    request = Generate(("",), **{"stops": (), "max_tokens": 20} | options)
    row = TokenRow(0, (0,), (), request.max_tokens, request.beams)
    search = Search(request, row, decode, Steering(frozenset([ord("$")])))
    for step in steps:
        candidates = [[(logprob, ord(character)) for character, logprob in beam.items()] for beam in step]
        if not search.advance(candidates):
            return search.output
    raise AssertionError("the search did not end")


def _greedy(text, **options):
    return _search([[{character: 0.0}] for character in text], **options)


@pytest.mark.parametrize(("longer", "winner"), [(-1.09, "a"), (-1.11, "")])
def test_the_length_penalty_is_t5s(longer, winner):
    # Two tokens may cost (7/6)^0.6 = 1.097 times as much as one. Under Hugging Face's formula it would be 1.516.
    steps = [[{"a": -0.5, "$": -1.0}], [{"$": longer + 0.5}]]
    assert _search(steps, beams=2).text == winner


def test_the_earliest_stop_ends_the_text():
    assert _greedy("ab<e>c", stops=(">", "<e>")) == Generated("ab", "<e>", finish_reason="stop")


def test_a_stop_before_any_text_counts_unless_blanks_are_skipped():
    assert _greedy(" \nab\n", stops=("\n",)) == Generated(" ", "\n", finish_reason="stop")
    assert _greedy(" \nab\n", stops=("\n",), skip_blank=True) == Generated(" \nab", "\n", finish_reason="stop")


def test_limits_end_the_text_without_a_stop():
    assert _greedy("abcdef", max_tokens=3) == Generated("abc", None, finish_reason="length")
    assert _greedy("abcdef", max_characters=3) == Generated("abcd", None, finish_reason="length")


def test_the_end_token_is_shown_only_on_request():
    assert _greedy("ab$c") == Generated("ab", None, finish_reason="eos")
    assert _greedy("ab$c", keep_special=True) == Generated("ab$", None, finish_reason="eos")


def test_stops_and_the_limit_on_characters_apply_to_the_answer_alone():
    found = _greedy("<think>a\nbcdef</think>\n\nyes\n", stops=("\n",), max_tokens=99, max_characters=3)
    assert found == Generated("yes", "\n", finish_reason="stop", thought="a\nbcdef")


@pytest.mark.parametrize(("written", "reason"), [("<think>a\nbcdef", "length"), ("<think>a\nb$", "eos")])
def test_a_thought_that_is_never_closed_is_no_answer(written, reason):
    found = _greedy(written, stops=("\n",), max_tokens=11 + (reason == "eos"))
    assert (found.text, found.unfinished_thought, found.finish_reason) == ("", True, reason)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "\n", " ", "a", "b" * 40, "END", "<"])), st.booleans())
def test_looking_at_the_last_tokens_ends_where_reading_everything_would(pieces, skip_blank):
    text, options = "".join(pieces), {"stops": ("\n", "END"), "max_tokens": 9999, "skip_blank": skip_blank}
    request = Generate(("",), **options)
    steps = (read_output(request, text[:end], None) for end in range(1, len(text) + 1))
    expected = next((step for step in steps if step.finish_reason), read_output(request, text, "eos"))
    assert _greedy(text + "$", **options) == expected


def test_a_long_output_is_not_decoded_again_at_every_step():
    decoded = []

    def counting(tokens):
        decoded.append(len(tokens))
        return _characters(tokens)

    written = "<think>" + "a line\n" * 500 + "</think>" + "long " * 700 + "\n"
    assert _greedy(written, decode=counting, stops=("\n",), max_tokens=9999).stop == "\n"
    assert sum(decoded) < 100 * len(written)


def test_a_special_token_that_is_a_stop_ends_the_text_and_others_are_dropped(share):
    engine = wired.engine("? Oslo <|pad|> . <|sep|> ▁and ▁more </s>", share_prefixes=share)
    stopped, whole = engine.answer([Generate(("?",), stops, 9) for stops in [("<|sep|>",), ("\n",)]], window=64)
    assert stopped == Generated("Oslo.", "<|sep|>", finish_reason="stop")
    assert whole == Generated("Oslo. and more", None, finish_reason="eos")


def test_the_marks_of_a_thought_may_be_special_tokens():
    engine = wired.engine("? <think> Rome \n </think> Oslo </s>")
    (found,) = engine.answer([Generate(("?",), ("\n",), 9)], window=64)
    assert (found.thought, found.text) == ("Rome", "Oslo")
