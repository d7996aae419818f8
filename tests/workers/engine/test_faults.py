"""Faults that other evaluation tools have shipped. Each is kept out of both paths."""

import math
import random

import pytest
import torch

from evalq.errors import DivergedError
from evalq.tasks.requests import Generate, Score, ScoreText
from evalq.workers.engine.loading.load import engine_for
from evalq.workers.engine.paths.base import Budget
from tests import tiny
from tests.workers.engine import families, plain

BOS = 2


def _inputs(model):
    """A list that collects every batch of tokens that the model reads from now on."""
    seen = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].tolist()))
    return seen


def test_a_prompt_gets_exactly_one_start_token(share):
    model = families.model()
    engine = engine_for(model, families.sentencepiece(), share_prefixes=share)
    seen = _inputs(model)
    for prompt in ("She was", "<s> She was"):
        engine.answer([Score((prompt,), " unable")], window=32)
    assert seen[0] == seen[1]
    assert seen[0][0][0] == BOS and seen[0][0].count(BOS) == 1


def test_each_of_three_windows_starts_with_the_start_token_and_each_token_is_scored_once(share):
    tokenizer, model, text = families.sentencepiece(), families.model(), "1 2 3 4 5 6 7 8 9 0"
    tokens = tokenizer.encode(text)[1:]
    assert len(tokens) == 20
    windows = [([BOS], tokens[:8]), ([BOS, tokens[7]], tokens[8:15]), ([BOS, tokens[14]], tokens[15:])]
    (found,) = families.engine(tokenizer=tokenizer, share_prefixes=share).answer([ScoreText(text)], window=8)
    assert found.tokens == 20
    assert found.logprob == pytest.approx(sum(plain.score(model, *window) for window in windows), abs=1e-3)


def test_the_passages_of_a_stream_add_up_to_the_whole(share):
    passages = ("She was unable to find it.\n", "The city is Oslo.\n", "The temp is 3.5.\n")
    requests = [ScoreText(passage, passages[:at]) for at, passage in enumerate(passages)]
    *parts, whole = plain.ask(families.engine(share_prefixes=share), [*requests, ScoreText("".join(passages))], 7)
    assert sum(parts) == pytest.approx(whole, abs=1e-3)


def test_a_token_that_spans_the_join_is_scored(share):
    context, (unable,) = tiny.tokenizer().encode("She was"), tiny.tokenizer().encode(" unable")
    (found,) = families.engine(share_prefixes=share).answer([Score(("She was un",), "able")], window=32)
    assert found.tokens == 1
    assert found.logprob == pytest.approx(plain.score(families.model(), context, [unable]), abs=1e-3)


def test_sentencepiece_continuations_are_the_tokens_of_the_joined_text(share):
    tokenizer = families.sentencepiece()
    engine = families.engine(tokenizer=tokenizer, share_prefixes=share)
    assert plain.ask(engine) == plain.answers(families.model(), tokenizer)
    moved, kept = engine.answer([Score(("A: ",), "Paris"), Score(("A:",), " Paris")], window=32)
    assert moved == kept
    assert kept.tokens == len(tokenizer.encode("A: Paris")) - len(tokenizer.encode("A:"))


def test_answers_are_the_same_alone_batched_and_in_another_order(share):
    engine = families.engine(share_prefixes=share)
    alone = {request: plain.ask(engine, [request])[0] for request in plain.REQUESTS}
    for requests in (plain.REQUESTS, random.Random(0).sample(plain.REQUESTS * 2, 2 * len(alone))):
        assert plain.ask(engine, requests) == plain.close_to([alone[request] for request in requests])


def test_a_bfloat16_model_is_summed_in_float32(share):
    model = families.model().to(torch.bfloat16)
    torch.nn.init.zeros_(model.lm_head.weight)  # every token then has one known probability
    engine = engine_for(model, tiny.tokenizer(), share_prefixes=share)
    (found,) = engine.answer([ScoreText("1 2 3 " * 40)], window=64)
    assert found.logprob == pytest.approx(-found.tokens * math.log(400), rel=1e-6)


def test_a_bfloat16_model_shares_prefixes():
    engine = engine_for(families.model().to(torch.bfloat16), tiny.tokenizer())
    exact = [plain.answer(families.model(), tiny.tokenizer(), request) for request in plain.REQUESTS[:7]]
    assert engine.path.name == "packed"
    assert plain.ask(engine, plain.REQUESTS[:7]) == pytest.approx(exact, rel=0.03)


def test_padding_counts_in_no_length(share):
    options = [" yes", " no", " unable to find the kettle in the house"]
    found = families.engine(share_prefixes=share).answer([Score(("She was",), one) for one in options], window=64)
    assert [one.tokens for one in found] == [len(tiny.tokenizer().encode(option)) for option in options]


@pytest.mark.parametrize("keep_start", [True, False])
def test_a_long_prompt_is_cut_recorded_and_never_scored_as_answer(share, keep_start):
    tokenizer, prompt = families.sentencepiece(), "1 2 3 4 5 6 7 8 9 A:"
    *context, the = tokenizer.encode(prompt + " the")
    kept = [BOS, *context[-7:]] if keep_start else context[-8:]
    requests = [Score((prompt,), " the"), Score(("A:",), " the"), Generate((prompt,), (), 2)]
    engine = families.engine(tokenizer=tokenizer, share_prefixes=share)
    found = engine.answer(requests, window=8, keep_start=keep_start)
    assert [one.truncated for one in found] == [True, False, True]
    assert found[0].tokens == 1
    assert found[0].logprob == pytest.approx(plain.score(families.model(), kept, [the]), abs=1e-3)


def test_an_answer_longer_than_the_window_is_scored_whole(share):
    (found,) = families.engine(share_prefixes=share).answer([Score(("A:",), " 1" * 20)], window=8)
    assert (found.tokens, found.truncated) == (40, True)


def test_a_prompt_survives_an_output_limit_as_large_as_the_window(share):
    (found,) = families.engine("gpt2", share_prefixes=share).answer([Generate(("She was",), (), 64, 64)], window=64)
    room = 64 - len(tiny.tokenizer().encode("She was"))
    assert not found.truncated
    assert found.text == plain.answer(families.model("gpt2"), tiny.tokenizer(), Generate(("She was",), (), room))


def test_a_prompt_that_fills_the_window_still_gets_an_output(share):
    request = Generate((" 1" * 4,), (), 5, reserve=0)
    expected = plain.answer(families.model(), tiny.tokenizer(), Generate(request.context, (), 1))
    assert plain.ask(families.engine(share_prefixes=share), [request], window=8) == [expected]


def test_the_others_go_on_when_one_row_stops(share):
    model, free = families.model(), [Generate((text,), (), 8) for text in ("She was", "The city is", "Q:")]
    texts = [plain.answer(model, tiny.tokenizer(), request) for request in free]
    requests = [free[0], Generate(free[1].context, (texts[1][0],), 8), free[2]]
    found = families.engine(share_prefixes=share).answer(requests, window=64)
    assert [(one.text, one.stop) for one in found] == [(texts[0], None), ("", texts[1][0]), (texts[2], None)]


def test_greedy_is_greedy_whatever_the_generation_config_says(share):
    model = families.model()
    model.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=9.0, num_beams=3)
    engine = engine_for(model, tiny.tokenizer(), share_prefixes=share)
    assert plain.ask(engine) == plain.answers(families.model(), tiny.tokenizer())


def test_memory_follows_the_budget_and_the_scored_positions(share):
    model = families.model(vocab_size=150_000, max_position_embeddings=512, hidden_size=8, tie_word_embeddings=True)
    budget = Budget(cached=512, step=128, logits=8, tile=32)
    engine = engine_for(model, tiny.tokenizer(), share_prefixes=share, budget=budget)
    seen, logits = _inputs(model), []
    model.lm_head.register_forward_hook(lambda _, inputs, output: logits.append(output.numel() // 150_000))
    engine.answer([Score((" 1" * 200,), " Paris"), *(Score((f"{n}",), " Paris") for n in range(40))], window=512)
    assert max(logits) <= 8 and sum(logits) == 41
    assert all(len(batch) * len(batch[0]) <= 128 or (not share and len(batch) == 1) for batch in seen)
    assert engine.path.computed < 1.1 * engine.asked


@pytest.mark.parametrize("request_", [Score(("A:",), " B"), Generate(("A:",), (), 3), Generate(("A:",), (), 3, 1, 4)])
def test_a_diverged_checkpoint_has_no_score(share, request_):
    model = families.model()
    torch.nn.init.constant_(model.model.layers[0].mlp.up_proj.weight, math.nan)
    with pytest.raises(DivergedError, match="NaN"):
        engine_for(model, tiny.tokenizer(), share_prefixes=share).answer([request_], window=32)


def test_a_huge_prompt_is_tokenized_only_as_far_as_the_context_reaches(monkeypatch):
    text = "".join(f"{n} " for n in range(60_000))
    engine, read = families.engine(), []
    expected = plain.ask(engine, [Score((text[-500:],), " 7"), Generate((text[-500:],), (), 3)])
    whole = engine.tokenizer._whole
    monkeypatch.setattr(engine.tokenizer, "_whole", lambda text: read.append(len(text)) or whole(text))
    requests = [Score((text,), " 7"), Generate(("She was", text), (), 3)]
    assert plain.ask(engine, requests) == plain.close_to(expected)
    assert engine.count((text,)) > families.WINDOW and max(read) < len(text) / 4
    assert all(row.truncated for row in engine.rows(requests, families.WINDOW, True))
    assert len(tiny.tokenizer().encode(text[-500:])) > families.WINDOW


@pytest.mark.parametrize("length", [3, 8, 9, 16, 21])
def test_a_full_last_window_is_lm_evals_rolling_one(length):
    tokens, model = tiny.tokenizer().encode(text := ("1234567" * 3)[:length]), families.model()
    stream, ends = [0, *tokens], [*range(8, length, 8), length]
    spans = [(max(0, end - 8), done + 1, end + 1) for done, end in zip([0, *ends], ends, strict=False)]
    expected = sum(plain.score(model, stream[start:first], stream[first:end]) for start, first, end in spans)
    (found,) = families.engine().answer([ScoreText(text, full_last_window=True)], window=8, keep_start=False)
    assert (found.tokens, found.logprob) == (length, pytest.approx(expected, abs=1e-3))


@pytest.mark.parametrize(
    ("family", "steering"),
    [
        ("m2m_100", lambda free: {"forced_bos_token_id": 77}),
        ("m2m_100", lambda free: {"decoder_start_token_id": 77}),
        ("m2m_100", lambda free: {"bad_words_ids": [[free[0]]]}),
        ("llama", lambda free: {"suppress_tokens": [free[2]]}),
        ("llama", lambda free: {"begin_suppress_tokens": [free[0], free[2]]}),
    ],
)
def test_a_token_that_steers_decoding_gives_what_generate_writes(family, steering):
    model, tokenizer = (
        families.model(family, vocab_size=len(tiny.tokenizer()), tie_word_embeddings=False),
        tiny.tokenizer(),
    )

    def generated():
        forced = model.generation_config.forced_bos_token_id is not None
        inputs = tokenizer("She was", return_tensors="pt")
        return model.generate(**inputs, max_new_tokens=6 + forced, do_sample=False)[0, -6:].tolist()

    free = generated()
    model.generation_config.update(**steering(free))
    expected = generated()
    assert expected != free
    assert plain.ask(engine_for(model, tokenizer), [Generate(("She was",), (), 6)]) == [tokenizer.decode(expected)]


def test_a_reference_is_scored_after_the_forced_language_token():
    model, tokenizer = families.model("m2m_100"), tiny.tokenizer()
    model.generation_config.forced_bos_token_id = 77
    expected = plain.score(model, [0, 77], tokenizer.encode(" Paris"), tokenizer.encode("A:"))
    assert plain.ask(engine_for(model, tokenizer), [Score(("A:",), " Paris")]) == plain.close_to([expected])
