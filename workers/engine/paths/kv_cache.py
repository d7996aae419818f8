"""The keys and values of a trie's tokens."""

from collections.abc import Sequence

import numpy as np
import torch

from evalq.workers.engine.hardware import memory
from evalq.workers.engine.paths.trie import Slots


class KVCache:
    """Per layer, keys and values as [slots, heads, size]. The first `used` slots are filled."""

    def __init__(self, capacity: int) -> None:
        self.used = 0
        self.layers: list[list[torch.Tensor]] = []
        self.capacity = capacity
        """The slots that a layer gets when it next needs more."""

    def write(self, layer: int, states: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Put new keys and values after the used slots, and give the layer's whole store."""
        end = self.used + len(states[0])
        if layer == len(self.layers):
            self.layers.append([new[:0] for new in states])
        stores = self.layers[layer]
        for at, new in enumerate(states):
            if end > len(stores[at]):
                larger = memory.reserve(new, self.capacity if end <= self.capacity else end + end // 4, *new.shape[1:])
                larger[: self.used] = stores[at][: self.used]
                stores[at] = larger
            stores[at][self.used : end] = new
        return stores

    def compact(self, kept: Slots) -> None:
        """Move the sorted slots `kept` to the front, and free the rest."""
        settled = int((kept == np.arange(len(kept))).sum())
        if settled < len(kept):
            moved = torch.from_numpy(kept[settled:])
            for stores in self.layers:
                moved = moved.to(stores[0].device)
                for store in stores:
                    store[settled : len(kept)] = store.index_select(0, moved)
        self.used = len(kept)
