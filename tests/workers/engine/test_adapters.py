"""Adapters, loaded from a folder, against peft's unmerged model."""

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evalq.errors import ModelError
from evalq.tasks.requests import Score
from evalq.workers.engine.loading import files
from evalq.workers.engine.loading.load import load
from tests import tiny
from tests.workers.engine import families, plain, recent

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

FEW = [*plain.REQUESTS[:2], plain.REQUESTS[4], plain.REQUESTS[-1]]


def _trained(model, folder, size=0.1, **options):
    """Save an adapter in which every weight that training would change is changed."""
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, **{"target_modules": ["q_proj", "down_proj"]} | options))
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += size * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted.eval()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens", "gate_proj"]},
        {"modules_to_save": ["embed_tokens"]},
        {"modules_to_save": ["lm_head"], "use_dora": True},
        {"trainable_token_indices": [5, 300]},
        {"lora_bias": True},
        {"layer_replication": [(0, 2), (1, 2)]},
    ],
    ids=str,
)
def test_an_adapter_computes_what_it_does_unmerged(tmp_path, options, tied):
    model = families.model(tie_word_embeddings=tied)
    base, adapted = families.saved(tmp_path / "base", model), _trained(model, tmp_path / "lora", **options)
    engine = families.loaded(base, adapter=str(tmp_path / "lora"))
    assert engine.path.name == ("branched" if "layer_replication" in options else "packed")
    assert plain.ask(engine, FEW) == plain.answers(adapted, tiny.tokenizer(), FEW)


def test_a_small_update_survives_in_bfloat16(tmp_path):
    base, lora = families.saved(tmp_path / "base", families.model().bfloat16()), str(tmp_path / "lora")
    _trained(families.model(), lora, size=1e-3)
    unmerged = peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained(base), lora)
    ours = files.model(base, dtype="bfloat16", device="cpu", adapter=lora, trust_remote_code=False)
    found, expected = plain.logprobs(ours, range(40)), plain.logprobs(unmerged, range(40))
    assert torch.equal(found, expected)
    assert not torch.equal(plain.logprobs(unmerged.merge_and_unload(), range(40)), expected)


@pytest.mark.parametrize(
    ("size", "tied", "options"),
    [
        (0, False, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (0, True, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (448, False, {"target_modules": ["embed_tokens", "lm_head"]}),
    ],
)
@pytest.mark.parametrize("spare", [0, 60])
def test_an_adapter_may_change_the_number_of_embeddings(tmp_path, size, tied, options, spare):
    tokenizer = families.sentencepiece()
    model = families.model(vocab_size=len(tokenizer) + spare, tie_word_embeddings=tied)
    base, lora = families.saved(tmp_path / "base", model, tokenizer), str(tmp_path / "lora")
    tokenizer.add_tokens(["<tool>", "<result>"])
    tokenizer.save_pretrained(lora)
    model.resize_token_embeddings(size or len(tokenizer), mean_resizing=False)
    adapted, requests = _trained(model, lora, **options), [Score(("She<tool>",), "<result>")]
    engine = load(base, lora, dtype="float32", device="cpu", adapter=lora)
    assert plain.ask(engine, requests) == plain.answers(adapted, tokenizer, requests)


@pytest.mark.parametrize("kind", ["AutoModelForImageTextToText", "AutoModelForCausalLM"])
def test_an_adapter_of_a_multimodal_model_is_applied_whichever_class_it_was_trained_in(tmp_path, kind):
    base = families.saved(tmp_path / "base", recent.model("qwen3_5"))
    adapted = _trained(
        getattr(transformers, kind).from_pretrained(base), tmp_path / "lora", target_modules="all-linear"
    )
    engine = families.loaded(base, adapter=str(tmp_path / "lora"))
    assert plain.ask(engine, FEW) == plain.answers(adapted, tiny.tokenizer(), FEW)


def test_an_adapter_that_is_incomplete_or_of_another_model_is_refused(tmp_path):
    lora = str(tmp_path / "lora")
    _trained(families.model(), lora)
    for name, changes, cause in [("wider", {"hidden_size": 64}, ""), ("shallower", {"num_hidden_layers": 1}, "place")]:
        with pytest.raises(ModelError, match=rf"adapter cannot be loaded.*{cause}.*this base model"):
            families.loaded(families.saved(tmp_path / name, families.model(**changes)), adapter=lora)
    file = tmp_path / "lora" / "adapter_model.safetensors"
    save_file({f"_orig_mod.{name}": weight.clone() for name, weight in load_file(file).items()}, file)
    with pytest.raises(ModelError, match=r"lacks 8 of its weights.*_orig_mod"):
        families.loaded(families.saved(tmp_path / "base", families.model()), adapter=lora)


def test_an_adapter_that_changes_the_prompt_is_refused(tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    peft.get_peft_model(families.model(), config).save_pretrained(tmp_path / "soft")
    with pytest.raises(ModelError, match="depends on the prompt"):
        families.loaded(families.saved(tmp_path / "base", families.model()), adapter=str(tmp_path / "soft"))


@pytest.mark.parametrize("tied", [False, True])
def test_the_spare_copies_that_peft_saves_of_resized_embeddings_are_passed_over(tmp_path, tied):
    tokenizer, lora = families.sentencepiece(), str(tmp_path / "lora")
    model = families.model(vocab_size=len(tokenizer), tie_word_embeddings=tied)
    base = families.saved(tmp_path / "base", model, tokenizer)
    tokenizer.add_tokens(["<tool>", "<result>"])
    tokenizer.save_pretrained(lora)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    _trained(model, lora, modules_to_save=["embed_tokens", "lm_head"], task_type="CAUSAL_LM")
    assert any("original_module" in name for name in load_file(f"{lora}/adapter_model.safetensors"))
    requests = [Score(("She<tool>",), "<result>")]
    expected = plain.answers(peft.AutoPeftModelForCausalLM.from_pretrained(lora), tokenizer, requests)
    assert plain.ask(load(base, lora, dtype="float32", device="cpu", adapter=lora), requests) == expected
