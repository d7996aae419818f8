"""Reads a checkpoint's config, tokenizer and weights, and says what is wrong with those it cannot use."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import transformers

from evalq.errors import ModelError, TooLargeError, describe
from evalq.scheduler.models.quantization import DEQUANTIZED, method_of
from evalq.workers.engine.hardware import memory

_CHECK = "Check its files."
_WRAPPERS = (
    r"_orig_mod\.",
    r"_forward_module\.",
    r"_fsdp_wrapped_module\.",
    r"_checkpoint_wrapped_module\.",
    r"^module\.",
)
"""What torch.compile, Lightning, FSDP, activation checkpointing and DDP put into the names of a model's weights."""


@contextmanager
def _reading(what: str, advice: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # transformers raises many kinds, and none gets better by trying again
        if memory.ran_out(error):
            raise TooLargeError(f"The {what} does not fit in memory.") from error
        if "custom code" in str(error) and "trust_remote_code" in str(error):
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
    """The model with its adapter, if any. On CUDA it is spread over all visible GPUs."""
    settings = config(folder, trust_remote_code)
    _do_without_hub_kernels(settings)
    shapes = {}
    if adapter:
        with _reading("adapter", _CHECK):
            from evalq.workers.engine.loading import adapters  # peft takes seconds to import

            shapes = adapters.shapes_of(adapter)
    placement = "auto" if device == "cuda" and torch.cuda.device_count() > 1 else device
    direct = transformers.utils.is_accelerate_available()  # `make gpu-check` does without it
    read = partial(
        _auto_class(settings, shapes).from_pretrained,
        folder,
        config=settings,
        dtype=getattr(torch, dtype),
        device_map=placement if direct else None,
        trust_remote_code=trust_remote_code,
        output_loading_info=True,
    )
    with _reading("model", _CHECK):
        found, report = read()
        if report["missing_keys"] and any(re.search("|".join(_WRAPPERS), name) for name in report["unexpected_keys"]):
            del found
            found, report = read(key_mapping=dict.fromkeys(_WRAPPERS, ""))
        found = found if direct else found.to(device)
    if device == "cuda" and {"cpu", "disk"} & set(getattr(found, "hf_device_map", {}).values()):
        raise TooLargeError("The model does not fit in the memory of its GPUs.")  # the rest would be offloaded
    if missing := sorted(report["missing_keys"]):
        others = f" It has other names, such as {min(report['unexpected_keys'])}." if report["unexpected_keys"] else ""
        raise ModelError(
            f"The checkpoint lacks {len(missing)} of the model's weights, such as {missing[0]}, and they would be "
            f"random.{others} Save it whole with `save_pretrained`, outside any wrapper."
        )
    if method_of(settings.to_dict()) in DEQUANTIZED:
        _cast(found, getattr(torch, dtype))
    if not adapter:
        return found
    with _reading("adapter", "Check that it is a LoRA adapter of this base model."):
        return adapters.apply(found, adapter, shapes)


def _do_without_hub_kernels(settings: Any) -> None:
    """Has FP8 and MXFP4 weights dequantized as they load, since their kernels come only from the hub."""
    for part in (settings, settings.get_text_config()):
        if part._attn_implementation not in (None, "eager", "sdpa"):
            part._attn_implementation = None
        quantization = getattr(part, "quantization_config", None) or {}
        if quantization.get("quant_method") in DEQUANTIZED:
            quantization["dequantize"] = True


def _cast(model: Any, dtype: torch.dtype) -> None:
    """Casts the weights of a dequantized model, some of which transformers 5.17 leaves in the checkpoint's dtype."""
    kept = list(model._get_dtype_plan(dtype))
    for name, weight in model.named_parameters():
        if weight.is_floating_point() and not any(re.search(pattern, name) for pattern in kept):
            weight.data = weight.data.to(dtype)


def _auto_class(settings: Any, adapter_names: Collection[str]) -> Any:
    """Returns the class to load with: the multimodal one if there is none for text, or if the adapter needs it."""
    if settings.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    remote = "AutoModelForCausalLM" in (getattr(settings, "auto_map", None) or ())
    text_only = remote or type(settings) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    whole = not text_only or any(".language_model." in name for name in adapter_names)
    if whole and type(settings) in transformers.MODEL_FOR_MULTIMODAL_LM_MAPPING:
        return transformers.AutoModelForMultimodalLM
    return transformers.AutoModelForCausalLM
