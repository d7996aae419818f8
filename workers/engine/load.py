"""Loads a model, and gives it the fastest path that a self-check shows to be right."""

import logging
import random
from typing import Any

import torch
import transformers

from evalq.errors import ModelError, describe
from evalq.workers.engine import attention, chat
from evalq.workers.engine.engine import Engine
from evalq.workers.engine.packed import Packed
from evalq.workers.engine.padded import Padded
from evalq.workers.engine.path import Budget, Path
from evalq.workers.engine.rows import Row
from evalq.workers.engine.tokens import Tokenizer

_log = logging.getLogger(__name__)
_DEFAULT_LENGTH = 2048


def usable_device(kind: str) -> str:
    available = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
    return kind if kind in available and available[kind]() else "cpu"


def device_name(kind: str) -> str:
    return torch.cuda.get_device_name() if kind == "cuda" else kind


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
    """`model`, `tokenizer` and `adapter` are folders. On CUDA the model is spread over all visible GPUs."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        text = transformers.AutoTokenizer.from_pretrained(tokenizer, trust_remote_code=trust_remote_code)
        network, report = transformers.AutoModelForCausalLM.from_pretrained(
            model,
            dtype=getattr(torch, dtype),
            device_map="auto" if device == "cuda" and torch.cuda.device_count() > 1 else device,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
        )
        if adapter:
            import peft

            network = peft.PeftModel.from_pretrained(network, adapter).merge_and_unload()
    except Exception as error:  # transformers raises many kinds, and none gets better by trying again
        raise ModelError(f"The model cannot be loaded ({describe(error)}). Check its files.") from error
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"The checkpoint lacks {len(missing)} of the model's weights, such as {missing[0]}, and they would be "
            "random. Save it whole with `save_pretrained`."
        )
    if (rows := network.get_input_embeddings().weight.shape[0]) < text.vocab_size:
        raise ModelError(
            f"The tokenizer has {text.vocab_size:,} tokens but the model only {rows:,}. Name the right --tokenizer."
        )
    return engine_for(network, text, share_prefixes=share_prefixes)


def engine_for(model: Any, tokenizer: Any, *, share_prefixes: bool = True, budget: Budget | None = None) -> Engine:
    """An engine that takes `model` over: it may change how the model computes attention."""
    model.eval()
    config = model.config.get_text_config()
    lengths = (
        getattr(config, name, None) for name in ("max_position_embeddings", "n_ctx", "max_seq_len", "seq_length")
    )
    length = next(filter(None, lengths), _DEFAULT_LENGTH)
    budget = budget or Budget.of(model)
    listed = getattr(model.generation_config, "eos_token_id", None)  # its only setting that is used
    eos = {tokenizer.eos_token_id, chat.end_of_turn(tokenizer), *(listed if isinstance(listed, list) else [listed])} - {
        None
    }
    with torch.inference_mode():
        path = _choose_path(model, budget, length, share_prefixes)
    path.computed = 0
    return Engine(path, Tokenizer(tokenizer), budget, length, eos)


def _choose_path(model: Any, budget: Budget, length: int, share_prefixes: bool) -> Path:
    config = model.config.get_text_config()
    rng = random.Random(0)
    tokens = tuple(rng.randrange(config.vocab_size) for _ in range(16))
    sequences = [tokens[:9], tokens[:4] + tokens[9:12]]
    expected = [
        model(input_ids=torch.tensor([(*row, tokens[-1])], device=model.device)).logits[0, -2:] for row in sequences
    ]

    def agrees(path: Path) -> bool:
        rows = path.order([Row(at, row, new_tokens=2) for at, row in enumerate(sequences)])
        first = {row: chunk.logits[at] for chunk in path.prefill(rows) for row, _, at in chunk.uses}
        second = path.step([tokens[-1]] * len(rows))
        found = torch.stack([torch.stack([first[at], second[at]]) for at in range(len(rows))]).float().log_softmax(-1)
        wanted = torch.stack([expected[row.request] for row in rows]).float().log_softmax(-1)
        tolerance = 2e-3 if model.dtype == torch.float32 else 0.1
        return not (found - wanted).abs().mean() > tolerance * wanted.std()  # NaN is for the engine to report

    if share_prefixes:
        plain = model.config._attn_implementation
        try:
            packed = Packed(model, budget, length)
            model.set_attn_implementation(attention.NAME)
            if agrees(packed):
                return packed
            raise attention.UnsupportedError("its logits differ on it")
        except Exception as error:  # an unknown architecture may fail in any way, and the plain path is still there
            _log.warning("The model does not take the prefix-sharing path: %s", describe(error))
            model.set_attn_implementation(plain)
    by_length = "longrope" in str(getattr(config, "rope_parameters", ""))
    try:
        pad = not by_length and agrees(Padded(model, budget, pad=True))
    except Exception:
        pad = False
    return Padded(model, budget, pad=pad)
