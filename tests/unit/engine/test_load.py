"""Loading from folders: checkpoints, adapters, the estimator, and what is refused."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evalq.errors import ModelError, TooLargeError
from evalq.tasks.requests import Generated
from evalq.workers.engine.estimate import estimator
from evalq.workers.engine.load import load, usable_device
from tests import tiny
from tests.unit.engine import families, plain


def _saved(folder, model):
    model.save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def _load(folder, **options):
    return load(str(folder), str(folder), dtype="float32", device="cpu", **options)


def _drop_a_weight(file):
    weights = load_file(file)
    save_file({name: weights[name].clone() for name in sorted(weights)[1:]}, file, {"format": "pt"})


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5"])
def test_a_saved_model_answers_as_it_did_and_its_file_is_untouched(tmp_path, family):
    model = families.model(family, **{"d_ff" if family == "t5" else "hidden_size": 64})  # weights span whole pages
    folder = _saved(tmp_path, model)
    before = (tmp_path / "model.safetensors").read_bytes()
    assert plain.ask(_load(folder)) == plain.answers(model, tiny.tokenizer())
    assert (tmp_path / "model.safetensors").read_bytes() == before


def _adapter(folder):
    import peft

    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(families.model(), config).eval()
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted


def test_a_lora_adapter_is_applied_and_keeps_prefix_sharing(tmp_path):
    base, adapted = _saved(tmp_path / "base", families.model()), _adapter(tmp_path / "lora")
    engine = _load(base, adapter=str(tmp_path / "lora"))
    assert engine.path.name == "packed"
    assert plain.ask(engine) == plain.answers(adapted, tiny.tokenizer())
    assert plain.ask(engine) != plain.answers(families.model(), tiny.tokenizer())


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_an_adapter_that_is_incomplete_or_of_another_model_is_refused(tmp_path):
    _adapter(tmp_path / "lora")
    with pytest.raises(ModelError, match=r"adapter cannot be loaded.*this base model"):
        _load(_saved(tmp_path / "wider", families.model(hidden_size=64)), adapter=str(tmp_path / "lora"))
    _drop_a_weight(tmp_path / "lora" / "adapter_model.safetensors")
    with pytest.raises(ModelError, match="lacks 1 of its weights"):
        _load(_saved(tmp_path / "base", families.model()), adapter=str(tmp_path / "lora"))


def test_missing_weights_are_never_left_random(tmp_path):
    _saved(tmp_path, families.model())
    _drop_a_weight(tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match=r"lacks 1 .*lm_head"):
        _load(tmp_path)


def test_a_cut_off_file_is_explained(tmp_path):
    file = tiny.checkpoint(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(ModelError, match=r"model cannot be loaded.*Check its files"):
        _load(tmp_path)


def test_a_model_that_does_not_fit_is_told_from_a_broken_one(tmp_path, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    folder = _saved(tmp_path, families.model())
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", full)
    with pytest.raises(TooLargeError):
        _load(folder)


def test_a_model_that_spills_from_its_gpus_does_not_fit(tmp_path, monkeypatch):
    model = families.model()
    folder, model.hf_device_map = _saved(tmp_path, model), {"model": 0, "lm_head": "cpu"}
    loaded = model, {"missing_keys": []}
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: loaded)
    with pytest.raises(TooLargeError):
        load(folder, folder, dtype="float32", device="cuda")


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_checkpoint_without_a_tokenizer_is_refused(tmp_path, family):
    families.model(family).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="--tokenizer"):
        _load(tmp_path)


def test_a_tokenizer_larger_than_the_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"only 100\. .*--tokenizer"):
        _load(_saved(tmp_path, families.model(vocab_size=100)))


def test_a_token_added_to_the_tokenizer_alone_is_explained_when_it_is_used(tmp_path):
    tokenizer = families.sentencepiece()
    model = families.model(vocab_size=len(tokenizer))
    tokenizer.add_tokens(["kettle"])
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"kettle.*--tokenizer"):
        plain.ask(_load(tmp_path))


def test_an_encoder_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="only an encoder"):
        _load(tmp_path)


def test_a_models_own_code_does_not_run_unasked(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(ModelError, match="--trust-remote-code"):
        _load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_device_that_is_absent_falls_back_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert usable_device("cuda") == "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert usable_device("cuda") == "cuda"


def test_the_estimator_counts_what_the_engine_runs_and_needs_no_weights(tmp_path):
    engine = _load(_saved(tmp_path, families.model()))
    (tmp_path / "model.safetensors").unlink()
    estimate, scoring = estimator(str(tmp_path), str(tmp_path)), plain.REQUESTS[:7]
    empty, real = estimate.answer(scoring, window=64), engine.answer(scoring, window=64)
    assert [one.tokens for one in empty] == [one.tokens for one in real]
    assert (estimate.length, estimate.asked, estimate.computed) == (64, engine.asked, engine.path.computed)
    assert estimate.answer(plain.REQUESTS[-1:], window=64) == [Generated("", None)]
