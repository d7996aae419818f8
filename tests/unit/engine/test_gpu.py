"""The engine on CUDA. Needs only torch, transformers and pytest; see docs/speed.md for the command."""

import warnings

import pytest
import torch

from evalq.tasks.requests import Generate, Score, ScoreText
from evalq.workers.engine.load import engine_for
from evalq.workers.engine.path import Budget
from tests import tiny
from tests.unit.engine import families, plain

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

MIB = 1 << 20


def _llama(dtype=torch.bfloat16):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8, "head_dim": 64}
    model = families.model(**sizes, max_position_embeddings=32768, initializer_range=0.03)
    return model.to("cuda", dtype)


def _questions(count):
    return [Score((f"{n} " * 20 + "?",), " yes or no") for n in range(count)]


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "mistral", "gemma2", "gemma3_text"])
def test_float32_is_right_on_both_paths(family):
    reference = families.model(family).cuda()
    reference.set_attn_implementation("eager")
    for share, name in ((True, "packed"), (False, "padded")):
        engine = engine_for(families.model(family).cuda(), tiny.tokenizer(), share_prefixes=share)
        assert engine.path.name == name
        assert plain.ask(engine) == plain.answers(reference, tiny.tokenizer())


def test_bfloat16_shares_prefixes_and_stays_close_to_float32():
    engine, exact, requests = engine_for(_llama(), tiny.tokenizer()), _llama(torch.float32), plain.REQUESTS[:7]
    assert engine.path.name == "packed"
    expected = [plain.answer(exact, tiny.tokenizer(), request) for request in requests]
    assert plain.ask(engine, requests) == pytest.approx(expected, rel=0.02)


def test_attention_is_fused():
    engine = engine_for(_llama(), tiny.tokenizer())
    with warnings.catch_warnings(action="ignore"), torch.profiler.profile() as profile:
        engine.answer([*_questions(64), Generate(("She was",), (), 4)], window=512)
    names = {event.key for event in profile.key_averages()}
    assert "aten::_scaled_dot_product_efficient_attention" in names
    assert "aten::_scaled_dot_product_attention_math" not in names


def test_memory_does_not_grow_with_the_square_of_a_long_row():
    engine = engine_for(_llama(), tiny.tokenizer(), budget=Budget(cached=32768, step=1024, logits=1024, tile=512))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    engine.answer([ScoreText(" 1" * 16000)], window=32768)
    assert torch.cuda.max_memory_allocated() - before < 1024 * MIB  # one dense mask would take 1,953


def test_the_host_waits_for_each_pass_and_not_for_each_row():
    engine = engine_for(_llama(), tiny.tokenizer(), budget=Budget(cached=32768, step=16384, logits=2048, tile=1024))

    def waits(requests):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            engine.answer(requests, window=512)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    with warnings.catch_warnings(record=True, action="always") as caught:
        waits(_questions(128))
    assert 0 < sum("synchronizing" in str(warning.message) for warning in caught) < 32


def test_the_engine_recovers_when_memory_really_runs_out():
    requests, model = _questions(400), _llama(torch.float32)
    engine = engine_for(model, tiny.tokenizer(), budget=Budget(cached=32768, step=16384, logits=2048, tile=1024))
    expected, before = plain.ask(engine, requests), engine.budget
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 64 * MIB) / total)
    try:
        assert plain.ask(engine, requests) == plain.close_to(expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine.budget.step < before.step
