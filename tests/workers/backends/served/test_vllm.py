"""Starting and ending vLLM, with programs that stand in for it."""

import subprocess
import sys

import psutil
import pytest

from evalq.errors import ModelError, TooLargeError
from evalq.workers.backends.served.vllm_process import VllmProcess, arguments_for, check_adapter
from tests.support import stand_in_vllm
from tests.support.servers import until
from tests.workers.backends.served import vllm_check


def _program(folder, script):
    (folder / "vllm").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "vllm").chmod(0o755)
    return str(folder / "vllm")


@pytest.mark.slow
def test_a_checkpoint_with_an_adapter_answers_as_on_the_engine(tmp_path):
    vllm_check.assert_as_the_engine(tmp_path, str(stand_in_vllm.program(tmp_path)), "cpu", tolerance=1e-4)


@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ("ValueError: Model architectures [Odd] are not supported", ModelError),
        ("torch.OutOfMemoryError: CUDA out of memory", TooLargeError),
    ],
)
def test_the_first_error_of_its_start_reaches_the_user(tmp_path, cause, kind):
    script = f"echo '(EngineCore pid=7) ERROR [core.py] {cause}'; echo 'RuntimeError: See root cause above.'; exit 1"
    with pytest.raises(kind) as error:
        VllmProcess(_program(tmp_path, script), []).wait_until_ready()
    assert cause.removeprefix("torch.") in str(error.value)


def test_it_ends_with_its_engine_when_the_models_process_is_killed(tmp_path):
    program = _program(tmp_path, "trap '' TERM; sleep 600 & sleep 601")
    code = f"from evalq.workers.backends.served.vllm_process import *; VllmProcess({program!r}, []).wait_until_ready()"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        family = psutil.Process(parent.pid).children
        try:
            until(lambda: [child.name() for child in family(recursive=True)].count("sleep") == 2)
            children = family(recursive=True)
        finally:
            parent.kill()
    until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 30)


def test_an_adapter_is_never_applied_in_part(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"r": 8, "target_modules": ["q_proj", "lm_head"]}')
    assert "--enable-lora-embedding-modules" in arguments_for("m", "m", str(tmp_path), "float32", False)
    (tmp_path / "adapter_config.json").write_text('{"r": 8, "lora_bias": true}')
    with pytest.raises(ModelError, match="lora_bias"):
        arguments_for("m", "m", str(tmp_path), "float32", False)


def test_an_adapters_patterns_need_a_later_vllm(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"r": 8, "alpha_pattern": {"q_proj": 64}}')
    check_adapter(str(tmp_path), "0.36.0")
    with pytest.raises(ModelError, match="alpha_pattern"):
        check_adapter(str(tmp_path), "0.35.1")
