"""The machine's matrix-multiply rate, and the operations that scoring cannot avoid."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import common_length


def matmul_rate(device: str = "cpu", dtype: torch.dtype = torch.float32, size: int = 2048) -> float:
    """Operations a second in one large product, by the quickest library that torch has for it."""
    left, right = (torch.randn(size, size, device=device, dtype=dtype) for _ in range(2))
    products: list[Callable[[], torch.Tensor]] = [lambda: left @ right]
    if device == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(right, size)
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(left, packed, None, "none", [], ""))

    def seconds(product: Callable[[], torch.Tensor]) -> float:
        start = time.perf_counter()
        product()[0, 0].item()  # waits for a GPU
        return time.perf_counter() - start

    return 2 * size**3 / min(seconds(product) for product in products for _ in range(8))


def memory_rate(device: str) -> float:
    """Bytes a second in reading a large tensor."""
    numbers, times = torch.ones(1 << (28 if device == "cuda" else 25), device=device), []
    for _ in range(5):
        start = time.perf_counter()
        numbers.sum().item()
        times.append(time.perf_counter() - start)
    return numbers.nbytes / min(times)


def needed_operations(config: Any, rows: Sequence[TokenRow]) -> float:
    """Those of a GPT-2 or Llama on the rows' trie, with the last MLP and the head only where a token is scored."""
    width, heads, layers = config.hidden_size, config.num_attention_heads, config.num_hidden_layers
    gated = getattr(config, "intermediate_size", None)
    mlp = 3 * width * gated if gated else 8 * width * width
    projections = 2 * width * width * (1 + getattr(config, "num_key_value_heads", heads) / heads)

    tokens = pairs = 0
    scored: set[int] = set()
    before: tuple[int, ...] = ()
    nodes: list[int] = []
    for row in sorted(rows, key=lambda row: row.tokens):
        shared, length = common_length(before, row.tokens), len(row.tokens)
        before, nodes = row.tokens, [*nodes[:shared], *range(tokens, tokens + length - shared)]
        tokens += length - shared
        pairs += sum(range(shared + 1, length + 1))
        scored.update(nodes[row.first_wanted :])
    everywhere = tokens * (layers * projections + (layers - 1) * mlp) + pairs * layers * 2 * width
    return float(2 * (everywhere + len(scored) * (mlp + width * config.vocab_size)))
