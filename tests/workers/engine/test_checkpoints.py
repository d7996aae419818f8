"""Recent, quantized and oddly saved checkpoints, loaded from a folder, against transformers on single requests."""

import pytest
import transformers

from evalq.errors import ModelError
from tests import tiny
from tests.workers.engine import families, plain, recent

FEW = [*plain.REQUESTS[:2], *plain.REQUESTS[5:8], plain.REQUESTS[-1]]


@pytest.mark.parametrize("name", recent.CONFIGS)
def test_a_recent_checkpoint_answers_as_in_transformers(tmp_path, name):
    model = recent.model(name)
    engine = families.loaded(families.saved(tmp_path, model))
    assert engine.path.name == ("branched" if name in recent.BRANCHED else "packed")
    assert plain.ask(engine, FEW) == plain.answers(model, tiny.tokenizer(), FEW)


@pytest.mark.parametrize("method", recent.QUANTIZED)
def test_fp8_and_mxfp4_run_as_the_floats_that_they_stand_for(tmp_path, method):
    name, quantize = recent.QUANTIZED[method]
    model = recent.model(name)
    quantized, floats = (families.saved(tmp_path / folder, model) for folder in ("quantized", "floats"))
    recent.rewrite(floats, quantize(quantized))
    expected = plain.answers(type(model).from_pretrained(floats), tiny.tokenizer(), FEW)
    assert plain.ask(families.loaded(quantized), FEW) == expected


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: name.replace(".mlp.", "._checkpoint_wrapped_module._orig_mod.mlp."),
    ],
)
def test_a_training_wrapper_in_the_names_of_weights_is_taken_off(tmp_path, rename):
    recent.rewrite(families.saved(tmp_path, families.model()), lambda name, weight: {rename(name): weight})
    assert plain.ask(families.loaded(tmp_path), FEW) == plain.answers(families.model(), tiny.tokenizer(), FEW)


def test_an_unknown_prefix_is_shown(tmp_path):
    recent.rewrite(families.saved(tmp_path, families.model()), lambda name, weight: {f"policy.{name}": weight})
    with pytest.raises(ModelError, match=r"such as policy\.lm_head\.weight"):
        families.loaded(tmp_path)


def test_a_model_that_sees_later_tokens_is_refused(tmp_path):
    families.saved(tmp_path, families.model("gemma3_text", use_bidirectional_attention=True))
    with pytest.raises(ModelError, match="attends to later tokens"):
        families.loaded(tmp_path)


def test_no_kernel_is_asked_of_the_hub(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(transformers.PreTrainedModel, "set_use_kernels", lambda _, use, *rest: asked.append(use))
    folder = families.saved(tmp_path, families.model())
    recent.rewrite(folder, lambda name, weight: {name: weight}, attn_implementation="flash_attention_2")
    assert families.loaded(folder).path.name == "packed"
    assert asked == [False]
