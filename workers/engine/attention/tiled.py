"""Attention over a trie, tile by tile, so that memory does not grow with the square of a packed row."""

from collections.abc import Sequence
from typing import Any

import torch

from evalq.workers.engine.attention import sdpa
from evalq.workers.engine.attention.interface import AttentionWindow, ForwardPass, on_device
from evalq.workers.engine.paths import trie
from evalq.workers.engine.paths.kv_cache import KVCache
from evalq.workers.engine.paths.trie import Tile

_View = tuple[slice | torch.Tensor, torch.Tensor]
"""Which slots of the cache a call reads, and its mask."""


def _view(tiles: Sequence[Tile], window: AttentionWindow, groups: int, like: torch.Tensor) -> _View:
    """For tiles of one shape, which are the batch of one call."""
    stack = trie.stack([tile.since(window.earliest(tile.positions.min())) for tile in tiles])
    slots = trie.as_range(stack.keys) or on_device(stack.keys.ravel(), like.device)
    sees, branch, ours, theirs = (
        on_device(array, like.device)
        for array in (stack.sees, stack.branch, stack.positions[..., None], stack.key_positions[:, None])
    )
    visible = sees[branch] & (theirs <= ours)
    if window != AttentionWindow():
        visible &= theirs >= window.earliest(ours)
    return slots, sdpa.additive_mask(visible, groups, like)


def _read(store: torch.Tensor, slots: slice | torch.Tensor, batch: int) -> torch.Tensor:
    """[batch, heads, keys, size]"""
    found = store[slots] if isinstance(slots, slice) else store.index_select(0, slots)
    return found.view(batch, -1, *store.shape[1:]).transpose(1, 2)


class Tiled(ForwardPass):
    """`calls` holds the tiles of each call of attention. Those of a call have equal numbers of tokens."""

    def __init__(
        self,
        cache: KVCache,
        calls: list[list[Tile]],
        positions: torch.Tensor,
        windows: Sequence[AttentionWindow],
        length: int,
    ) -> None:
        super().__init__(positions, windows, length)
        self._cache, self._tiles = cache, calls
        self._views: dict[tuple[Any, ...], list[_View]] = {}

    def _attend(
        self,
        layer: int,
        window: AttentionWindow,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        softmax: sdpa.SoftmaxOptions,
    ) -> torch.Tensor:
        keys, values = self._cache.write(layer, (key.transpose(0, 1), value.transpose(0, 1)))
        heads, kv_heads = len(query), len(key)
        groups, at = heads // kv_heads, 0
        if (kind := (window, groups, query.device, query.dtype)) not in self._views:  # like layers share their masks
            self._views[kind] = [_view(tiles, window, groups, query) for tiles in self._tiles]
        output = query.new_empty(query.shape[1], heads, value.shape[2])
        for slots, mask in self._views[kind]:
            batch, rows = len(mask), mask.shape[2]
            end = at + batch * rows // groups
            stacked = query[:, at:end].unflatten(1, (batch, -1)).transpose(0, 1).reshape(batch, kv_heads, rows, -1)
            mixed = sdpa.whole(stacked, _read(keys, slots, batch), _read(values, slots, batch), mask, softmax)
            # Splitting a dimension is a view in any layout, so this is the only copy.
            by_group = mixed.unflatten(2, (groups, -1)).permute(0, 3, 1, 2, 4)
            output[at:end].view_as(by_group).copy_(by_group)
            at = end
        return output
