"""What `submit`, `worker` and `doctor` say on a machine whose driver shows GPUs that torch cannot use."""

import json
import os

import pytest

from evalq.errors import CannotLoadError
from evalq.operations import doctor
from evalq.scheduler.models.refs import Naming
from evalq.settings import Settings
from evalq.workers.backends.base import ModelOptions, Setup
from evalq.workers.backends.checkpoint import TransformersBackend
from tests import inprocess, tiny
from tests.support.costless import ENVIRONMENT, checkpoint
from tests.support.user import User
from tests.workers.gpus.nvml import machine

SMOKE = ("--task", "smoke_qa", "--k", 0, "--limit", 2, "--detach")


@pytest.fixture
def box(user, monkeypatch):
    machine(monkeypatch.setattr)
    (user.folder / "sitecustomize.py").write_text("from tests.workers.gpus.nvml import machine\nmachine(setattr)\n")
    monkeypatch.setenv("PYTHONPATH", f"{user.folder}:{ENVIRONMENT['PYTHONPATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with inprocess.as_user(user):
        yield user.folder


def test_submit_says_what_float32_costs_unless_it_was_chosen(box, capsys):
    checkpoint(box / "wide"), checkpoint(box / "narrow", text_config={"dtype": "bfloat16"})
    for model, flags, said in [("wide", (), True), ("wide", ("--dtype", "float32"), False), ("narrow", (), False)]:
        _, err = inprocess.command(capsys, "submit", "--model", model, *SMOKE, *flags)
        assert ("--dtype bfloat16 avoids that" in err) == said
    assert "in bfloat16" in err


def test_a_missing_package_is_named_at_submit_or_by_a_clusters_worker(box, capsys):
    folder = str(checkpoint(box / "awq", quantization_config={"quant_method": "awq"}))
    assert "pip install gptqmodel" in inprocess.command(capsys, "submit", "--model", folder, *SMOKE, code=2)[1]
    backend = TransformersBackend()
    model = backend.resolve(folder, Naming("awq", folder), ModelOptions(box, embedded=False))
    with pytest.raises(CannotLoadError, match="pip install gptqmodel"):
        backend.load(model.ref, [model.location], Setup("cpu", str(box)), bool)


@pytest.mark.slow
def test_the_worker_doctor_and_a_job_refuse_the_gpu_in_the_same_words(box, capsys):
    state, reason = doctor._gpu(Settings.load())
    assert state == "failed"
    assert "under driver 570.86.15" in reason
    assert reason in " ".join(inprocess.command(capsys, "worker", "--gpus", "0", code=2)[1].split())
    with User(box, {"PYTHONPATH": os.environ["PYTHONPATH"]}) as real:
        tiny.checkpoint(box / "model")
        out, _ = real.run("submit", "--model", "model", *SMOKE[:-1], "--gpus", "0", "--json", code=3)
    assert reason in json.loads(out)["jobs"][0]["error"]
