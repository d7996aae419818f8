"""Loading from folders: checkpoints, the estimator, and what is refused."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from evalq.errors import ModelError, TooLargeError
from evalq.tasks.requests import Generated
from evalq.workers.engine.loading.estimate import estimator
from evalq.workers.engine.loading.load import load
from tests import tiny
from tests.workers.engine import families, plain


def _drop_a_weight(file):
    weights = load_file(file)
    save_file({name: weights[name].clone() for name in sorted(weights)[1:]}, file, {"format": "pt"})


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5"])
def test_a_saved_model_answers_as_it_did_and_its_file_is_untouched(tmp_path, family):
    model = families.model(family, **{"d_ff" if family == "t5" else "hidden_size": 64})  # weights span whole pages
    folder = families.saved(tmp_path, model)
    before = (tmp_path / "model.safetensors").read_bytes()
    assert plain.ask(families.loaded(folder)) == plain.answers(model, tiny.tokenizer())
    assert (tmp_path / "model.safetensors").read_bytes() == before


def test_missing_weights_are_never_left_random(tmp_path):
    families.saved(tmp_path, families.model())
    _drop_a_weight(tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match=r"lacks 1 .*lm_head"):
        families.loaded(tmp_path)


def test_a_cut_off_file_is_explained(tmp_path):
    file = tiny.checkpoint(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(ModelError, match=r"model cannot be loaded.*Check its files"):
        families.loaded(tmp_path)


def test_a_model_that_does_not_fit_is_told_from_a_broken_one(tmp_path, monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    folder = families.saved(tmp_path, families.model())
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", full)
    with pytest.raises(TooLargeError):
        families.loaded(folder)


def test_a_model_that_spills_from_its_gpus_does_not_fit(tmp_path, monkeypatch):
    model = families.model()
    folder, model.hf_device_map = families.saved(tmp_path, model), {"model": 0, "lm_head": "cpu"}
    loaded = model, {"missing_keys": [], "unexpected_keys": []}
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: loaded)
    with pytest.raises(TooLargeError):
        load(folder, folder, dtype="float32", device="cuda")


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_checkpoint_without_a_tokenizer_is_refused(tmp_path, family):
    families.model(family).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="--tokenizer"):
        families.loaded(tmp_path)


def test_a_tokenizer_larger_than_the_model_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"only 100\. .*--tokenizer"):
        families.loaded(families.saved(tmp_path, families.model(vocab_size=100)))


def test_a_token_added_to_the_tokenizer_alone_is_explained_when_it_is_used(tmp_path):
    tokenizer = families.sentencepiece()
    model = families.model(vocab_size=len(tokenizer))
    tokenizer.add_tokens(["kettle"])
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=r"kettle.*--tokenizer"):
        plain.ask(families.loaded(tmp_path))


def test_an_encoder_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="only an encoder"):
        families.loaded(tmp_path)


def test_a_models_own_code_does_not_run_unasked(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(ModelError, match="--trust-remote-code"):
        families.loaded(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_estimator_counts_what_the_engine_runs_and_needs_no_weights(tmp_path):
    engine = families.loaded(families.saved(tmp_path, families.model()))
    (tmp_path / "model.safetensors").unlink()
    estimate, scoring = estimator(str(tmp_path), str(tmp_path)), plain.REQUESTS[:7]
    empty, real = estimate.answer(scoring, window=64), engine.answer(scoring, window=64)
    assert [one.tokens for one in empty] == [one.tokens for one in real]
    assert (estimate.length, estimate.asked, estimate.computed) == (64, engine.asked, engine.path.computed)
    assert estimate.answer(plain.REQUESTS[-1:], window=64) == [Generated("", None)]
