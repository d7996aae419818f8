"""Loads a model as an engine."""

from typing import Any

from evalq.errors import ModelError
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.engine import Engine
from evalq.workers.engine.hardware import memory
from evalq.workers.engine.loading import files
from evalq.workers.engine.loading.choose import choose_path
from evalq.workers.engine.paths.base import Budget


def load(
    model: str,
    tokenizer: str,
    *,
    dtype: str,
    device: str,
    adapter: str | None = None,
    trust_remote_code: bool = False,
    share_prefixes: bool = True,
) -> Engine:
    """Loads the folders `model`, `tokenizer` and `adapter`. On CUDA the model is spread over all visible GPUs."""
    memory.keep_few_kernels()
    network = files.model(model, dtype=dtype, device=device, adapter=adapter, trust_remote_code=trust_remote_code)
    text = files.tokenizer(tokenizer, trust_remote_code)
    if (rows := network.get_input_embeddings().weight.shape[0]) < text.vocab_size:
        raise ModelError(
            f"The tokenizer has {text.vocab_size:,} tokens but the model only {rows:,}. Name the right --tokenizer."
        )
    engine = engine_for(network, text, share_prefixes=share_prefixes)
    if device == "cpu":
        memory.reuse_freed()
    return engine


def engine_for(model: Any, tokenizer: Any, *, share_prefixes: bool = True, budget: Budget | None = None) -> Engine:
    """An engine that takes `model` over: it may replace the model's attention and some of its layers."""
    model.eval()
    budget = budget or Budget.of(model)
    path = choose_path(model, budget, share_prefixes=share_prefixes)
    path.computed = 0
    return Engine(model, tokenizer, path, budget, Steering.of(model, tokenizer))
