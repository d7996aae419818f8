"""What the engine asks of a forward pass and its cache, and the memory that they may use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch

from evalq.workers.engine.tokenizing.rows import TokenRow

_MIB = 1 << 20
_LONG_CONTEXT = 16384


def _key_size(layer: Any) -> int:
    """The numbers in one token's keys, by the config of a layer."""
    heads = getattr(layer, "num_attention_heads", 1)
    head_size = getattr(layer, "head_dim", None) or layer.hidden_size // heads
    return int((getattr(layer, "num_key_value_heads", None) or heads) * head_size)


def token_bytes(config: Any, dtype: torch.dtype) -> int:
    """The memory of one token's keys and values, if every layer attends."""
    config = config.get_text_config()
    layers = config.per_layer_config if config.is_heterogeneous else [config] * config.num_hidden_layers
    return 2 * sum(map(_key_size, layers)) * dtype.itemsize


@dataclass(frozen=True)
class Budget:
    """The limits that keep a path within its device's memory."""

    cached: int
    """Tokens in the cache of prompts. A single row may exceed it."""
    step: int
    """Tokens in one forward pass."""
    logits: int
    """Positions whose logits exist at once."""
    tile: int
    """The most tokens in one call of attention. A quarter as many are enough to be worth a call."""
    paged: int = 1024
    """Tokens in the blocks of the sequences that decode. A single sequence may exceed it."""
    block: int = 32
    """Tokens in a block."""

    @classmethod
    def of(cls, model: Any) -> "Budget":
        if model.device.type != "cuda":  # more logits to a pass, or fewer tokens, are no quicker here
            cached = min(max(208 * _MIB // token_bytes(model.config, model.dtype), 2048), 8192)
            logits = max(40 * _MIB // (4 * model.config.get_text_config().vocab_size), 64)
            return cls(cached, 1024, logits, tile=256, paged=4 * cached)
        torch.cuda.empty_cache()  # what loading has left would not count as free
        free = min(torch.cuda.mem_get_info(device)[0] for device in {weight.device for weight in model.parameters()})
        return cls.of_gpu(model.config, model.dtype, free)

    @classmethod
    def of_gpu(cls, config: Any, dtype: torch.dtype, free: int) -> "Budget":
        """For `free` bytes. The blocks get what prompts, activations, logits and a margin leave."""
        token, config = token_bytes(config, dtype), config.get_text_config()
        activation, logit = 64 * config.hidden_size, 4 * config.vocab_size
        cached = min(max(free // 5 // token, 1024), 65536)
        step = min(max(free // 8 // activation, 256), 8192)
        logits = min(max(free // 32 // logit, 16), 2048)
        left = free * 9 // 10 - cached * token - step * activation - 4 * logits * logit
        return cls(cached, step, logits, tile=4096, paged=min(max(left // token, 1024), 1 << 21), block=128)

    def step_after(self, context: int) -> int:
        """Tokens in a pass that ends a row of `context` tokens. Its masks hold a number for each pair of the two."""
        return max(1, self.step * _LONG_CONTEXT // max(context, _LONG_CONTEXT))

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

    @property
    def has_room(self) -> bool:
        """Whether more sequences could join the live ones, and would be worth it."""

    @property
    def overflows(self) -> bool:
        """Whether the next step would pass the budget, so that a live sequence has to wait."""

    def order(self, rows: Sequence[TokenRow], budget: Budget) -> list[TokenRow]:
        """The rows in the order in which they run best. Any thread may call it."""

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
