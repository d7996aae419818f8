import os

import pytest

from evalq.errors import InputError
from evalq.settings import Settings
from evalq.workers.devices import choose


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """A machine with four GPUs, of which the second is training."""
    rows = ["0, GPU-aa, 300, 0", "1, GPU-bb, 60000, 98", "2, GPU-cc, 3, 0", "3, GPU-dd, [N/A], [N/A]"]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "".join(f"echo '{row}'\n" for row in rows))
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return Settings(home=tmp_path)


@pytest.mark.parametrize(
    ("visible", "wanted", "per_model", "names"),
    [
        (None, None, 1, ["cuda:0", "cuda:2", "cuda:3"]),
        (None, "1", 1, ["cuda:1"]),
        (None, "all", 2, ["cuda:0,1", "cuda:2,3"]),
        (None, "none", 1, ["cpu"]),
        ("3,1", None, 1, ["cuda:3"]),
        ("3,1", "1", 1, ["cuda:1"]),
        ("GPU-c", "all", 1, ["cuda:2"]),
        ("1", None, 1, ["cpu"]),
        ("", None, 1, ["cpu"]),
        ("-1,0", "all", 1, ["cpu"]),
    ],
)
def test_choice(settings, monkeypatch, visible, wanted, per_model, names):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [device.name for device in choose(settings, wanted, per_model).devices] == names


def test_a_gpu_is_not_busy_through_the_homes_own_worker(settings):
    assert "--gpus 1 would use it" in choose(settings).notes[0]
    (own,) = choose(settings, "1").devices
    assert own.environment() == {"CUDA_VISIBLE_DEVICES": "GPU-bb"}
    with own.try_lock(settings):
        assert own.try_lock(settings) is None
        assert own in choose(settings).devices


@pytest.mark.parametrize(("wanted", "per_model", "message"), [("7", 1, "are 0, 1, 2, 3"), ("all", 3, "groups of 3")])
def test_gpus_that_cannot_be_had(settings, wanted, per_model, message):
    with pytest.raises(InputError, match=message):
        choose(settings, wanted, per_model)
