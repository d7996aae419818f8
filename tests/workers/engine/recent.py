"""Tiny random models in the shapes of recent checkpoints, most of which hold a vision tower too."""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

_TEXT = {
    "vocab_size": 400, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4,
    "num_key_value_heads": 2, "head_dim": 8, "max_position_embeddings": 64, "initializer_range": 0.2,
    "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 1, "tie_word_embeddings": False,
}  # fmt: skip
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
_SLIDING = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA_4 = _TEXT | {
    "num_hidden_layers": 4, "sliding_window": 6, "layer_types": _SLIDING["layer_types"] * 2, "global_head_dim": 16,
    "num_kv_shared_layers": 2, "vocab_size_per_layer_input": 400, "hidden_size_per_layer_input": 8,
}  # fmt: skip
_YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 16}
_MINISTRAL_3 = _TEXT | {"model_type": "ministral3", "rope_parameters": _YARN | {"llama_4_scaling_beta": 0.1}}
_MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}}
_QWEN_3_5 = _TEXT | {
    "layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 8, "linear_value_head_dim": 8,
    "linear_num_key_heads": 2, "linear_num_value_heads": 4, "head_dim": 32, **_MROPE,
}  # fmt: skip


def _with_vision(text, vision):
    return {"text_config": text, "vision_config": vision, "tie_word_embeddings": False, "initializer_range": 0.2}


CONFIGS = {
    "gemma4_text": _GEMMA_4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 0},
    "gemma4": _with_vision(_GEMMA_4, _VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8}),
    "mistral3": _with_vision(_TEXT | {"model_type": "mistral"}, _VISION | {"head_dim": 8, "image_size": 32}),
    "mistral3/ministral3": _with_vision(_MINISTRAL_3, _VISION | {"head_dim": 8, "image_size": 32}),
    "llava": _with_vision(_TEXT | {"model_type": "llama"}, _VISION),
    "qwen2_5_vl": _with_vision(_TEXT | _MROPE, _QWEN_VISION),
    "qwen3_vl": _with_vision(_TEXT | _MROPE, _QWEN_VISION | {"deepstack_visual_indexes": []}),
    "olmo3": _TEXT | _SLIDING,
    "qwen3_5": _with_vision(_QWEN_3_5, _QWEN_VISION),
    "gpt_oss": _TEXT | _SLIDING | {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_parameters": _YARN},
}
BRANCHED = ("qwen3_5",)


def model(name):
    """In the class that its makers save, with the same weights at every call."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name.partition("/")[0], **json.loads(json.dumps(CONFIGS[name])))
    whole = "vision_config" in CONFIGS[name]
    kind = transformers.AutoModelForImageTextToText if whole else transformers.AutoModelForCausalLM
    return kind.from_config(config).eval()


def rewrite(folder, change, **config):
    """Save each weight as the weights that `change(name, weight)` gives, and add to the config."""
    file, settings = Path(folder, "model.safetensors"), Path(folder, "config.json")
    weights = {name: new.clone() for pair in load_file(file).items() for name, new in change(*pair).items()}
    file.unlink()
    save_file(weights, file, {"format": "pt"})
    settings.write_text(json.dumps(json.loads(settings.read_text()) | config))


def as_fp8(folder, block):
    """Quantize in blocks as Qwen 3 is published, or with `block` None by whole weights as Ministral 3 is.

    Gives the change that rounds a float checkpoint in the same way.
    """

    def quantized(name, weight):
        if not name.endswith("_proj.weight") or "vision" in name:
            return {name: weight}
        if block is None:
            scales = {
                f"{name}_scale_inv": torch.tensor(0.25),
                name.replace("weight", "activation_scale"): torch.ones(()),
            }
        else:
            scales = {f"{name}_scale_inv": torch.full([size // block for size in weight.shape], 0.25)}
        return {name: (weight * 4).to(torch.float8_e4m3fn)} | scales

    def rounded(name, weight):
        stored = quantized(name, weight)
        return {name: stored[name].float() / 4 if len(stored) > 1 else weight}

    scheme = {"activation_scheme": "dynamic" if block else "static", "weight_block_size": block and [block, block]}
    rewrite(folder, quantized, quantization_config={"quant_method": "fp8"} | scheme)
    return rounded


def as_mxfp4(folder):
    """Give gpt-oss random experts of four bits, as it is published. Gives the change that sets the same in floats."""
    values = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    experts = {}

    def quantized(name, weight):
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            return {name: weight}
        count, inputs, outputs = weight.shape
        codes = torch.randint(16, (count, outputs, inputs), generator=torch.Generator().manual_seed(len(experts)))
        experts[name] = (torch.cat([values, -values])[codes] / 16).transpose(1, 2).contiguous()
        blocks = (codes[..., 0::2] | codes[..., 1::2] << 4).to(torch.uint8).unflatten(-1, (-1, 16))
        return {f"{name}_blocks": blocks, f"{name}_scales": torch.full(blocks.shape[:-1], 127 - 4, dtype=torch.uint8)}

    rewrite(folder, quantized, quantization_config={"quant_method": "mxfp4"})
    return lambda name, weight: {name: experts.get(name, weight)}


QUANTIZED = {
    "fp8 in blocks": ("olmo3", lambda folder: as_fp8(folder, 16)),
    "fp8 by weight": ("mistral3/ministral3", lambda folder: as_fp8(folder, None)),
    "mxfp4": ("gpt_oss", as_mxfp4),
}
