"""What the engine asks of a forward pass and its cache, and the memory that they may use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from evalq.workers.engine.tokenizing.rows import TokenRow

_MIB = 1 << 20


def _key_size(layer: Any) -> int:
    """The numbers in one token's keys, by the config of a layer."""
    heads = getattr(layer, "num_attention_heads", 1)
    head_size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return int((getattr(layer, "num_key_value_heads", None) or heads) * head_size)


@dataclass(frozen=True)
class Budget:
    """The limits that keep a path within its device's memory."""

    cached: int
    """Tokens in the cache. A single row may exceed it."""
    step: int
    """Tokens in one forward pass."""
    logits: int
    """Positions whose logits exist at once."""
    tile: int
    """The most tokens in one call of attention. A quarter as many are enough to be worth a call."""
    seated: int = 0
    """Tokens in the seats of sequences that decode at length."""

    @classmethod
    def of(cls, model: Any) -> "Budget":
        config = model.config.get_text_config()
        layers = config.per_layer_config if config.is_heterogeneous else [config] * config.num_hidden_layers
        token_bytes = 2 * sum(map(_key_size, layers)) * model.dtype.itemsize
        logit_bytes = 4 * config.vocab_size
        if model.device.type != "cuda":  # more logits to a pass, or fewer tokens, are no quicker here
            cached = min(max(208 * _MIB // token_bytes, 2048), 8192)
            return cls(cached, 1024, max(40 * _MIB // logit_bytes, 64), tile=256, seated=4 * cached)
        torch.cuda.empty_cache()  # what loading has left would not count as free
        free = min(torch.cuda.mem_get_info(device)[0] for device in {weight.device for weight in model.parameters()})
        return cls(
            cached=min(max(free // 3 // token_bytes, 1024), 65536),
            step=min(max(free // 8 // (64 * config.hidden_size), 256), 8192),
            logits=min(max(free // 16 // logit_bytes, 16), 2048),
            tile=4096,
            seated=min(free // 4 // token_bytes, 1 << 19),
        )

    def halved(self) -> "Budget | None":
        smaller = replace(self, **{name: max(1, size // 2) for name, size in vars(self).items()})
        return smaller if self.cached > 1 else None


@dataclass(frozen=True)
class LogitsChunk:
    """Logits at some of the wanted positions."""

    logits: torch.Tensor
    """[positions, vocabulary]"""
    uses: list[tuple[int, int, int]]
    """Each is (row, which of its wanted positions, index into `logits`)."""


class ForwardPath(Protocol):
    """A way to run a model, with its KV cache. It keeps a list of live sequences: those that still generate."""

    name: str
    computed: int
    """Tokens run through the model so far, padding included."""

    def order(self, rows: Sequence[TokenRow]) -> list[TokenRow]: ...

    def take(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        """The first rows, to start now: at least one if nothing is live.

        A row that generates may be cut short. The rest of its prompt is then for `step`.
        """

    def prefill(self, rows: Sequence[TokenRow]) -> Iterator[LogitsChunk]:
        """Run the rows. Those that generate join the end of the live list, in order."""

    def keep(self, live: Sequence[int]) -> None:
        """Make these the live list. An index may repeat, for beams."""

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        """Add one token to each live sequence, and give the logits that follow it."""

    def reset(self, budget: Budget) -> None:
        """Drop everything that is cached."""
