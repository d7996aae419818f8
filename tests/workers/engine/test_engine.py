"""Sharing, progress, and recovery from running out of memory."""

import subprocess
import sys
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evalq.errors import DivergedError, ModelError
from evalq.tasks.requests import Generate, Score, ScoreText
from evalq.workers.engine.loading.load import engine_for
from evalq.workers.engine.paths.base import Budget
from tests import tiny
from tests.workers.engine import families, plain


def test_shared_demonstrations_are_computed_once():
    shots = "".join(f"Q: {n}?\nA: {n + 1}\n\n" for n in range(32))
    requests = [Generate((f"{shots}Q: {n}?\nA:",), ("\n",), 4) for n in range(100, 132)]
    packed, padded = (engine_for(tiny.model(), tiny.tokenizer(), share_prefixes=share) for share in (True, False))
    assert plain.ask(packed, requests) == plain.ask(padded, requests)
    assert packed.asked == sum(len(tiny.tokenizer().encode(request.context[0])) for request in requests)
    assert packed.path.computed < packed.asked / 10


@cache
def _engines(family):
    return families.engine(family), families.engine(family, share_prefixes=False)


_TEXT = st.text("12", min_size=1, max_size=12)
_REQUEST = st.one_of(
    st.builds(Score, st.tuples(_TEXT), _TEXT),
    st.builds(ScoreText, _TEXT),
    st.builds(Generate, st.tuples(_TEXT), st.just(("e",)), st.integers(1, 5), beams=st.sampled_from([1, 2])),
)
_BUDGET = st.builds(
    Budget,
    st.integers(1, 80),
    st.integers(2, 30),
    st.integers(1, 12),
    st.integers(1, 9),
    st.integers(0, 200),
    st.integers(1, 9),
)


@pytest.mark.parametrize("family", ["gemma2", "lfm2"])
@given(st.lists(_REQUEST, max_size=8), _BUDGET, st.sampled_from([9, 64]))
def test_no_budget_changes_an_answer(family, requests, budget, window):
    packed, padded = _engines(family)
    packed.budget = budget
    assert plain.ask(packed, requests, window) == plain.close_to(plain.ask(padded, requests, window))


def test_greedy_and_predicted_tell_the_models_own_choice(share):
    engine, context = families.engine(share_prefixes=share), tiny.tokenizer().encode("She was")
    target = tiny.tokenizer().encode(" unable to")
    choices = plain.logprobs(families.model(), context + target[:-1])[-2:].argmax(-1).tolist()
    (found,) = engine.answer([Score(("She was",), " unable to")], window=32)
    assert (found.greedy, found.last_greedy, found.predicted) == (False, False, tiny.tokenizer().decode(choices[:1]))
    assert choices[0] != target[0]  # so its second choice follows a token that it would not have written

    model = families.model()
    model.lm_head = torch.nn.Linear(32, 400)
    model.lm_head.bias.data[target[-1]] = 100.0
    requests = [Score(("She was",), " unable to"), Score(("She was",), " to to")]
    found = engine_for(model, tiny.tokenizer(), share_prefixes=share).answer(requests, window=32)
    assert [(one.greedy, one.last_greedy) for one in found] == [(False, True), (True, True)]


def test_a_sign_of_life_follows_every_forward_pass(share):
    model, events = families.model(), []
    engine = engine_for(model, tiny.tokenizer(), share_prefixes=share, budget=Budget(64, 16, 4, 8))
    model.register_forward_hook(lambda *_: events.append("pass"))
    engine.on_progress = lambda _: events.append("alive")
    plain.ask(engine)
    assert events and events == ["pass", "alive"] * (len(events) // 2)


def _failing(share, fails):
    """An engine whose model runs out of memory half-way through a pass, whenever `fails(tokens)`."""

    def hook(_, inputs):
        if fails(inputs[0].shape[:2].numel()):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    model = families.model()
    engine = engine_for(model, tiny.tokenizer(), share_prefixes=share)
    model.model.layers[1].register_forward_pre_hook(hook)
    return engine


def test_running_out_of_memory_halves_the_budget_for_that_call_alone(share):
    passes, room = [], 60
    engine = _failing(share, lambda tokens: passes.append(tokens) or tokens > room)
    assert plain.ask(engine) == plain.answers(families.model(), tiny.tokenizer())
    first, room = passes[0], 10**6
    assert first > 60
    passes.clear()
    plain.ask(engine)
    assert passes[0] == first


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_the_padded_path_reads_no_more_prompts_at_once_than_a_pass_allows(family):
    model, passes = families.model(family), []
    engine = engine_for(model, tiny.tokenizer(), share_prefixes=False, budget=Budget(65536, 64, 64, 64))
    reader = model.get_encoder() if family == "t5" else model
    reader.register_forward_pre_hook(lambda _, __, given: passes.append(given["input_ids"].numel()), with_kwargs=True)
    plain.ask(engine, [Generate((f"{n} " * 9,), (), 2) for n in range(10, 30)])
    assert 32 < max(passes) <= 64


def test_a_model_that_is_spread_over_devices_shares_prefixes():
    """accelerate moves each tensor that a model is given to the first device, and the head lies on the last."""
    from accelerate.utils import send_to_device

    def check(_, __, given):
        kept = send_to_device(given.get("logits_to_keep"), "meta")
        assert not (isinstance(kept, torch.Tensor) and kept.is_meta)

    model = families.model()
    model.register_forward_pre_hook(check, with_kwargs=True)
    assert engine_for(model, tiny.tokenizer()).path.name == "packed"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_float32_is_advised_only_to_a_diverged_model_that_is_not_in_it(dtype):
    model = families.model().to(dtype)
    torch.nn.init.constant_(model.lm_head.weight, torch.nan)
    with pytest.raises(DivergedError) as caught:
        plain.ask(engine_for(model, tiny.tokenizer()))
    assert ("float32" in str(caught.value)) == (dtype != torch.float32)


def test_running_out_of_memory_while_decoding_loses_no_answer(share):
    passes = iter(range(1000))
    engine = _failing(share, lambda _: next(passes) == 4)
    assert plain.ask(engine) == plain.answers(families.model(), tiny.tokenizer())
    assert next(passes) > 5


def test_a_request_that_never_fits_is_an_error_that_spares_the_next_job(share):
    engine = _failing(share, lambda _: True)
    before = engine.budget
    with pytest.raises(ModelError, match=r"out of memory.*--max-length"):
        plain.ask(engine)
    assert engine.budget == before


def test_other_errors_are_not_taken_for_lack_of_memory():
    def fails(_):
        raise RuntimeError("device-side assert")

    with pytest.raises(RuntimeError, match="device-side"):
        plain.ask(_failing(True, fails))


def test_the_engine_imports_on_a_bare_gpu_box():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['celery', 'mlflow', 'sqlalchemy', 'pydantic']))\n"
        "import evalq.workers.engine.loading.load, evalq.workers.engine.loading.estimate"
    )
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
