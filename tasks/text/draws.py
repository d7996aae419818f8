"""Gives each instance of a text benchmark its demonstrations, by the task's rule and the protocol's sampler."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from evalq.errors import InputError
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.splits import Rows
from evalq.tasks.prompting.shots import block_draws, lm_eval_draws
from evalq.tasks.text.definition import Example


@dataclass(frozen=True)
class Drawing:
    first: bool = False
    """The pool's first rows in their order, not a random draw."""
    same_part: bool = False
    spare: bool = False
    """lm-eval draws k + 1 for this task, to discard the evaluated row."""
    options: bool = False
    """The examples' targets are options to choose from, and so a part of the question."""


@dataclass(frozen=True)
class Examples:
    """A split whose rows become examples on demand."""

    rows: Sequence[object]
    """What decides whether two are the same row."""
    at: Callable[[int], Example]
    plain: Callable[[int], str]
    """An example's `plain` alone, which costs less."""
    split: Rows
    name: Callable[[], str] | None = None
    """If too few rows are wanted to make them all: a digest of the rows and the templates."""


@dataclass(frozen=True)
class Draw:
    instance: int
    shots: list[int]
    block: str | None = None
    """Names the instances that share this random draw."""


def draw(
    name: str,
    ids: Sequence[int],
    test: Examples,
    pool: Examples,
    k: int,
    drawing: Drawing,
    conditions: Conditions,
    lenient: bool,
) -> list[Draw]:
    """A draw for each of the test rows `ids`, in their order. Unless `lenient`, the pool must hold k rows."""
    if not k:
        return [Draw(instance, []) for instance in ids]

    def by_part(examples: Examples, indexes: Sequence[int]) -> dict[str, list[int]]:
        if not drawing.same_part:
            return {"": list(indexes)}
        parts = defaultdict(list)
        for index in indexes:
            parts[examples.at(index).part].append(index)
        return parts

    pools, block = by_part(pool, range(len(pool.rows))), conditions.rules.text_block
    draws = {}
    for part, instances in by_part(test, ids).items():
        if k > len(offered := pools[part]) and not lenient:
            what = f'"{part}" in {name}' if part else name
            raise InputError(f"{what} has {len(offered)} demonstrations to draw from. Lower --k from {k}.")
        sampled = _sample(instances, offered, test, pool, k, drawing, conditions)
        for at, (instance, shots) in enumerate(zip(instances, sampled, strict=True)):
            shared = f"{part} block {at // block}".lstrip() if block > 1 and not drawing.first else None
            draws[instance] = Draw(instance, [offered[shot] for shot in shots], shared)
    return [draws[instance] for instance in ids]


def shortfall(name: str, draws: Sequence[Draw], k: int) -> str | None:
    """A note if any instance has fewer than k demonstrations, and an error if none has any."""
    short = [len(one.shots) for one in draws if len(one.shots) < k]
    if short and not any(one.shots for one in draws):
        raise InputError(
            f"{name} has no demonstrations to draw: the other rows have the same prompt, so they would give the answer "
            "away. Put what differs into the prompt, or use --k 0."
        )
    if not short:
        return None
    return (
        f"{len(short):,} of {len(draws):,} instances have fewer than {k} demonstrations (as few as {min(short)}), "
        "since there are no more rows that differ from them"
    )


def _sample(
    instances: list[int],
    offered: list[int],
    test: Examples,
    pool: Examples,
    k: int,
    drawing: Drawing,
    conditions: Conditions,
) -> list[list[int]]:
    """For each instance, positions in `offered`."""
    identity, protocol = cache(_identity), conditions.rules

    asked_prompts = [identity(test.at(instance).context) for instance in instances]
    shown_prompt = cache(lambda shot: identity(pool.at(offered[shot]).context))

    @cache
    def common(prompt: str) -> bool:
        """So many rows have this prompt that fewer than k have another."""
        others = (shot for shot in range(len(offered)) if shown_prompt(shot) != prompt)
        return len(list(islice(others, k))) < k

    def duplicate(at: int, shot: int) -> bool:
        """A choice whose prompt is common, such as "Which is true?", is told from others by its options."""
        if asked_prompts[at] != shown_prompt(shot):
            return False
        if not (drawing.options and common(asked_prompts[at])):
            return True
        asked, shown = test.at(instances[at]), pool.at(offered[shot])
        return set(map(identity, asked.targets)) == set(map(identity, shown.targets))

    def equal(at: int, shot: int) -> bool:
        return test.rows[instances[at]] == pool.rows[offered[shot]]

    count, size, lm_eval = len(instances), len(offered), protocol.sampler == "lm-eval"
    if drawing.first:
        clashes = equal if lm_eval else duplicate
        return [list(islice((shot for shot in range(size) if not clashes(at, shot)), k)) for at in range(count)]
    if lm_eval:
        return lm_eval_draws(count, size, k, seed=conditions.seed, equal=equal if drawing.spare else None)
    return block_draws(count, size, k, seed=conditions.seed, block=protocol.text_block, clashes=duplicate)


def _identity(context: str) -> str:
    """Equal for two examples that differ only in case, spacing or the punctuation of prose."""
    text = "".join(re.sub(r"\.(?!\d)", "", context.casefold()).split())
    for mark in ",;:!?'\"‘’“”":  # several times quicker than one pattern
        text = text.replace(mark, "")
    return text
