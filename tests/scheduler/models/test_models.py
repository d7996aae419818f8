"""Fingerprints, names, and checkpoints as trainers really write them."""

import errno
import hashlib
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from evalq.errors import InputError
from evalq.scheduler.models import inspection, quantization
from evalq.scheduler.models.checkpoints import Holder
from evalq.scheduler.models.repositories import folders_to_load
from tests.support.costless import checkpoint


@pytest.fixture
def fingerprint(tmp_path):
    return lambda folder, **options: inspection.inspect(str(folder), **options).pin(tmp_path / "cache").fingerprint


def shard(folder):
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    shutil.copy(folder / "model-1.safetensors", folder / "model-2.safetensors")
    index = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder


def test_a_fingerprint_is_of_the_content_alone(tmp_path, fingerprint):
    first = fingerprint(checkpoint(tmp_path / "a", skill=0.1))
    copy = shutil.copytree(tmp_path / "a", tmp_path / "copy")
    for name in ("optimizer.pt", "training_args.bin", "trainer_state.json", "README.md", "pytorch_model.bin"):
        (copy / name).write_text("never read")
    assert fingerprint(copy) == first
    (copy / "tokenizer.json").write_text('{"other": 1}')
    assert fingerprint(copy) != first
    assert fingerprint(copy, tokenizer=str(tmp_path / "a")) == first


def test_new_weights_of_the_same_size_and_time_are_noticed(tmp_path, fingerprint, monkeypatch):
    weights = checkpoint(tmp_path / "a") / "model.safetensors"
    time.sleep(0.1)
    first, status = fingerprint(weights.parent), weights.stat()
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")  # so the hash can only come from the cache
        assert fingerprint(weights.parent) == first
    weights.write_bytes(weights.read_bytes()[:-1] + b"!")
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert fingerprint(weights.parent) != first


def test_an_adapters_fingerprint_covers_its_base(tmp_path, fingerprint):
    base, adapter = checkpoint(tmp_path / "base"), tmp_path / "adapter"
    adapter.mkdir()
    shutil.copy(base / "model.safetensors", adapter / "adapter_model.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    first = fingerprint(adapter)
    assert first != fingerprint(base)
    checkpoint(base, skill=0.9)
    assert fingerprint(adapter) != first
    shutil.rmtree(base)
    with pytest.raises(InputError, match="base of the adapter"):
        fingerprint(adapter)


def add_adapter(folder, base, seconds_later):
    shutil.copy(folder / "model.safetensors", folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    written = (folder / "model.safetensors").stat().st_mtime + seconds_later
    os.utime(folder / "adapter_model.safetensors", (written, written))
    return folder


def test_only_what_was_hashed_is_there_to_load(tmp_path, fingerprint):
    merged = checkpoint(tmp_path / "merged", skill=0.9)
    clean = fingerprint(merged)
    inspected = inspection.inspect(str(add_adapter(merged, checkpoint(tmp_path / "base"), -5)))
    location = inspected.pin(tmp_path / "cache")
    (merged / "chat_template.jinja").write_text("written after the submission")
    assert location.fingerprint == clean
    assert "it is left out" in inspected.notes[0]
    model, tokenizer = (sorted(os.listdir(each)) for each in folders_to_load(location, tmp_path / "cache"))  # noqa: PTH208
    assert (model, tokenizer) == (["config.json", "model.safetensors"], [*model, "tokenizer.json"])


@pytest.mark.parametrize(
    ("base", "seconds_later", "applied"),
    [("both", 5, True), ("copy", -5, True), ("other", 5, False), ("both", -5, None), ("org/model", 3600, None)],
)
def test_an_adapter_beside_full_weights_is_applied_once_or_refused(tmp_path, base, seconds_later, applied):
    checkpoint(tmp_path / "copy"), checkpoint(tmp_path / "other", skill=0.9)
    folder = str(add_adapter(checkpoint(tmp_path / "both"), tmp_path / base, seconds_later))
    if applied is None:
        with pytest.raises(InputError, match="may or may not include it"):
            inspection.inspect(folder)
    else:
        assert bool(inspection.inspect(folder).adapter) == applied


def test_files_that_a_config_points_to_are_in_the_fingerprint(tmp_path, fingerprint):
    folder = checkpoint(tmp_path / "a", transformers_weights="ema.safetensors")
    shutil.copy(folder / "model.safetensors", folder / "ema.safetensors")
    (folder / "tokenizer_config.json").write_text('{"auto_map": {"AutoTokenizer": ["words.Words", null]}}')
    (folder / "words.py").write_text("")
    inspected = inspection.inspect(str(folder))
    assert (inspected.model[1][1], inspected.tokenizer[1][-1]) == ("ema.safetensors", "words.py")


def test_a_second_save_in_a_folder_is_named(tmp_path):
    folder = shard(checkpoint(tmp_path / "a"))
    checkpoint(folder, skill=0.9)
    with pytest.raises(InputError, match=r"two saves: model\.safetensors"):
        inspection.inspect(str(folder))
    (folder / "model-2.safetensors").unlink()  # as a later save in one file leaves the index alone
    assert inspection.inspect(str(folder)).notes == ()
    (folder / "pytorch_model.bin").write_text("")
    os.utime(folder / "model.safetensors", (0, 0))
    assert "pytorch_model.bin, which is newer" in inspection.inspect(str(folder)).notes[0]


@pytest.mark.parametrize(
    ("config", "stored", "dtype"),
    [
        ({"torch_dtype": "float16"}, ["F32"], "float16"),
        ({"text_config": {"dtype": "bfloat16"}}, ["F32"], "bfloat16"),
        ({"dtype": None}, ["U8", "F32", "BF16"], "bfloat16"),
        ({}, ["F16"], "float16"),
        ({}, ["F32"], "float32"),
    ],
)
def test_a_dtype_that_the_config_lacks_is_read_from_the_weights(tmp_path, config, stored, dtype):
    header = json.dumps({kind: {"dtype": kind, "shape": [0], "data_offsets": [0, 0]} for kind in stored}).encode()
    (checkpoint(tmp_path, **config) / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert inspection.inspect(str(tmp_path)).dtype == dtype


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "awq"}, "pip install gptqmodel"),
        ({"quant_method": "gptq"}, "pip install optimum gptqmodel"),
        ({"load_in_4bit": True}, "pip install bitsandbytes"),
        ({"quant_method": "compressed-tensors"}, "pip install compressed-tensors"),
        ({"quant_method": "modelopt"}, "modelopt, which evalq's engine cannot run"),
    ],
)
def test_a_quantized_checkpoint_is_refused_with_the_package_to_install(settings, message, monkeypatch):
    monkeypatch.setattr(quantization, "distributions", lambda name: [])
    quantization.check("it", {"quantization_config": {"quant_method": "mxfp4"}})
    for config in ({"quantization_config": settings}, {"text_config": {"quantization_config": settings}}):
        with pytest.raises(InputError, match=message):
            quantization.check("it", config)


def instead(folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / "model.safetensors").rename(folder / name)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: os.truncate(folder / "model.safetensors", 80), "cut short"),
        (lambda folder: (shard(folder) / "model-2.safetensors").unlink(), "lacks model-2.safetensors"),
        (lambda folder: [file.unlink() for file in folder.iterdir()], "has no weights"),
        (lambda folder: (folder / "config.json").write_text('{"model_'), "not a whole JSON object"),
        (lambda folder: (folder / "config.json").write_text('{\n"a": 1\n"b": 2}'), "line 3: Expecting ','"),
        (lambda folder: (folder / "config.json").write_text("{}", "utf-8-sig"), "byte-order mark"),
        (lambda folder: (folder / "config.json").write_text("{}", "utf-16"), "not in UTF-8"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "--tokenizer"),
        (lambda folder: instead(folder, "pytorch_model.bin"), "cut short"),
        (lambda folder: instead(folder, "global_step5/mp_rank_00_model_states.pt"), "DeepSpeed.*zero_to_fp32"),
        (lambda folder: instead(folder, "pytorch_model_fsdp_0/__0_0.distcp"), "FSDP.*merge-weights"),
        (lambda folder: instead(folder, "__0_0.distcp"), "torchtitan's convert_to_hf"),
        (lambda folder: instead(folder, "common.pt"), "Megatron Bridge"),
        (lambda folder: instead(folder, "model.pt"), "OLMo"),
        (lambda folder: checkpoint(folder, model_type="bert"), "encoder-only"),
        (lambda folder: checkpoint(folder, architectures=["NewForMaskedLM"]), "encoder-only"),
    ],
)
def test_what_cannot_be_loaded_is_named(tmp_path, damage, message):
    damage(checkpoint(tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        inspection.inspect(str(tmp_path / "model"))


def test_names(tmp_path):
    folders = ["run7/checkpoint-500", "a/model", "b/model", "x/out/step_3", "y/out/step_3", "plain"]
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "run7/latest").symlink_to("checkpoint-500")
    found = inspection.namings([*(f"{tmp_path}/{folder}/" for folder in [*folders, "run7/latest"]), "org/name@v1"])
    assert [(each.name, each.series, each.step) for each in found] == [
        ("run7/checkpoint-500", "run7", 500),
        ("a/model", None, None),
        ("b/model", None, None),
        ("x/out/step_3", "x/out", 3),
        ("y/out/step_3", "y/out", 3),
        ("plain", None, None),
        ("run7/latest", "run7", 500),
        ("org/name@v1", None, None),
    ]


def holder(folder, **options):
    return Holder(folder / "run", folder / "holds", **{"tokenizer": None, "copy": False, "latest": False} | options)


def test_checkpoints_come_once_each_in_step_order(tmp_path):
    for name in ("global_step2000", "checkpoint-500", "logs"):
        checkpoint(tmp_path / "run" / name, nonce=name)
    shard(checkpoint(tmp_path / "run/step_1000"))
    (tmp_path / "run/latest").symlink_to("global_step2000")
    (tmp_path / "run/checkpoint-9").symlink_to("nowhere")
    found = holder(tmp_path).scan(())
    assert [(each.step, each.problem) for each in found] == [(500, None), (1000, None), (2000, None)]
    assert holder(tmp_path).scan({(each.name, each.signature) for each in found}) == []


def test_the_folders_of_olmo_and_verl_are_known(tmp_path):
    run = tmp_path / "run"
    checkpoint(run / "step500-unsharded")
    instead(checkpoint(run / "step500"), "rank0.pt")
    (run / "step500/config.json").unlink()
    nested = checkpoint(run / "global_step_600/actor/huggingface")
    instead(checkpoint(run / "global_step_700/actor/huggingface"), "../model_world_size_8_rank_0.pt")
    olmo, verl, sharded = holder(tmp_path).scan(())
    assert [(each.name, each.step) for each in (olmo, verl)] == [("step500-unsharded", 500), ("global_step_600", 600)]
    assert "verl.model_merger" in sharded.problem
    for given in (nested, run / "global_step_600"):
        assert inspection.naming(str(given)) == inspection.Naming(
            "run/global_step_600", str(run / verl.name), "run", 600
        )
        assert inspection.inspect(str(given)).model[0].origin == str(nested)
    shutil.rmtree(nested)
    assert inspection.inspect(str(verl.path)).parts


def test_a_quick_scan_opens_only_folders_that_have_changed(tmp_path, monkeypatch):
    old, replaced = (checkpoint(tmp_path / "run" / name) for name in ("step_1", "step_2"))
    watching, opened, listing = holder(tmp_path), [], Path.iterdir
    known = {(each.name, each.signature) for each in watching.scan(())}
    watching.scan(known)
    time.sleep(0.05)  # a tick of the file system's clock
    shutil.rmtree(replaced)
    checkpoint(replaced, nonce=1)
    monkeypatch.setattr(Path, "iterdir", lambda path: opened.append(path) or listing(path))
    assert [each.name for each in watching.scan(known, quick=True)] == ["step_2"]
    assert old not in opened
    (old / "model.safetensors").write_bytes((replaced / "model.safetensors").read_bytes())
    assert [each.name for each in watching.scan(known)] == ["step_1", "step_2"]


@pytest.mark.parametrize("copy", [False, True])
def test_a_hold_outlives_its_checkpoint_and_its_watcher(tmp_path, fingerprint, copy):
    folder = checkpoint(tmp_path / "run/checkpoint-1")
    (folder / "optimizer.pt").write_text("large")
    watching = holder(tmp_path, copy=copy)
    watching.scan(())
    (folder / "tokenizer_config.json").write_text("{}")  # the trainer had not finished
    watching.scan(())
    whole = fingerprint(folder)
    shutil.rmtree(folder)
    (found,) = holder(tmp_path).scan(())
    assert fingerprint(found.path) == whole
    assert not (found.path / "optimizer.pt").exists()


def test_without_hard_links_the_checkpoint_itself_is_used(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    folder, watching = checkpoint(tmp_path / "run/checkpoint-1"), holder(tmp_path)
    assert [each.path for each in watching.scan(())] == [folder]
    assert "cross-device" in watching.unheld
