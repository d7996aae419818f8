"""Which instances are evaluated, and which demonstrations each one sees."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import filterfalse, islice, tee


def shuffled(size: int, seed: int, purpose: str) -> Iterator[int]:
    """A seeded permutation of `range(size)` that costs only as much as is taken from it.

    It rests on `random()` alone, the one method whose sequence Python promises to keep between versions.
    """
    rng = random.Random(f"{seed}/{purpose}")
    moved: dict[int, int] = {}
    for first in range(size):
        pick = first + int(rng.random() * (size - first))
        yield moved.get(pick, pick)
        moved[pick] = moved.pop(first, first)


def block_draws(
    instances: int, pool: int, k: int, *, seed: int, block: int, clashes: Callable[[int, int], bool] | None = None
) -> list[list[int]]:
    """For each instance, the first k of its block's shuffle of the pool that do not clash with it."""
    draws: list[list[int]] = []
    for number, start in enumerate(range(0, instances, block)):
        members = range(start, min(start + block, instances))
        orders = tee(shuffled(pool, seed, f"block {number}"), len(members))
        for position, order in zip(members, orders, strict=True):
            allowed = filterfalse(partial(clashes, position), order) if clashes else order
            draws.append(list(islice(allowed, k)))
    return draws


def renumbered(draws: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """The demonstrations that any draw uses, and the draws as positions among those. A shard then holds each once."""
    used = sorted({shot for draw in draws for shot in draw})
    place = {shot: at for at, shot in enumerate(used)}
    return used, [[place[shot] for shot in draw] for draw in draws]


def lm_eval_draws(
    instances: int, pool: int, k: int, *, seed: int, equal: Callable[[int, int], bool] | None
) -> list[list[int]]:
    """lm-eval's draws: one generator for the whole task. With `equal`, one spare is drawn and equal rows go."""
    rng = random.Random(seed)
    count = min(pool, k + 1 if equal and k else k)
    draws = []
    for position in range(instances):
        shots = [shot for shot in rng.sample(range(pool), count) if not (equal and equal(position, shot))][:k]
        if equal and len(shots) < k:  # the pool holds the row more than once
            others = [shot for shot in range(pool) if not equal(position, shot)]
            shots = rng.sample(others, min(k, len(others)))
        draws.append(shots)
    return draws
