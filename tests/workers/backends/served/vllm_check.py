"""One check for the real vLLM and for its stand-in: a checkpoint with a LoRA adapter answers as on the engine."""

from contextlib import closing
from dataclasses import replace

import pytest

from evalq.scheduler.models.refs import Naming
from evalq.tasks.requests import Generate, Score, ScoreText
from evalq.workers.backends import backend_named
from evalq.workers.backends.base import ModelOptions, Setup
from tests.workers.engine import families

SHARED = "She was unable to find the kettle, and then he said so. " * 4
REQUESTS = [
    *(Score((f"{SHARED}Q: What is",), f" the {word}") for word in ("capital", "kettle", "house")),
    ScoreText(SHARED),
    Generate((SHARED,), ("\n",), 6),
]


def adapter(folder, **options):
    import peft

    sizes = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "max_position_embeddings": 256}
    families.saved(folder / "base", model := families.model(**sizes, vocab_size=360, initializer_range=0.05))
    config = peft.LoraConfig(r=24, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **options)
    adapted = peft.get_peft_model(model, config)
    adapted.peft_config["default"].base_model_name_or_path = str(folder / "base")
    adapted.save_pretrained(folder / "adapter")
    return str(folder / "adapter")


def load(backend, checkpoint, cache, vllm, device="cpu"):
    backend = backend_named(backend)
    model = backend.resolve(checkpoint, Naming("m", checkpoint), ModelOptions(cache, "float32", vllm=vllm))
    setup = Setup(device, str(cache), vllm=vllm)
    return backend.load(model.ref, [model.location], setup, lambda waiting: None)


def assert_as_the_engine(folder, vllm, device, tolerance):
    checkpoint = adapter(folder)
    expected = load("transformers", checkpoint, folder, vllm).model.answer(REQUESTS, window=200)
    with closing(load("vllm", checkpoint, folder, vllm, device).model) as served:
        for _ in ("cold", "from the prefix cache"):
            *scores, output = served.answer(REQUESTS, window=200)
            assert [each.logprob / each.tokens for each in scores] == pytest.approx(
                [each.logprob / each.tokens for each in expected[:-1]], abs=tolerance
            )
            assert replace(output, stop=None) == replace(expected[-1], stop=None)
