"""Decoding in blocks, its replay as a graph, and attention in one call a layer: the ways of a GPU, on a CPU."""

from dataclasses import replace
from functools import cache

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from evalq.tasks.requests import Generate, Score
from evalq.workers.engine.attention import sdpa
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.loading import choose
from evalq.workers.engine.paths import base
from evalq.workers.engine.paths.base import Budget
from evalq.workers.engine.paths.blocks import BlockCache
from evalq.workers.engine.paths.paged import Paged
from tests.workers.engine import families, plain
from tests.workers.engine.replay import Replayed

BUDGET = Budget(cached=256, step=256, logits=16, tile=32, paged=256, block=4)
SHOTS = "1 2 3 4 5 6 7 8 9 "


def _engine(family="llama", budget=BUDGET, **ways):
    engine = families.engine(family, budget=budget)
    engine.path = Paged(engine.path._model, budget, families.WINDOW, **ways)
    return engine


def _unequal(count):
    return [Generate((f"{SHOTS}{at}",), (), 20 if at % 4 == 0 else 3) for at in range(count)]


def _samples(count, limit, prompt=SHOTS):
    return [Generate((prompt,), (), limit, temperature=1.0, seed=seed, presence_penalty=0.5) for seed in range(count)]


def _steps(engine):
    """A list that collects the sequences and the blocks in use at each step from now on."""
    steps, step = [], engine.path.step

    def counted(tokens):
        logits = step(tokens)
        steps.append((len(tokens), len(engine.path.blocks.owners)))
        return logits

    engine.path.step = counted
    return steps


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text", "lfm2", "mamba"])
def test_a_sequence_that_ends_is_replaced(family):
    engine = families.engine(family, budget=replace(BUDGET, logits=4, paged=4096))
    steps, requests = _steps(engine), _unequal(10)[:1] * 4 + _unequal(10)
    requests = [replace(request, max_tokens=3 if at % 4 else 20) for at, request in enumerate(requests)]
    assert plain.ask(engine, requests) == plain.ask(families.engine(family, share_prefixes=False), requests)
    assert max(steps)[0] == 4
    assert len(steps) < 2 * 19  # four batches that each waited for their longest would take 4 * 19 steps


def test_samples_keep_their_prompt_once_and_their_limit_takes_no_memory():
    engine = families.engine(budget=BUDGET)
    steps, found = _steps(engine), plain.ask(engine, _samples(16, 6000)[:4] + _samples(16, 9)[4:])
    assert found[4:] == plain.ask(families.engine(share_prefixes=False), _samples(16, 9)[4:])
    assert steps[0] == (16, 16) and len(set(found)) > 1


@pytest.mark.parametrize(("family", "paged"), [("mistral", 96), ("lfm2", 160)])
def test_a_full_cache_makes_the_youngest_wait_and_changes_no_output(family, paged):
    engine, requests = families.engine(family, budget=replace(BUDGET, paged=paged)), _samples(8, 40)
    steps = _steps(engine)
    order, found = zip(*engine.stream(requests, window=64), strict=True)
    expected = families.engine(family, share_prefixes=False).answer(requests, window=64)
    assert list(found) == [expected[at] for at in order]
    assert max(blocks for _, blocks in steps) <= engine.path.blocks.capacity
    assert steps[0][0] > steps[36][0] > 0
    longest = [at for at, one in zip(order, found, strict=True) if one.tokens == 40]
    assert longest == sorted(longest)
    assert sum(count for count, _ in steps) < sum(one.tokens for one in found)  # no token was written twice


def test_rows_longer_than_the_cache_of_prompts_decode_together():
    engine = families.engine(budget=replace(BUDGET, cached=8))
    steps, requests = _steps(engine), [Generate((f"{at}{SHOTS}",), (), 4) for at in range(4)]
    assert plain.ask(engine, requests) == plain.ask(families.engine(share_prefixes=False), requests)
    assert steps[0][0] == 4


def test_the_blocks_serve_the_next_stream_unless_an_output_has_enlarged_them():
    engine = families.engine(budget=replace(BUDGET, paged=16))
    engine.steering, blocks = Steering(frozenset()), engine.path.blocks
    plain.ask(engine, [Generate(("She was",), (), 4)])
    assert engine.path.blocks is blocks and blocks.stores and not any(store.any() for store in blocks.stores)
    plain.ask(engine, [Generate(("She was",), (), 30)])
    assert not engine.path.blocks.stores


@given(st.lists(st.integers(0, 9) | st.lists(st.integers(0, 5), max_size=6), max_size=12))
def test_blocks_keep_each_sequences_tokens_through_forks_and_moves(actions):
    blocks, expected, fresh = BlockCache(replace(BUDGET, paged=16)), [], iter(range(1, 1000))
    for action in actions:
        if isinstance(action, int):
            expected.append([next(fresh) for _ in range(action)])
            blocks.add([action], [[torch.tensor(expected[-1]).float().view(-1, 1, 1)]])
        elif expected:
            blocks.keep(live := [at % len(expected) for at in action])
            expected = [expected[at] for at in live]
        found = [[] for _ in expected]
        for _, owner, block in sorted(zip(blocks.starts, blocks.owners, range(99), strict=False)):
            found[owner] += blocks.stores[0][block].flatten().tolist()
        assert [tokens[:length] for tokens, length in zip(found, blocks.lengths, strict=True)] == expected
        assert len(blocks.owners) == sum(-(-len(tokens) // 4) for tokens in expected)


def test_sequences_read_only_their_own_demonstrations(monkeypatch):
    engine, shapes, partial = _engine(budget=replace(BUDGET, logits=64, paged=1024)), set(), sdpa.partial
    requests = [Generate((f"{draw}{SHOTS * 2}{at}",), (), 3) for draw in range(4) for at in range(8)]
    monkeypatch.setattr(sdpa, "partial", lambda query, key, *rest: shapes.add(key.shape) or partial(query, key, *rest))
    assert plain.ask(engine, requests) == plain.ask(families.engine(share_prefixes=False), requests)
    assert max(shapes, key=lambda shape: shape[2])[::2] == (4, len(engine.tokenizer.encode(f"0{SHOTS * 2}")))


@pytest.mark.parametrize("family", ["llama", "qwen3_5_text"])
def test_a_longer_prompt_runs_in_smaller_passes(family, monkeypatch):
    monkeypatch.setattr(base, "_LONG_CONTEXT", 25)
    engine, passes = families.engine(family, budget=replace(BUDGET, step=16)), []
    engine.path._model.get_input_embeddings().register_forward_pre_hook(
        lambda _, given: passes.append(given[0].numel())
    )
    for request in (Generate(("12345" * 10,), (), 3), Score(("12345" * 10,), "6")):
        assert plain.ask(engine, [request]) == plain.close_to(plain.ask(families.engine(family), [request]))
    assert max(passes) == 8


def test_an_80_gb_card_gives_most_of_its_free_memory_to_the_cache():
    sizes = {"num_hidden_layers": 32, "num_key_value_heads": 8, "hidden_size": 4096, "vocab_size": 128256}
    config = transformers.LlamaConfig(**sizes)
    budget, free = Budget.of_gpu(config, torch.bfloat16, 64 * 10**9), 64 * 10**9
    assert 0.75 * free < (budget.paged + budget.cached) * 128 * 1024 < 0.85 * free


@pytest.mark.parametrize(
    "family", ["gpt_neox", "llama", "gemma2", "gemma3_text", "llama4_text", "qwen3_moe", "gpt_oss"]
)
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


def _on_gpu(family="llama", graphs=Replayed):
    """The ways that a GPU gets."""
    choice = choose._Choice(families.model(family), BUDGET)
    choice._check._steps = 4
    choice._packed()
    return str(choice._paged(graphs(), on_gpu=True))


def test_a_gpu_takes_every_way_that_is_right():
    assert _on_gpu() == "packed path, with fused attention, decoding in blocks as CUDA graphs"


def test_a_graph_that_replays_old_inputs_or_waits_is_not_used():
    class Stale(Replayed):
        def _capture(self, step):
            output = step()
            return lambda: output

    for options in ({"graphs": Stale}, {"family": "gpt2"}):  # GPT-2 looks for its pad token among the inputs
        assert _on_gpu(**options) == "packed path, with fused attention, decoding in blocks"
