"""Reads a checkpoint's config, tokenizer and weights, and says what is wrong with those it cannot use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from evalq.errors import ModelError, TooLargeError, describe
from evalq.workers.engine import memory

_CHECK = "Check its files."


@contextmanager
def _reading(what: str, advice: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # transformers raises many kinds, and none gets better by trying again
        if memory.ran_out(error):
            raise TooLargeError(f"The {what} does not fit in memory.") from error
        if "trust_remote_code" in str(error):
            raise ModelError(f"The {what} runs code of its own. If you trust it, add --trust-remote-code.") from error
        raise ModelError(f"The {what} cannot be loaded ({describe(error)}). {advice}") from error


def config(folder: str, trust_remote_code: bool) -> Any:
    with _reading("model", _CHECK):
        found = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
    masked = type(found) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if masked and not (found.is_encoder_decoder or getattr(found, "is_decoder", False)):
        raise ModelError(
            f"A {found.model_type} model is only an encoder, so it cannot continue a text. "
            "Name a causal or an encoder-decoder model."
        )
    return found


def tokenizer(folder: str, trust_remote_code: bool) -> Any:
    advice = "Name a folder that has one with --tokenizer."
    with _reading("tokenizer", advice):
        found = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trust_remote_code)
    # Given a config and no vocabulary, transformers makes a tokenizer that knows only its special tokens.
    if not set(found.encode("a", add_special_tokens=False)) - {found.unk_token_id}:
        raise ModelError(f"The checkpoint has no tokenizer. {advice}")
    return found


def model(folder: str, *, dtype: str, device: str, adapter: str | None, trust_remote_code: bool) -> Any:
    """On CUDA the model is spread over all visible GPUs."""
    seq2seq = config(folder, trust_remote_code).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    with _reading("model", _CHECK):
        found, report = kind.from_pretrained(
            folder,
            dtype=getattr(torch, dtype),
            device_map="auto" if device == "cuda" and torch.cuda.device_count() > 1 else device,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
        )
    if device == "cuda" and {"cpu", "disk"} & set(getattr(found, "hf_device_map", {}).values()):
        raise TooLargeError("The model does not fit in the memory of its GPUs.")  # the rest would be offloaded
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"The checkpoint lacks {len(missing)} of the model's weights, such as {missing[0]}, and they would be "
            "random. Save it whole with `save_pretrained`."
        )
    return _merged(found, adapter) if adapter else found


def _merged(base: Any, adapter: str) -> Any:
    with _reading("adapter", "Check that it is a LoRA adapter of this base model."):
        import peft

        adapted = peft.PeftModel(base, peft.PeftConfig.from_pretrained(adapter))
        if missing := adapted.load_adapter(adapter, "default", torch_device=str(base.device)).missing_keys:
            raise ValueError(f"it lacks {len(missing)} of its weights, such as {missing[0]}")
        return adapted.merge_and_unload()
