"""Tiny random models of each family, and tokenizers of each kind."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from evalq.workers.engine.loading.load import engine_for, load
from tests import tiny

WINDOW = 64
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": WINDOW}
_MLP = _SIZES | {"intermediate_size": 48}
_GROUPED = _MLP | {"num_key_value_heads": 2, "head_dim": 8}
_SLIDING = _GROUPED | {"sliding_window": 6}
_MIXED = _SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
_GEMMA = _MIXED | {"query_pre_attn_scalar": 4, "tie_word_embeddings": False}
_LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
_LLAMA_4 = {
    "attention_chunk_size": 7, "no_rope_layers": [1, 0], "floor_scale": 10, "attn_scale": 1.0,
    "num_local_experts": 2, "intermediate_size_mlp": 48,
}  # fmt: skip
_LINEAR = {
    "layer_types": ["linear_attention", "full_attention"], "head_dim": 32, "linear_key_head_dim": 8,
    "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
}  # fmt: skip
_EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
}
_BART = {"d_model": 32, "max_position_embeddings": WINDOW, "init_std": 0.2, "decoder_start_token_id": 0} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
}

PACKED = {
    "gpt2": _SIZES,
    "gpt_neox": _MLP,
    "llama": _GROUPED,
    "qwen2": _MIXED | {"use_sliding_window": True},
    "qwen3": _GROUPED,
    "mistral": _SLIDING,
    "gemma": _GROUPED | {"tie_word_embeddings": False},
    "gemma2": _GEMMA | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0},
    "gemma3_text": _GEMMA,
    "phi": _MLP,
    "phi3": _MLP | {"original_max_position_embeddings": WINDOW},
    "opt": _SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2},
    "mixtral": _GROUPED | {"num_local_experts": 4},
    "qwen3_moe": _GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gpt_oss": _MIXED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "llama4_text": _GROUPED | _LLAMA_4,
}
BRANCHED = {
    "lfm2": _GROUPED | {"layer_types": ["conv", "full_attention"], "tie_word_embeddings": False},
    "qwen3_5_text": _GROUPED | _LINEAR,
    "qwen3_next": _GROUPED | _LINEAR | _EXPERTS,
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4, "tie_word_embeddings": False},
}
PADDED = {
    "phi3/longrope": _MLP | {"original_max_position_embeddings": 48, "rope_parameters": _LONGROPE},
}
ENCODER_DECODERS = {
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0},
    "m2m_100": _BART,
    "bart": _BART | {"forced_eos_token_id": None},
}


def model(family="llama", **changes):
    """The same weights at every call."""
    torch.manual_seed(0)
    common = {"vocab_size": 400, "initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 1}
    sizes = (PACKED | BRANCHED | PADDED | ENCODER_DECODERS)[family]
    config = transformers.AutoConfig.for_model(family.partition("/")[0], **common | sizes | changes)
    kind = transformers.AutoModelForSeq2SeqLM if family in ENCODER_DECODERS else transformers.AutoModelForCausalLM
    return kind.from_config(config).eval()


def engine(family="llama", tokenizer=None, **options):
    return engine_for(model(family), tokenizer or tiny.tokenizer(), **options)


@cache
def _pieces():
    trained = Tokenizer(models.BPE(unk_token="<unk>"))
    trained.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    trained.decoder = decoders.Metaspace(prepend_scheme="first")
    text = "Q: What is the capital of France?\nA: Paris\n\nShe was unable to find the kettle, and then he said so."
    alphabet = [chr(code) for code in range(33, 127)]
    special = ["</s>", "<unk>", "<s>", "<|turn|>", "<|done|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=200, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    trained.train_from_iterator([text] * 2, trainer)
    return trained.to_str()


def sentencepiece(marks="<s> $A", **options):
    """As Llama 2's: it adds a start token and a space before a text."""
    trained = Tokenizer.from_str(_pieces())
    trained.post_processor = processors.TemplateProcessing(marks, special_tokens=[("<s>", 2), ("</s>", 0)])
    names = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=trained, **names, **options)


def saved(folder, model, tokenizer=None, **options):
    model.save_pretrained(folder, **options)
    (tokenizer or tiny.tokenizer()).save_pretrained(folder)
    return str(folder)


def loaded(folder, dtype="float32", device="cpu", **options):
    return load(str(folder), str(folder), dtype=dtype, device=device, **options)
