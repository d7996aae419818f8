"""Reads logits in float32, for all the positions of a pass at once so that a GPU is not awaited row by row."""

import math
from collections.abc import Sequence

import torch

from evalq.errors import DivergedError
from evalq.workers.engine.decode import Candidates


def _check_finite(values: Sequence[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise DivergedError


def _best(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each position's highest logit and its token, as columns. On a CPU, NumPy finds them in a quarter of the time."""
    tokens = (torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1))[:, None]
    return logits.gather(-1, tokens), tokens


def best_next(logits: torch.Tensor, count: int) -> list[Candidates]:
    """Each position's `count` best tokens. A single one needs no softmax, and is given a log-probability of 0."""
    logits = logits.float()
    values, tokens = _best(logits) if count == 1 else logits.topk(min(count, logits.shape[-1]))
    logprobs = (values - logits.logsumexp(-1, keepdim=True) if count > 1 else values - values).tolist()
    _check_finite([best[0] for best in logprobs])
    return [list(zip(*best, strict=True)) for best in zip(logprobs, tokens.tolist(), strict=True)]


def target_scores(logits: torch.Tensor, indexes: Sequence[int], targets: Sequence[int]) -> list[tuple[float, int]]:
    """Each target's log-probability at its index, and the model's own choice there. This overwrites `logits`."""
    index, target = torch.tensor([indexes, targets], device=logits.device)
    top, choices = _best(logits)
    margins = logits[index, target] - top[index, 0]
    logprobs = (margins - logits.sub_(top).exp_().sum(-1).log_()[index]).tolist()
    _check_finite(logprobs)
    return list(zip(logprobs, choices[index, 0].tolist(), strict=True))
