"""Replays a step as one CUDA graph, in place of the thousands of operations that Python would issue for it."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from evalq.workers.engine.attention.interface import on_device

PLAIN_RUNS = 2  # before a step is captured. They warm it up, and a rare shape is not worth a capture
_MOST = 32  # graphs; each keeps its logits

Step = Callable[..., torch.Tensor]


def rounded_up(size: int, least: int, steps: int = 1) -> int:
    """The next of a few sizes: `steps` of them from each power of two to the next."""
    unit = max(1, (1 << (size - 1).bit_length()) // (2 * steps))
    return max(least, -(-size // unit) * unit)


class Graphs:
    """Steps with one key and equal shapes must issue the same operations on the same memory, and be repeatable."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.clear()

    def clear(self) -> None:
        self._runs: Counter[Hashable] = Counter()
        self._captured: dict[Hashable, tuple[list[torch.Tensor], Callable[[], torch.Tensor]]] = {}
        self._pool: Any = None

    def run(self, key: Hashable, step: Step, arrays: Sequence[NDArray[Any]]) -> torch.Tensor:
        """`step` of the arrays as tensors. The next call may overwrite the result."""
        key = key, *(array.shape for array in arrays)
        if key not in self._captured:
            inputs = [on_device(array.copy(), self._device) for array in arrays]
            self._runs[key] += 1
            if self._runs[key] <= PLAIN_RUNS:
                return step(*inputs)
            if len(self._captured) == _MOST:
                self.clear()
            self._captured[key] = inputs, self._capture(lambda: step(*inputs))
        inputs, replay = self._captured[key]
        for tensor, array in zip(inputs, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array), non_blocking=True)
        return replay()

    def _capture(self, step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        # A step that waits for the device, as experts do on an older card, must fail before a capture has begun.
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        self._pool, graph = self._pool or torch.cuda.graph_pool_handle(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, capture_error_mode="thread_local"):
            output = step()

        def replay() -> torch.Tensor:
            graph.replay()
            return output

        return replay
