"""Reads logits in float32, for all the positions of a pass at once so that a GPU is not awaited row by row."""

import math
import random
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from evalq.errors import DivergedError
from evalq.tasks.requests import Generate
from evalq.workers.engine.decoding.search import Candidates, Search, fan_out

_SAMPLED_AT_ONCE = 32  # positions; sampling needs several times the memory of their logits


def _check_finite(values: Sequence[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise DivergedError


def _best(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each position's highest logit and its token, as columns. On a CPU, NumPy finds them in a quarter of the time."""
    tokens = (torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1))[:, None]
    return logits.gather(-1, tokens), tokens


@cache
def _token_keys(vocabulary: int, device: torch.device) -> torch.Tensor:
    return torch.from_numpy((np.random.PCG64(0).random_raw(vocabulary) | 1).view(np.int64)).to(device)


def _with_noise(logits: torch.Tensor, steps: Sequence[tuple[Generate, int]]) -> torch.Tensor:
    """Logits whose highest is a sample (the Gumbel-max trick).

    The noise is a hash of seed, step and token, so it is the same in any batch and on any device. Unlike a draw from
    the cumulative distribution, the winner hardly ever changes with the rounding errors that a batch brings.
    """
    device = logits.device
    if most := min(max(request.top_k for request, _ in steps), logits.shape[-1]):
        last = torch.tensor([[min(request.top_k, most) - 1] for request, _ in steps], device=device)
        lowest = logits.topk(most).values.gather(-1, last.clamp(min=0))
        logits = logits.masked_fill((logits < lowest) & (last >= 0), -math.inf)
    keys = torch.tensor([[random.Random(f"{r.seed}/{step}").getrandbits(63) | 1] for r, step in steps], device=device)
    hashes = keys * _token_keys(logits.shape[-1], device)  # the product wraps around
    uniform = (hashes.float().abs_() / 2.0**63).clamp_(max=1 - 2.0**-24)
    temperature, top_p = torch.tensor([[[r.temperature], [r.top_p]] for r, _ in steps], device=device).unbind(1)
    noisy = logits - temperature * uniform.neg_().log1p_().neg_().log_()
    if any(request.top_p < 1 for request, _ in steps):
        probabilities = (logits / temperature).softmax(-1)
        while True:  # ruling out winners that lie outside the nucleus costs less than sorting the vocabulary
            likelier = logits > logits.gather(-1, _best(noisy)[1])
            outside = ((probabilities * likelier).sum(-1, keepdim=True) > top_p) & (top_p < 1)
            if not outside.any():
                break
            noisy.masked_fill_(outside & ~likelier, -math.inf)
    return noisy


def best_next(logits: torch.Tensor, count: int, steps: Sequence[tuple[Generate, int]]) -> list[Candidates]:
    """Each position's `count` best tokens. A single one needs no softmax, and is given a log-probability of 0.

    `steps` has each position's request, and how many tokens it has written. This overwrites `logits` that are sampled.
    """
    logits = logits.float()
    sampled = [at for at, (request, _) in enumerate(steps) if request.temperature]
    for first in range(0, len(sampled), _SAMPLED_AT_ONCE):
        group = sampled[first : first + _SAMPLED_AT_ONCE]
        logits[group] = _with_noise(logits[group], [steps[at] for at in group])
    values, tokens = _best(logits) if count == 1 else logits.topk(min(count, logits.shape[-1]))
    logprobs = (values - logits.logsumexp(-1, keepdim=True) if count > 1 else values - values).tolist()
    _check_finite([best[0] for best in logprobs])
    return [list(zip(*best, strict=True)) for best in zip(logprobs, tokens.tolist(), strict=True)]


def candidates(logits: torch.Tensor, searches: Sequence[Search]) -> list[Candidates]:
    """The best next tokens of each beam of `searches`, less its penalties. This overwrites `logits`."""
    logits = logits.float()
    beams = [(search, beam) for search in searches for beam in search.beams]
    if penalized := [(at, s, beam) for at, (s, beam) in enumerate(beams) if s.request.presence_penalty and beam.tokens]:
        lengths = [len(beam.tokens) for *_, beam in penalized]
        places = np.repeat([at for at, *_ in penalized], lengths), np.concatenate([b.tokens for *_, b in penalized])
        rows, tokens = torch.from_numpy(np.stack(places)).to(logits.device)
        penalties = torch.tensor([search.request.presence_penalty for search, _ in beams], device=logits.device)
        logits[rows, tokens] = logits[rows, tokens] - penalties[rows]  # a token that repeats is assigned the same again
    if suppressed := [(at, token) for at, (search, _) in enumerate(beams) for token in search.suppressed]:
        rows, tokens = torch.tensor(suppressed, device=logits.device).T
        logits[rows, tokens] = -math.inf
    fan = max(fan_out(search.row.beams) for search in searches)
    return best_next(logits, fan, [(search.request, search.written) for search, _ in beams])


def target_scores(logits: torch.Tensor, indexes: Sequence[int], targets: Sequence[int]) -> list[tuple[float, int]]:
    """Each target's log-probability at its index, and the model's own choice there. This overwrites `logits`."""
    index, target = torch.tensor([indexes, targets], device=logits.device)
    top, choices = _best(logits)
    margins = logits[index, target] - top[index, 0]
    logprobs = (margins - logits.sub_(top).exp_().sum(-1).log_()[index]).tolist()
    _check_finite(logprobs)
    return list(zip(logprobs, choices[index, 0].tolist(), strict=True))
