"""Stands in for a CUDA graph on a CPU: it repeats a step's operations on the same memory, and none of its Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from evalq.workers.engine.paths.graphs import Graphs

WAITS = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal", "masked_select", "_unique2"}
"""Operations whose result the host must read."""


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation.overloadpacket.__name__ in WAITS:
            raise RuntimeError(f"{operation} waits for the device")
        result = operation(*arguments, **options or {})
        self.operations.append((operation, arguments, options or {}, result))
        return result


class Replayed(Graphs):
    def __init__(self, device=None):
        super().__init__(torch.device("cpu"))
        self.captures = self.replays = 0

    def _capture(self, step):
        with Recording() as recording:
            output = step()
        self.captures += 1

        def replay():
            self.replays += 1
            for operation, arguments, options, result in recording.operations:
                for old, new in zip(tree_leaves(result), tree_leaves(operation(*arguments, **options)), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)
            return output

        return replay
