"""Scaled dot-product attention on [batch, key heads, rows, size], with soft-capping and attention sinks.

Query heads that share a key head are stacked as further rows, one head after the other, so keys are never repeated.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch


@dataclass(frozen=True)
class SoftmaxOptions:
    """How a layer turns products of queries and keys into weights."""

    scale: float | None = None
    cap: float | None = None
    sinks: torch.Tensor | None = None
    """For each query head, a score that takes part in the softmax and has no value."""


class PartialAttention(NamedTuple):
    """Attention to some of the keys."""

    output: torch.Tensor
    lse: torch.Tensor
    """The log of the sum of the exponentiated scores, in float32, with a last dimension of 1."""

    def merged(self, other: "PartialAttention") -> "PartialAttention":
        """Attention to the keys of both (Juravsky et al. 2024, "Hydragen")."""
        share = (other.lse - self.lse).sigmoid_().to(self.output.dtype)
        return PartialAttention(self.output.lerp(other.output, share), torch.logaddexp(self.lse, other.lse))

    def finished(self, sinks: torch.Tensor | None) -> torch.Tensor:
        if sinks is None:
            return self.output
        by_head = self.lse.reshape(len(self.lse), len(sinks), -1)
        return self.output * (by_head - sinks[:, None]).sigmoid_().view(self.lse.shape).to(self.output.dtype)


def additive_mask(visible: torch.Tensor, groups: int, like: torch.Tensor) -> torch.Tensor:
    """[batch, queries, keys] as [batch, 1, rows, keys], with the queries once for each of `groups` query heads.

    It is finite, so that a row that sees no key gets a log-sum-exp that gives it no weight in a merge.
    """
    batch, queries, keys = visible.shape
    # CUDA's fused kernel needs rows that are aligned.
    mask = like.new_full((batch, groups, queries, -(-keys // 16) * 16), torch.finfo(like.dtype).min / 4)[..., :keys]
    return mask.masked_fill_(visible[:, None], 0.0).flatten(1, 2)[:, None]


def partial(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, softmax: SoftmaxOptions
) -> PartialAttention:
    """Attention with its log-sum-exp. torch's public function does not give that, so this calls its kernels."""
    if softmax.cap is None and query.is_cuda:
        bias = mask.expand(*query.shape[:3], -1)
        kernel = torch.ops.aten._scaled_dot_product_efficient_attention
        output, lse, *_ = kernel(query, key, value, bias, True, scale=softmax.scale)
        return PartialAttention(output, lse[..., : query.shape[2], None])
    if softmax.cap is None and query.is_cpu and key.shape[-1] == value.shape[-1]:
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        output, lse = kernel(query, key, value, attn_mask=mask, scale=softmax.scale)
        return PartialAttention(output, lse[..., None])
    scores = query @ key.mT * (softmax.scale or query.shape[-1] ** -0.5)
    scores = (scores if softmax.cap is None else torch.tanh(scores / softmax.cap) * softmax.cap).float() + mask
    return PartialAttention(scores.softmax(-1).to(value.dtype) @ value, scores.logsumexp(-1, keepdim=True))


def whole(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor, softmax: SoftmaxOptions
) -> torch.Tensor:
    if softmax.cap is not None or softmax.sinks is not None:
        return partial(query, key, value, mask, softmax).finished(softmax.sinks)
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=softmax.scale)
