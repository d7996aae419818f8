"""The engine on CUDA, loaded from saved folders as a worker loads it. `make gpu-check` runs these.

They need only torch, transformers and pytest. With GPU_CHECK_DEVICE=cpu, those that can run on a CPU do.
"""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from evalq.tasks.requests import Generate, Score, ScoreText
from evalq.workers.engine.paths.base import Budget
from evalq.workers.engine.paths.graphs import Graphs
from evalq.workers.engine.paths.paged import Paged
from tests import tiny
from tests.workers.engine import families, plain, recent

DEVICE = os.environ.get("GPU_CHECK_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a CUDA GPU")
cuda_only = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")

MIB = 1 << 20
LARGE = Budget(cached=32768, step=16384, logits=2048, tile=1024, paged=32768)
SMALL = Budget(cached=512, step=256, logits=16, tile=32, paged=256, block=4)
UNEQUAL = [*(Generate((f"1 2 3 4 5 6 7 8 9 {at}",), (), 3 if at % 4 else 20) for at in range(16)), *plain.REQUESTS]


@pytest.fixture(autouse=True)
def one_gpu(monkeypatch, request):
    if "two_gpus" not in request.node.name:
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def _llama():
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8, "head_dim": 64}
    return families.model(**sizes, max_position_embeddings=32768, initializer_range=0.03)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return families.saved(tmp_path_factory.mktemp("llama"), _llama())


def _engine(folder, dtype="bfloat16", budget=None, **options):
    engine = families.loaded(folder, dtype, DEVICE, **options)
    engine.budget = budget or engine.budget
    return engine


def _questions(count):
    return [Score((f"{n} " * 20 + "?",), " yes or no") for n in range(count)]


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "mistral", "gemma2", "gemma3_text", "mixtral"])
def test_float32_is_right_on_both_paths(tmp_path, family):
    reference = families.model(family)
    folder = families.saved(tmp_path, reference)
    reference.set_attn_implementation("eager")
    expected = plain.answers(reference, tiny.tokenizer())
    for share, name in ((True, "packed"), (False, "padded")):
        engine = _engine(folder, "float32", share_prefixes=share)
        assert engine.path.name == name
        assert plain.ask(engine) == expected


@pytest.mark.parametrize("family", ["qwen3_5_text", "lfm2", "mamba"])
def test_a_hybrid_model_branches(tmp_path, family):
    requests = [Score((f"She was unable to find {n}",), " yes") for n in range(8)]
    requests += [Generate((f"She was unable to find {n * 7}",), (), 6) for n in range(8)]
    engine = _engine(families.saved(tmp_path, families.model(family)), "float32", SMALL)
    assert str(engine.path) == "branched path, decoding in blocks"
    assert plain.ask(engine, requests) == plain.answers(families.model(family), tiny.tokenizer(), requests)
    assert engine.path.computed < engine.asked


@pytest.mark.parametrize("family", ["llama", "gemma2", "gemma3_text", "gpt_oss", "llama4_text"])
def test_fused_attention_and_blocks_are_right_even_where_they_are_not_chosen(tmp_path, family):
    engine = _engine(families.saved(tmp_path, families.model(family)), "float32", SMALL)
    expected = plain.close_to(plain.ask(families.engine(family, share_prefixes=False), UNEQUAL))
    engine.path = Paged(engine.path._model, SMALL, families.WINDOW, fused=True)
    assert plain.ask(engine, UNEQUAL) == expected


@cuda_only
@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
def test_cuda_graphs_are_captured_and_right(tmp_path, family):
    engine = _engine(families.saved(tmp_path, families.model(family)), "float32", SMALL)
    expected = plain.close_to(plain.ask(families.engine(family, share_prefixes=False), UNEQUAL))
    graphs = Graphs(torch.device("cuda"))
    engine.path = Paged(engine.path._model, SMALL, families.WINDOW, graphs=graphs)
    assert plain.ask(engine, UNEQUAL) == expected
    assert plain.ask(engine, UNEQUAL[::-1]) == expected[::-1]
    assert graphs._captured


@cuda_only
def test_a_dense_model_in_bfloat16_decodes_as_graphs(llama):
    assert str(_engine(llama).path).endswith("as CUDA graphs")


@pytest.mark.skipif(
    DEVICE != "cuda" or not torch.cuda.is_available() or torch.cuda.get_device_capability() < (9, 0),
    reason="needs a Hopper GPU or a later one",
)
def test_a_mixture_of_experts_in_bfloat16_decodes_as_graphs(tmp_path):
    folder = families.saved(tmp_path, families.model("qwen3_moe", hidden_size=128, moe_intermediate_size=64))
    assert str(_engine(folder).path).endswith("as CUDA graphs")


@pytest.mark.parametrize("family", ["llama", "gpt_oss", "qwen3_5_text"])
def test_outputs_survive_preemption(tmp_path, family):
    options = {"temperature": 1.0, "top_k": 20, "presence_penalty": 0.5}
    samples = [Generate(("1 2 3 4 5",), (), 40, seed=seed, **options) for seed in range(8)]
    engine = _engine(families.saved(tmp_path, families.model(family)), "float32", replace(SMALL, paged=128))
    assert plain.ask(engine, samples) == plain.ask(families.engine(family, share_prefixes=False), samples)


def test_two_threads_stream_together(tmp_path):
    engine = _engine(families.saved(tmp_path, families.model()), "float32", SMALL)
    expected = plain.close_to(plain.ask(families.engine(), UNEQUAL))
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: plain.ask(engine, UNEQUAL), range(4))) == [expected] * 4


def test_two_loads_give_the_same_bits_in_bfloat16(llama):
    def answers():
        return plain.ask(_engine(llama, budget=LARGE), UNEQUAL)

    assert answers() == answers()


@pytest.mark.parametrize("name", recent.CONFIGS)
def test_a_recent_checkpoint_is_right_in_float32_and_close_in_bfloat16(tmp_path, name):
    model, requests = recent.model(name), plain.REQUESTS[:7]
    folder = families.saved(tmp_path, model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)  # for some configs it splits digits its own way
    expected = [plain.answer(model, tokenizer, request) for request in requests]
    for dtype, tolerance in (("float32", 1e-3), ("bfloat16", 0.1)):
        engine = _engine(folder, dtype)
        assert engine.path.name == ("branched" if name in recent.BRANCHED else "packed")
        assert plain.ask(engine, requests) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("method", recent.QUANTIZED)
def test_fp8_and_mxfp4_need_no_kernel(tmp_path, method):
    pytest.importorskip("accelerate")
    name, quantize = recent.QUANTIZED[method]
    quantized, floats = (families.saved(tmp_path / folder, recent.model(name)) for folder in ("quantized", "floats"))
    recent.rewrite(floats, quantize(quantized))
    assert plain.ask(_engine(quantized)) == plain.close_to(plain.ask(_engine(floats)))


def test_a_new_process_needs_neither_the_network_nor_a_compiler(llama, tmp_path):
    code = (
        "import sys; from evalq.workers.engine.loading.load import load; from evalq.tasks.requests import Generate\n"
        f"engine = load(sys.argv[1], sys.argv[1], dtype='bfloat16', device='{DEVICE}')\n"
        "engine.answer([Generate(('She was',), (), 4)], window=64); print(engine.path.name)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("USE_HUB", "TORCH_DIS"))}
    environment |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "TRITON_CACHE_DIR": str(tmp_path), "CC": "false"}
    root = Path(__file__).parents[3]
    done = subprocess.run(
        [sys.executable, "-c", code, llama], env=environment, cwd=root, capture_output=True, text=True
    )
    assert done.stdout.split()[-1:] == ["packed"], done.stderr


def test_bfloat16_shares_prefixes_and_stays_close_to_float32(llama):
    engine, exact, requests = _engine(llama), _llama(), plain.REQUESTS[:7]
    assert engine.path.name == "packed"
    expected = [plain.answer(exact, tiny.tokenizer(), request) for request in requests]
    assert plain.ask(engine, requests) == pytest.approx(expected, rel=0.02)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_model_on_two_gpus_shares_prefixes(llama):
    pytest.importorskip("accelerate")
    engine = _engine(llama, "float32")
    assert sum(torch.cuda.memory_allocated(at) > MIB for at in range(torch.cuda.device_count())) > 1
    assert engine.path.name == "packed"
    assert plain.ask(engine) == plain.answers(_llama(), tiny.tokenizer())


@cuda_only
def test_attention_is_fused(llama):
    engine = _engine(llama)
    with warnings.catch_warnings(action="ignore"), torch.profiler.profile() as profile:
        engine.answer([*_questions(64), Generate(("She was",), (), 4)], window=512)
    names = {event.key for event in profile.key_averages()}
    assert "aten::_scaled_dot_product_efficient_attention" in names
    assert "aten::_scaled_dot_product_attention_math" not in names


@cuda_only
def test_memory_does_not_grow_with_the_square_of_a_long_row(llama):
    engine = _engine(llama, budget=Budget(cached=32768, step=1024, logits=1024, tile=512))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    engine.answer([ScoreText(" 1" * 16000)], window=32768)
    assert torch.cuda.max_memory_allocated() - before < 1024 * MIB  # one dense mask would take 1,953


@cuda_only
def test_a_prompt_of_128k_tokens_takes_little_more_than_its_keys(tmp_path):
    model = families.model(hidden_size=256, head_dim=64, max_position_embeddings=1 << 18, initializer_range=0.03)
    engine = _engine(families.saved(tmp_path, model), budget=replace(LARGE, step=8192, block=128))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    (found,) = engine.answer([Generate(("1" * (1 << 17),), (), 4)], window=1 << 18)
    assert not found.truncated
    assert torch.cuda.max_memory_allocated() - before < 2048 * MIB  # the masks of a whole pass would take 4,096


@cuda_only
def test_the_host_waits_for_each_pass_and_not_for_each_row(llama):
    engine = _engine(llama, budget=LARGE)

    def waits(requests):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            engine.answer(requests, window=512)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    with warnings.catch_warnings(record=True, action="always") as caught:
        waits(_questions(128))
    assert 0 < sum("synchronizing" in str(warning.message) for warning in caught) < 32


@cuda_only
def test_the_engine_recovers_when_memory_really_runs_out(llama):
    requests, engine = _questions(400), _engine(llama, "float32", LARGE)
    expected, before = plain.ask(engine, requests), torch.cuda.memory_stats()["num_ooms"]
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 64 * MIB) / total)
    try:
        assert plain.ask(engine, requests) == plain.close_to(expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > before


def test_a_sample_is_the_same_as_on_the_cpu(tmp_path):
    folder = families.saved(tmp_path, families.model())
    samples = [Generate(("She was",), (), 8, temperature=0.8, top_p=0.9, seed=seed) for seed in range(8)]
    found = plain.ask(_engine(folder, "float32"), samples)
    assert found == plain.ask(families.engine(), samples) and len(set(found)) > 1
