"""A decoding step whose shapes do not depend on what is decoded.

Each sequence has a seat, where its own keys and values lie side by side. What it has in common with others stays in
the trie's cache. A layer attends once to all seats and once to that cache, and merges the two.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from evalq.workers.engine.attention import sdpa
from evalq.workers.engine.attention.interface import AttentionWindow, ForwardPass, on_device
from evalq.workers.engine.hardware import memory
from evalq.workers.engine.paths.kv_cache import KVCache
from evalq.workers.engine.paths.trie import Slots


class Seats:
    """Per layer, keys and values as [seats, heads, length, size], cut from memory for `capacity` tokens."""

    def __init__(self, capacity: int) -> None:
        self.layers: list[list[torch.Tensor]] = []
        self.count = self.length = 0
        self._capacity = capacity
        self._memory: list[list[torch.Tensor]] = []

    def arrange(self, count: int, length: int) -> None:
        """Empty seats of another shape, at the same addresses. A masked NaN would still spread, so they are zeroed."""
        for store in self._stores():
            store.zero_()
        self.count, self.length, self.layers = count, length, []

    def _stores(self) -> Iterator[torch.Tensor]:
        return (store for stores in self.layers for store in stores)

    def fill(self, seat: int, cache: KVCache, slots: Slots) -> None:
        """Start a seat with these places of `cache`."""
        self._memory = self._memory or [
            [memory.reserve(store, self._capacity, *store.shape[1:]) for store in stores] for stores in cache.layers
        ]
        self.layers = self.layers or [[self._cut(whole) for whole in stores] for stores in self._memory]
        index = torch.from_numpy(slots)
        for ours, theirs in zip(self.layers, cache.layers, strict=True):
            index = index if index.device == ours[0].device else on_device(slots, ours[0].device)
            for store, source in zip(ours, theirs, strict=True):
                store[seat, :, : len(slots)] = source.index_select(0, index).transpose(0, 1)

    def _cut(self, whole: torch.Tensor) -> torch.Tensor:
        return whole[: self.count * self.length].view(self.count, whole.shape[1], self.length, -1)

    def copy(self, source: int, target: int, length: int) -> None:
        for store in self._stores() if length else ():
            store[target, :, :length] = store[source, :, :length]


class SeatedStep(ForwardPass):
    """One token for each of the first seats. It reads nothing back from the device, so it can be captured."""

    def __init__(
        self,
        caches: tuple[Seats, KVCache],
        width: int,
        inputs: Sequence[torch.Tensor],
        windows: Sequence[AttentionWindow],
        length: int,
    ) -> None:
        """It reads the first `width` tokens of each seat. `inputs` are each seat's position and number of tokens, and
        for the first places of the trie's cache, which seats see them and their positions."""
        super().__init__(inputs[0], windows, length)
        self._seats, self._shared = caches
        self._width, self._inputs = width, inputs
        self._views: dict[tuple[Any, ...], list[torch.Tensor]] = {}

    def _view(self, window: AttentionWindow, groups: int, like: torch.Tensor) -> list[torch.Tensor]:
        """Where the new keys go, and the two masks."""
        positions, filled, sees, key_positions = (tensor.to(like.device) for tensor in self._inputs)
        earliest = window.earliest(positions)[:, None]
        back = filled[:, None] - torch.arange(self._width, device=like.device)
        own = (back >= 0) & (positions[:, None] - back >= earliest)
        shared = sees & (key_positions >= earliest)
        masks = sdpa.additive_mask(own[:, None], groups, like), sdpa.additive_mask(shared[None], groups, like)
        return [torch.arange(len(filled), device=like.device), filled, *masks]

    def _attend(
        self,
        layer: int,
        window: AttentionWindow,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        softmax: sdpa.SoftmaxOptions,
    ) -> torch.Tensor:
        heads, count, kv_heads = len(query), query.shape[1], len(key)
        groups = heads // kv_heads
        if (kind := (window, groups, query.device, query.dtype)) not in self._views:
            self._views[kind] = self._view(window, groups, query)
        seats, filled, own_mask, shared_mask = self._views[kind]
        keys, values = self._seats.layers[layer]
        keys[seats, :, filled], values[seats, :, filled] = key.transpose(0, 1), value.transpose(0, 1)
        by_seat = query.transpose(0, 1).reshape(count, kv_heads, groups, -1)
        found = sdpa.partial(
            by_seat, keys[:count, :, : self._width], values[:count, :, : self._width], own_mask, softmax
        )
        if places := shared_mask.shape[-1]:
            keys, values = (store[None, :places].transpose(1, 2) for store in self._shared.layers[layer])
            shared = sdpa.partial(query.reshape(1, kv_heads, groups * count, -1), keys, values, shared_mask, softmax)
            found = found.merged(
                sdpa.PartialAttention(*(t[0].unflatten(1, (groups, count)).permute(2, 0, 1, 3) for t in shared))
            )
        return found.finished(softmax.sinks).reshape(count, heads, -1)
