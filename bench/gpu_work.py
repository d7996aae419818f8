"""Models and requests for the GPU benchmark, made from nothing but a seed so that it runs with no network."""

import random
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from evalq.tasks.requests import Generate, Request, Score

SHAPES = {
    # width, MLP, layers, heads, key heads, vocabulary: Llama 3.2 1B, Llama 3.1 8B, and two for a CPU
    "1b": (2048, 8192, 16, 32, 8, 128256),
    "8b": (4096, 14336, 32, 32, 8, 128256),
    "narrow": (128, 256, 32, 8, 2, 500),  # as many operations as 8b
    "tiny": (32, 64, 2, 4, 2, 500),
}


OTHERS = {
    "mixture": ("qwen3_moe", {"num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 768}),
    "hybrid": ("qwen3_5_text", {"head_dim": 256, "num_attention_heads": 8, "num_key_value_heads": 2}),
}
"""Other families, at the sizes of 1b on a GPU."""


def config(shape: str, device: str = "cuda") -> Any:
    family, changes = OTHERS.get(shape, ("llama", {}))
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    like = shape if shape in SHAPES else "1b" if device == "cuda" else "tiny"
    sizes = dict(zip((*names, "vocab_size"), SHAPES[like], strict=True)) | changes
    if shape == "hybrid" and like == "tiny":
        sizes |= {"num_hidden_layers": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
    return transformers.AutoConfig.for_model(
        family, **sizes, max_position_embeddings=1 << 18, bos_token_id=0, eos_token_id=0
    )


def network(shape: str, device: str, dtype: torch.dtype) -> Any:
    torch.manual_seed(0)
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config(shape, device), dtype=dtype).eval()


def samples(prompts: int, each: int, length: int, limit: int, vocabulary: int) -> list[Generate]:
    """Several samples of each of some random prompts, with a reasoning model's settings."""
    rng = random.Random(0)
    texts = ["".join(f" {rng.randrange(2, vocabulary)}" for _ in range(length)) for _ in range(prompts)]
    return [
        Generate((texts[seed // each],), (), limit, temperature=0.6, top_p=0.95, seed=seed)
        for seed in range(prompts * each)
    ]


def numbers(vocabulary: int) -> Any:
    """A tokenizer that reads each number as the token with that id."""
    words = Tokenizer(models.WordLevel({"</s>": 0, "a": 1} | {f" {n}": n for n in range(2, vocabulary)}, "a"))
    words.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
    words.decoder = decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>", pad_token="</s>")


@dataclass(frozen=True)
class Work:
    """Random tokens in the shape of a benchmark. Lengths are means, and vary by half either way."""

    title: str
    k: int
    context: int
    answer: int
    options: int
    """0 for a benchmark that generates."""
    target: float

    def requests(self, instances: int, vocabulary: int) -> list[Request]:
        rng = random.Random(0)

        def text(mean: int) -> str:
            length = rng.randint(-(-mean // 2), mean * 3 // 2)
            return "".join(f" {rng.randrange(2, vocabulary)}" for _ in range(length))

        requests: list[Request] = []
        for at in range(instances):
            if at % 32 == 0:
                shots = "".join(text(self.context + self.answer) for _ in range(self.k))
            context = (shots + text(self.context),)
            requests += [Score(context, text(self.answer)) for _ in range(self.options)]
            if not self.options:
                requests.append(Generate(context, (), self.answer))
        return requests


WORK = {
    "lambada": Work("like LAMBADA, k = 0", 0, 80, 1, 1, target=1),
    "hellaswag": Work("like HellaSwag, k = 0", 0, 30, 14, 4, target=1),
    "nq": Work("like Natural Questions, k = 0", 0, 15, 8, 0, target=1),
    "hellaswag-shared": Work("like HellaSwag, k = 20, shared", 20, 30, 14, 4, target=15),
    "nq-shared": Work("like Natural Questions, k = 64, shared", 64, 15, 8, 0, target=15),
    "decoding": Work("64 new tokens, k = 0", 0, 30, 64, 0, target=3),
}
