"""Decoding in seats, its replay as a graph, and attention in one call a layer: the ways of a GPU, on a CPU."""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalq.tasks.requests import Generate, Score
from evalq.workers.engine.attention import sdpa
from evalq.workers.engine.loading import choose
from evalq.workers.engine.loading.self_check import SelfCheck
from evalq.workers.engine.paths.base import Budget
from evalq.workers.engine.paths.packed import Packed
from evalq.workers.engine.paths.seated import Seated, shared_lengths
from tests.workers.engine import families, plain
from tests.workers.engine.replay import Replayed

BUDGET = Budget(cached=256, step=256, logits=16, tile=32, seated=256)
SHOTS = "1 2 3 4 5 6 7 8 9 "


def _engine(family="llama", budget=BUDGET, **ways):
    engine = families.engine(family, budget=budget)
    engine.path = Seated(engine.path._model, budget, families.WINDOW, **ways)
    return engine


def _unequal(count):
    return [Generate((f"{SHOTS}{at}",), (), 20 if at % 4 == 0 else 3) for at in range(count)]


def test_a_seat_is_refilled_when_its_sequence_ends():
    engine, batches = families.engine(budget=Budget(256, 256, 4, 32, 256)), []
    step = engine.path.step
    engine.path.step = lambda tokens: batches.append(len(tokens)) or step(tokens)
    assert plain.ask(engine, _unequal(16)) == plain.ask(families.engine(share_prefixes=False), _unequal(16))
    assert max(batches) == 4
    assert len(batches) < 2 * 19  # four batches that each waited for their longest would take 4 * 19 steps


def test_samples_keep_their_prompt_once():
    samples = [Generate((SHOTS,), (), 20, temperature=1.0, seed=seed) for seed in range(8)]
    engine, lengths = families.engine(budget=BUDGET), set()
    engine.on_progress = lambda _: lengths.add(engine.path._seats.length)
    found = plain.ask(engine, samples)
    assert found == plain.ask(families.engine(share_prefixes=False), samples) and len(set(found)) > 1
    assert lengths == {20}


def test_one_long_prompt_does_not_lengthen_every_seat():
    prompts = [*((1,) * 20 + (at, at) for at in range(2, 22)), (2,) * 500]
    assert max(len(prompt) - shared for prompt, shared in shared_lengths(prompts, 16).items()) == 2


@pytest.mark.parametrize("family", ["gpt_neox", "llama", "gemma2", "gemma3_text", "llama4_text"])
def test_a_replayed_step_gives_the_answers_of_transformers(family):
    graphs = Replayed()
    engine, requests = _engine(family, graphs=graphs), [*_unequal(12), *plain.REQUESTS]
    expected = plain.close_to(plain.ask(families.engine(family, share_prefixes=False), requests))
    assert plain.ask(engine, requests) == expected
    assert plain.ask(engine, requests[::-1]) == expected[::-1]
    assert graphs.replays > 2 * graphs.captures > 0


@cache
def _engines():
    return _engine("mistral", fused=True, graphs=Replayed()), families.engine("mistral", share_prefixes=False)


_PROMPT = st.builds(str.__add__, st.sampled_from(["", "1 2 3", "4 5 6 7"]), st.text("12", min_size=1, max_size=6))
_REQUEST = st.builds(Generate, st.tuples(_PROMPT), st.just(("e",)), st.integers(1, 7)) | st.builds(
    Score, st.tuples(_PROMPT), _PROMPT
)


@given(st.lists(_REQUEST, max_size=8))
def test_graphs_that_earlier_requests_left_change_no_answer(requests):
    replaying, padded = _engines()
    assert plain.ask(replaying, requests) == plain.close_to(plain.ask(padded, requests))


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss", "llama4_text"])
def test_fused_attention_is_one_call_a_layer_and_one_for_the_last_tile(family, monkeypatch):
    engine, requests, calls = _engine(family, Budget(1024, 1024, 256, 256), fused=True), plain.REQUESTS[:7], []
    whole = sdpa.whole
    monkeypatch.setattr(sdpa, "whole", lambda query, *rest: calls.append(len(query)) or whole(query, *rest))
    assert plain.ask(engine, requests) == plain.close_to(plain.ask(families.engine(family), requests))
    assert calls[0] > 4 and calls[1:4] == [1, calls[0], 1]


def _on_gpu(monkeypatch, seconds, family="llama", graphs=Replayed):
    """The choice that a GPU gets, where each path takes `seconds(path)`."""
    monkeypatch.setattr(SelfCheck, "seconds", lambda self, path, *_, **__: seconds(path))
    choice = choose._Choice(families.model(family), BUDGET)
    choice._check._steps = 4
    return choice._on_gpu(choice._packed(), graphs())


def _ways(path):
    return path._fused, isinstance(path, Seated), bool(getattr(path, "_graphs", None))


@pytest.mark.parametrize("decoding", [False, True])
def test_a_trial_runs_within_a_short_context(decoding):
    path = _engine("gpt2", fused=True).path
    SelfCheck(families.model("gpt2")).seconds(
        path, Budget(1024, 1024, 64, 64, 1024), families.WINDOW, decoding=decoding
    )
    assert path.computed == pytest.approx(3 * (32 + 32 * (4 + 16 if decoding else 16)), abs=12)


def test_a_gpu_keeps_only_the_ways_that_are_quicker(monkeypatch):
    assert _ways(_on_gpu(monkeypatch, lambda path: 9 - sum(_ways(path)))) == (True, True, True)
    assert type(slower := _on_gpu(monkeypatch, lambda path: 9 + sum(_ways(path)))) is Packed and not slower._fused


def test_a_graph_that_replays_old_inputs_or_waits_is_not_used(monkeypatch):
    class Stale(Replayed):
        def _capture(self, step):
            output = step()
            return lambda: output

    for options in ({"graphs": Stale}, {"family": "gpt2"}):  # GPT-2 looks for its pad token among the inputs
        assert _ways(_on_gpu(monkeypatch, lambda path: 9 - sum(_ways(path)), **options)) == (True, True, False)
