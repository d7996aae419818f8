import re
import threading

import pynvml
import pytest

from evalq import processes
from evalq.errors import InputError
from evalq.settings import Settings
from evalq.workers.gpus import driver
from evalq.workers.gpus.devices import choose
from evalq.workers.runtime import supervisor, worker_pool
from tests.workers.gpus.nvml import machine


@pytest.fixture
def settings(tmp_path, monkeypatch):
    machine(monkeypatch.setattr)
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
    (device,) = choose(settings, "1").devices
    assert device.environment() == {"CUDA_VISIBLE_DEVICES": "GPU-bb"}
    with device.try_lock(settings):
        assert device.try_lock(settings) is None
        assert device in choose(settings).devices


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # a supervisor keeps its locks until its process ends
def test_workers_of_one_gpu_and_of_several_never_share_a_card(settings, monkeypatch):
    (pair,), (first, second, third) = choose(settings, "0,1", 2).devices, choose(settings, "0,1,2").devices
    with pair.try_lock(settings):
        assert [device.has_worker(settings) for device in (first, second, third)] == [True, True, False]
        assert supervisor.start_detached(settings, second) is None

    started, other, waits = [], second.try_lock(settings), iter(range(3))

    class Stop(threading.Event):
        def wait(self, _):
            """The other worker leaves after two rounds."""
            if (turn := next(waits)) == 1:
                assert not started and not first.has_worker(settings)
                other.close()
            elif turn == 2:
                self.set()

    monkeypatch.setattr(processes, "start", lambda *_, pass_fds, **__: started.append(pass_fds))
    worker_pool.Supervisor(settings).run({pair: None}, Stop())
    assert [len(descriptors) for descriptors in started] == [2]


@pytest.mark.parametrize(
    ("wanted", "per_model", "message"),
    [("7", 1, "are 0, 1, 2, 3"), ("all", 3, "groups of 3"), ("cpu", 1, "also takes all and none")],
)
def test_gpus_that_are_not_available(settings, wanted, per_model, message):
    with pytest.raises(InputError, match=message):
        choose(settings, wanted, per_model)


def test_numbers_are_cudas_where_it_orders_the_cards_differently(settings, monkeypatch):
    machine(monkeypatch.setattr, cards=("T400", "T400", "H100", "H100"))
    monkeypatch.setattr(driver, "cuda_order", lambda: ["GPU-cc", "GPU-dd", "GPU-aa", "GPU-bb"])
    assert choose(settings, "0").devices[0].gpus == ("GPU-cc",)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,2")
    assert [device.name for device in choose(settings).devices] == ["cuda:3", "cuda:0"]


def test_each_mig_instance_gets_a_worker(settings, monkeypatch):
    machine(monkeypatch.setattr, mig=("MIG-x0", None, "MIG-x1"))
    assert [(each.name, *each.gpus) for each in choose(settings).devices[2:]] == [
        ("cuda:3.0", "MIG-x0"),
        ("cuda:3.1", "MIG-x1"),
    ]
    with pytest.raises(InputError, match="only one MIG instance"):
        choose(settings, "3,4", 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-x1")
    assert [device.name for device in choose(settings).devices] == ["cuda:3.1"]


def test_a_broken_driver_is_mentioned_and_an_absent_one_is_not(settings, monkeypatch):
    machine(monkeypatch.setattr, error=pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    assert "version mismatch" in choose(settings).notes[0]
    machine(monkeypatch.setattr, error=pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)
    assert choose(settings).notes == ()


@pytest.mark.parametrize(
    ("version", "build", "cuda", "advice"),
    [
        ("570.86.15", "2.13.0+cu130", "13.0", r"needs driver 580 .*torch==2.13.0 --index-url \S+/cu126`"),
        ("580.65", "2.13.0+cpu", None, r"has no CUDA: run `pip install --force-reinstall torch==2.13.0`"),
        ("470.1", "2.13.0+cu126", "12.6", "Install driver 580"),
        ("590.1", "2.13.0+cu130", "13.0", "a build that knows this card"),
    ],
)
def test_the_advice_names_the_driver_and_the_build(monkeypatch, version, build, cuda, advice):
    machine(monkeypatch.setattr, version=version)
    assert re.search(f"under driver {version} .*{advice}", driver.why_unusable(build, cuda, "it failed"))
