"""A decoding step over the KV cache in blocks. Its shapes do not depend on what is decoded.

torch 2.11 has no attention that follows a table of blocks and needs no compiler. So the queries go to the keys: each
block is one item of a batch, and a sequence's results are merged by their log-sum-exp, as in Flash-Decoding. What
several sequences share stays in the trie's cache, and is read once for a whole tile of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from evalq.workers.engine.attention import sdpa
from evalq.workers.engine.attention.interface import AttentionWindow, ForwardPass
from evalq.workers.engine.paths.blocks import SPARE_BLOCK, BlockCache
from evalq.workers.engine.paths.trie import Slots

_NEVER = 1 << 40  # a position that no token reaches


def step_arrays(
    cache: BlockCache, tokens: Sequence[int], shared: Slots, rows: int = 0, blocks: int = 0
) -> tuple[Slots, Slots]:
    """What a step needs of each sequence and of each block, padded to `rows` and `blocks`.

    `cache` must have been extended. `shared` is how many tokens of each sequence lie outside it.
    """
    by_row = np.zeros((4, max(rows, len(tokens))), dtype=np.int64)
    by_row[2] = SPARE_BLOCK
    by_row[:, : len(tokens)] = tokens, shared + cache.lengths - 1, *cache.last_places()
    by_block = np.zeros((2, max(blocks, len(cache.owners))), dtype=np.int64)
    by_block[1] = _NEVER
    by_block[:, : len(cache.owners)] = cache.owners, shared[cache.owners] + cache.starts
    return by_row, by_block


@dataclass(frozen=True)
class SharedKeys:
    """What tiles of consecutive sequences read from the trie's cache."""

    layers: list[list[torch.Tensor]]
    slots: torch.Tensor | slice
    """[tiles, keys], or for a single tile a range, which needs no copy."""
    positions: torch.Tensor
    """[tiles, keys]"""
    sees: torch.Tensor
    """[tiles, sequences, keys]"""

    def read(self, layer: int) -> list[torch.Tensor]:
        """Keys and values as [tiles, heads, keys, size]."""
        stores, slots = self.layers[layer], self.slots
        if isinstance(slots, slice):
            return [store[None, slots].transpose(1, 2) for store in stores]
        index = slots.flatten().to(stores[0].device)
        return [store.index_select(0, index).unflatten(0, slots.shape).transpose(1, 2) for store in stores]


class _View:
    """The indexes and masks of a step, which all layers of one kind share."""

    def __init__(self, step: "PagedStep", window: AttentionWindow, groups: int, like: torch.Tensor) -> None:
        device = like.device
        _, positions, self.blocks, self.offsets = step.by_row.to(device)
        self.owners, starts = step.by_block.to(device)
        ours, theirs = positions[self.owners, None], starts[:, None] + torch.arange(step.width, device=device)
        self.mask = sdpa.additive_mask(((theirs <= ours) & (theirs >= window.earliest(ours)))[:, None], groups, like)
        self.membership = (self.owners == torch.arange(len(positions), device=device)[:, None]).float()
        self.membership_like = self.membership.to(like.dtype)
        if shared := step.shared:
            tiles, size, _ = shared.sees.shape
            self.members = torch.arange(tiles * size, device=device).clamp(max=len(positions) - 1).view(tiles, size)
            earliest = window.earliest(positions[self.members, None])
            visible = shared.sees.to(device) & (shared.positions.to(device)[:, None] >= earliest)
            self.shared_mask = sdpa.additive_mask(visible, groups, like)

    def by_sequence(self, by_block: sdpa.PartialAttention) -> sdpa.PartialAttention:
        """Merges each sequence's blocks. The sums are matrix products, as a GPU's `index_add` has no fixed order."""
        lse, shape = by_block.lse.flatten(1), (len(self.membership), *by_block.output.shape[1:])
        top = lse.new_full((shape[0], lse.shape[1]), torch.finfo(lse.dtype).min / 4)
        top.scatter_reduce_(0, self.owners[:, None].expand_as(lse), lse, "amax")
        weights = (lse - top.index_select(0, self.owners)).exp_()
        totals = (self.membership @ weights).clamp_(min=1)  # only a row of padding has less
        shares = weights.div_(totals.index_select(0, self.owners)).to(by_block.output.dtype)
        output = self.membership_like @ (by_block.output * shares.view(by_block.lse.shape)).flatten(1)
        return sdpa.PartialAttention(output.view(shape), totals.log_().add_(top).view(*shape[:-1], 1))


class PagedStep(ForwardPass):
    """One token for each sequence. It reads nothing back from the device, so it can be captured as a graph."""

    def __init__(
        self,
        cache: BlockCache,
        width: int,
        arrays: Sequence[torch.Tensor],
        shared: SharedKeys | None,
        windows: Sequence[AttentionWindow],
        length: int,
    ) -> None:
        """It reads the first `width` tokens of each block. `arrays` are those of `step_arrays`."""
        self.by_row, self.by_block = arrays
        super().__init__(self.by_row[1], windows, length)
        self.tokens, self.width, self.shared, self._cache = self.by_row[0], width, shared, cache
        self._views: dict[tuple[Any, ...], _View] = {}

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
            self._views[kind] = _View(self, window, groups, query)
        view, stores = self._views[kind], self._cache.layers[layer]
        for store, new in zip(stores, (key, value), strict=True):
            store[view.blocks, :, view.offsets] = new.transpose(0, 1)
        keys, values = (store[: len(view.owners), :, : self.width] for store in stores)
        by_row = query.transpose(0, 1).reshape(count, kv_heads, groups, -1)
        found = view.by_sequence(sdpa.partial(by_row.index_select(0, view.owners), keys, values, view.mask, softmax))
        if self.shared:
            keys, values = self.shared.read(layer)
            by_tile = by_row[view.members].permute(0, 2, 3, 1, 4).flatten(2, 3).contiguous()
            parts = sdpa.partial(by_tile, keys, values, view.shared_mask, softmax)
            back = (part.unflatten(2, (groups, -1)).permute(0, 3, 1, 2, 4).flatten(0, 1)[:count] for part in parts)
            found = found.merged(sdpa.PartialAttention(*back))
        return found.finished(softmax.sinks).reshape(count, heads, -1)
