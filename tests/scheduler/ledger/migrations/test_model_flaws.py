"""Which stored results of format 1 are computed again because their model was loaded or read wrongly."""

import json
import shutil

import pytest

from evalq.scheduler.ledger.schema import records
from tests import inprocess
from tests.support.costless import checkpoint

TASK = {"task": "smoke_cloze", "k": 0, "limit": 2}


def adapter(folder, base, **config):
    folder.mkdir(exist_ok=True)
    shutil.copy(base / "model.safetensors", folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)} | config))
    return folder


def evaluate(model, **options):
    return inprocess.evaluate(str(model), **TASK, **options).jobs[0]


def as_first_format(job):
    with inprocess.ledger() as ledger, ledger.write() as db:
        assert db.execute(records.update().where(records.c.job == job.key).values(format=1)).rowcount
    return job


@pytest.fixture(autouse=True)
def home(user, monkeypatch):
    """The costless model is read from a location's own folder, which for an adapter has no config."""
    monkeypatch.setattr(inprocess.costless, "load", lambda *_: inprocess.costless.Costless({}))
    with inprocess.as_user(user):
        yield


@pytest.mark.parametrize(
    ("base", "targets", "dtype", "reused"),
    [
        ({}, ["q_proj"], "float32", True),
        ({}, ["q_proj"], "bfloat16", False),
        ({}, ["lm_head"], "float32", False),
        ({"tie_word_embeddings": False}, ["lm_head"], "float32", True),
        ({"quantization_config": {"quant_method": "fp8"}}, "all-linear", "float32", False),
    ],
)
def test_an_adapter_that_merging_changed(tmp_path, base, targets, dtype, reused):
    lora = adapter(tmp_path / "lora", checkpoint(tmp_path / "base", **base), target_modules=targets)
    old = as_first_format(evaluate(lora, dtype=dtype))
    again = evaluate(lora, dtype=dtype)
    assert (again.reused, again.key == old.key) == (reused, reused)
    plain = as_first_format(evaluate(tmp_path / "base", dtype=dtype))
    assert evaluate(tmp_path / "base", dtype=dtype).key == plain.key


def test_an_adapter_that_was_applied_twice_is_not_reused_by_a_clean_copy(tmp_path):
    merged = checkpoint(tmp_path / "merged", skill=0.9)
    clean = shutil.copytree(merged, tmp_path / "clean")
    old = as_first_format(evaluate(adapter(merged, checkpoint(tmp_path / "base"))))
    again = evaluate(clean)
    assert again.key != old.key
    shutil.rmtree(merged)
    assert evaluate(clean).key == again.key


def is_reused(folder, files, fields="", says="Oslo", **options):
    """Whether a result of format 1 is reused, for a generation task and a tokenizer with these files."""
    model = checkpoint(folder / "model")
    for name, content in files.items():
        (model / name).write_text(content if isinstance(content, str) else json.dumps(content))
    (folder / "rows.jsonl").write_text("{}")
    (folder / "task.yaml").write_text("shape: generation\ndata: rows.jsonl\nprompt: Where\nanswer: Oslo\n" + fields)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inprocess.costless, "load", lambda *_: inprocess.costless.Costless({"says": says}))
        old = as_first_format(inprocess.evaluate(model, task=folder / "task.yaml", **options).jobs[0])
        return inprocess.evaluate(model, task=folder / "task.yaml", **options).jobs[0].key == old.key


@pytest.mark.parametrize(
    ("turn", "generation_prompt", "reused"),
    [
        ("<a>{{ m.content + eos_token }}", "<a>", True),
        ("<a>{% generation %}{{ m.content }}{% endgeneration %}", "<a>", True),
        (" {{ m.content }}", "", False),
        ("<a>{{ m.content }}", "<a><think>", False),
    ],
)
@pytest.mark.parametrize("in_config", [False, True])
def test_a_template_that_puts_the_answer_elsewhere(tmp_path, turn, generation_prompt, reused, in_config):
    template = "{% for m in messages %}{% if m.role == 'user' %}[Q]{{ m.content }}[/Q]{% else %}" + turn
    template += "{% endif %}{% endfor %}" + generation_prompt
    files = {"tokenizer_config.json": {"chat_template": template}} if in_config else {"chat_template.jinja": template}
    assert is_reused(tmp_path, files, chat_template=True) == reused


@pytest.mark.parametrize(("stop", "reused"), [("<|sep|>", False), ("</s>", True), ("<plain>", True), ("Q:", True)])
def test_a_stop_that_is_a_special_token(tmp_path, stop, reused):
    added = [{"content": token, "special": token != "<plain>"} for token in ("<|sep|>", "</s>", "<plain>")]
    files = {"tokenizer.json": {"added_tokens": added}, "tokenizer_config.json": {"eos_token": "</s>"}}
    assert is_reused(tmp_path, files, f"stops: ['{stop}']") == reused


@pytest.mark.parametrize(("fields", "reused"), [("", False), ("stops: ['</think>']", True)])
def test_an_output_that_was_a_thought(tmp_path, fields, reused):
    assert is_reused(tmp_path, {}, fields, says="<think>") == reused
