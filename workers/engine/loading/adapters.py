"""Applies a peft adapter to its base, so that the result computes what peft's unmerged model does."""

import re
from collections import Counter
from typing import Any

import peft
import torch

TensorShapes = dict[str, torch.Size]


def shapes_of(folder: str) -> TensorShapes:
    return {name: weight.shape for name, weight in peft.load_peft_weights(folder, device="cpu").items()}


def apply(base: Any, folder: str, shapes: TensorShapes) -> Any:
    """Returns `base` with the adapter applied. Raises `ValueError` unless all of the adapter's weights fit it."""
    config = peft.PeftConfig.from_pretrained(folder)
    needs_wrapper = config.peft_type in ("XLORA", "POLY") or getattr(config, "alora_invocation_tokens", None)
    if config.is_prompt_learning or needs_wrapper:
        raise ValueError("what it does depends on the prompt, as in prefix tuning or activated LoRA")
    if (size := _vocabulary_size(base, config, shapes)) != len(base.get_input_embeddings().weight):
        torch.manual_seed(0)  # for new rows that the adapter does not fill
        base.resize_token_embeddings(size)
    adapted = peft.PeftModel(base, config)
    renamed = getattr(base, "_checkpoint_conversion_mapping", None)
    report = adapted.load_adapter(folder, "default", torch_device="cpu", key_mapping=renamed)
    unexpected = [name for name in report.unexpected_keys if not _is_copy(name, shapes)]
    unplaced = f"the base has no place for {min(unexpected)}" if unexpected else ""
    if missing := report.missing_keys:
        raise ValueError(f"it lacks {len(missing)} of its weights, such as {missing[0]}; {unplaced}".rstrip("; "))
    if unplaced:
        raise ValueError(unplaced)
    return adapted.merge_and_unload() if _merges_exactly(base, config) else base


def _is_copy(name: str, shapes: TensorShapes) -> bool:
    """Whether a weight is one of the two spare copies that peft saves of a resized layer in `modules_to_save`."""
    own = re.sub(r"\.(original_module|modules_to_save)\.", ".", name)
    return own != name and own in shapes


def _vocabulary_size(base: Any, config: Any, shapes: TensorShapes) -> int:
    """The number of embeddings that the adapter was trained with, which differs if tokens were added."""
    ends = base.get_input_embeddings(), base.get_output_embeddings()
    names = [name.rpartition(".")[2] for name, module in base.named_modules() if module in ends]
    for part, axis in (("weight", 0), ("base_layer.weight", 0), ("lora_B.weight", 0), ("lora_embedding_A", 1)):
        for key, shape in shapes.items():
            if key.endswith(tuple(f".{name}.{part}" for name in names)):
                return shape[axis]
    trained = getattr(config, "trainable_token_indices", None) or []
    tokens = [token for listed in trained.values() for token in listed] if isinstance(trained, dict) else trained
    return int(max([len(ends[0].weight), *(token + 1 for token in tokens)]))


def _merges_exactly(model: Any, config: Any) -> bool:
    """Whether merging changes no result. 16 bits round small updates away, and a tied weight would change twice."""
    plain = config.peft_type == "LORA" and not config.lora_bias
    if not plain or model.dtype != torch.float32 or getattr(model, "is_quantized", False):
        return False
    users = Counter(weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False))
    layers = [layer for layer in model.modules() if type(layer).__module__.startswith("peft.")]
    return all(users[weight.data_ptr()] == 1 for layer in layers for weight in layer.parameters())
