"""evalq's attention, plugged into stock transformers models as an attention implementation.

The model computes queries, keys and values as always. A `ForwardPass` keeps the keys and values and decides
who sees which, so transformers builds neither a cache nor a mask.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from evalq.workers.engine.attention.sdpa import SoftmaxOptions

NAME = "evalq_trie"


class UnsupportedError(Exception):
    """The model's attention does something that this one does not."""


@dataclass(frozen=True)
class AttentionWindow:
    """How far back a layer attends: within a sliding window, within the token's chunk, or to everything."""

    size: int | None = None
    chunk: int | None = None

    def earliest(self, positions: Any) -> Any:
        """The first position that each of `positions`, an array or a tensor, may see."""
        if self.size:
            return positions - (self.size - 1)
        return positions - positions % self.chunk if self.chunk else positions * 0


def attention_windows(config: Any, length: int) -> list[AttentionWindow]:
    """Returns each layer's attention window in a context of `length` tokens. Refuses what a trie would get wrong."""
    window, chunk = getattr(config, "sliding_window", None), getattr(config, "attention_chunk_size", None)
    windows = {
        "full_attention": AttentionWindow(),
        "sliding_attention": AttentionWindow(size=window if window and window < length else None),
        "chunked_attention": AttentionWindow(chunk=chunk),
    }
    kinds = getattr(config, "layer_types", None)
    if set(kinds or ()) - set(windows) or (chunk and not kinds):
        raise UnsupportedError("it has layers other than plain attention")
    return [windows[kind] for kind in kinds or ["sliding_attention"] * config.num_hidden_layers]


def on_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Returns the array as a tensor on the device. A copy to a GPU is queued, so the host does not wait."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


class ForwardPass(ABC):
    """One forward pass of a row of tokens. Layers are told apart by the order in which they call."""

    def __init__(self, positions: torch.Tensor, windows: Sequence[AttentionWindow], length: int) -> None:
        self.wanted: torch.Tensor | None = None
        """The tokens whose logits are wanted, if not all."""
        self.positions = positions
        self._windows, self._length, self._calls = windows, length, 0

    @contextmanager
    def attending(self) -> Iterator[None]:
        """Takes the calls of attention of the model that runs within it."""
        reset = current.set(self)
        try:
            # Not cuDNN's kernel: it makes a new plan for each shape, and hardly two tiles have the same.
            with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
                yield
        finally:
            current.reset(reset)
        if self._calls != len(self._windows):
            raise UnsupportedError("it does not use transformers' attention interface in every layer")

    def run(self, model: Any, tokens: torch.Tensor, wanted: NDArray[np.int64] | None = None) -> torch.Tensor:
        """The logits at `wanted`, or at every token."""
        self.wanted = None if wanted is None else on_device(wanted, tokens.device)
        with self.attending():
            # `wanted` stays an array: accelerate would move a tensor to the first GPU, and the head is on the last.
            logits: torch.Tensor = model(
                input_ids=tokens[None],
                position_ids=self.positions[None],
                use_cache=False,
                logits_to_keep=0 if wanted is None else wanted,
            ).logits[0]
        if len(logits) != len(tokens if wanted is None else wanted):
            raise UnsupportedError("it cannot leave out logits")
        return logits

    def attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, options: dict[str, Any]
    ) -> torch.Tensor:
        """[heads, tokens, size] in, [tokens, heads, size] out."""
        layer, self._calls = self._calls, self._calls + 1
        window = options.get("sliding_window")
        window = window if window and window < self._length else None
        if layer >= len(self._windows) or window != self._windows[layer].size:
            raise UnsupportedError("its attention window is not the one in its config")
        if any(options.get(name) is not None for name in ("position_bias", "alibi", "head_mask")):
            raise UnsupportedError("its attention has a bias")
        softmax = SoftmaxOptions(options.get("scaling"), options.get("softcap"), options.get("s_aux"))
        return self._attend(layer, self._windows[layer], query, key, value, softmax)

    @abstractmethod
    def _attend(
        self,
        layer: int,
        window: AttentionWindow,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        softmax: SoftmaxOptions,
    ) -> torch.Tensor: ...


current: ContextVar[ForwardPass] = ContextVar("pass")


def _rescaled(module: Any, query: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Returns Llama 4's queries scaled by their positions. The model has scaled them by their indexes in the row."""
    both = torch.stack([positions.to(query.device), torch.arange(len(positions), device=query.device)])
    right, applied = torch.log1p(torch.floor((both.float() + 1) / module.floor_scale)) * module.attn_scale + 1
    return torch.mul(query, (right / applied)[:, None]).to(query.dtype)


def _attention(
    module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    forward = current.get()
    if vars(module).get("attn_temperature_tuning") and not module.use_rope:
        query = _rescaled(module, query, forward.positions)
    if len(query) > 1:  # a hybrid's step, with one token to a row
        query, key, value = (part[:, :, 0].transpose(0, 1) for part in (query, key, value))
        return forward.attend(query, key, value, options)[:, None], None
    return forward.attend(query[0], key[0], value[0], options)[None], None


AttentionInterface.register(NAME, _attention)
