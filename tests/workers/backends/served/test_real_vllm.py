"""The real vLLM, from EVALQ_VLLM or the path. `make gpu-check` runs this."""

import os
import shlex
import shutil

import pytest
import torch

VLLM = os.environ.get("EVALQ_VLLM", "vllm")


@pytest.mark.skipif(
    not (shutil.which(shlex.split(VLLM)[0]) and torch.cuda.is_available()), reason="needs vLLM and a GPU"
)
def test_vllm_answers_as_the_engine_does(tmp_path, monkeypatch):
    from tests.workers.backends.served.vllm_check import assert_as_the_engine

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0])
    assert_as_the_engine(tmp_path, VLLM, "cuda", tolerance=0.01)
