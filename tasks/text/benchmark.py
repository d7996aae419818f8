"""Freezes a text benchmark: picks its instances, draws their demonstrations and cuts them into shards."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from evalq.errors import InputError, describe
from evalq.tasks.benchmark import Frozen, Options, Shard
from evalq.tasks.data.sources import Sources
from evalq.tasks.data.splits import Row, Rows, Split
from evalq.tasks.packing import Blob, set_fields
from evalq.tasks.shots import block_draws, lm_eval_draws, shuffled
from evalq.tasks.text.definition import Definition, Example


@dataclass(frozen=True)
class Style:
    """One way to prompt for a benchmark."""

    definition: Definition
    example: Callable[[Row], Example]
    test: Split
    pool: Split | None = None
    spare_draw: bool = False
    """lm-eval draws k + 1 for this task, to discard the evaluated row."""


@dataclass(frozen=True)
class TextBenchmark:
    name: str
    about: str
    ks: tuple[int, ...]
    style: Style
    few_shot: Style | None = None
    """Takes the place of `style` from k = 1."""
    lm_eval: Style | None = None
    passages: Callable[[list[Example]], list[Example]] | None = None
    """For a stream: joins its lines into instances, which keep their order."""
    note: str | None = None
    shard_size: int = 256

    def freeze(self, sources: Sources, ks: Sequence[int], options: Options) -> list[Frozen]:
        read = cache(lambda split: split.read(sources))
        return [self._freeze(read, k, options) for k in ks]

    def _freeze(self, read: Callable[[Split], Rows], k: int, options: Options) -> Frozen:
        protocol = options.protocol
        style = self.few_shot if k and self.few_shot else self.style
        if protocol.prompts == "lm-eval" and self.lm_eval:
            style = self.lm_eval
        test = read(style.test)
        pool = read(style.pool) if k and style.pool else Rows([], "", None)
        if k > len(pool.rows):
            raise InputError(f"{self.name} has {len(pool.rows)} demonstrations to draw from. Lower --k from {k}.")

        examples = [_render(style, test, index) for index in range(len(test.rows))]
        if self.passages:
            examples = self.passages(examples)
        shuffle = protocol.shuffled and not self.passages
        order = shuffled(len(examples), options.seed, "instances") if shuffle else range(len(examples))
        ids = list(islice(order, options.limit))
        demonstration = cache(lambda index: _render(style, pool, index))
        identity = cache(_identity)

        def duplicate(position: int, shot: int) -> bool:
            return identity(examples[ids[position]].context) == identity(demonstration(shot).context)

        def equal(position: int, shot: int) -> bool:
            return test.rows[ids[position]] == pool.rows[shot]

        size, seed = len(pool.rows), options.seed
        if protocol.sampler == "lm-eval":
            draws = lm_eval_draws(len(ids), size, k, seed=seed, equal=equal if style.spare_draw else None)
        else:
            draws = block_draws(len(ids), size, k, seed=seed, block=protocol.text_block, clashes=duplicate)

        def cluster(position: int) -> str:
            if k and protocol.text_block > 1:
                return f"block {position // protocol.text_block}"
            return examples[ids[position]].group or str(ids[position])

        shards = []
        for start in range(0, len(ids), self.shard_size):
            positions = range(start, min(start + self.shard_size, len(ids)))
            used = sorted({shot for position in positions for shot in draws[position]})
            place = {shot: at for at, shot in enumerate(used)}
            content = {
                "items": [
                    {
                        "id": str(ids[position]),
                        "example": set_fields(examples[ids[position]]),
                        "shots": [place[shot] for shot in draws[position]],
                        "cluster": cluster(position),
                    }
                    for position in positions
                ],
                "demonstrations": [demonstration(shot).demonstration for shot in used],
                "before": [example.context for example in examples[:start]] if self.passages else [],
            }
            shards.append(Shard(Blob.of(content), len(positions), f"instances {start + 1} to {positions.stop}"))

        definition = replace(
            style.definition,
            beams=protocol.beams,
            window=protocol.text_window,
            max_length=options.max_length,
            overflow=protocol.overflow,
        )
        notes = [self.note] if self.note else []
        if test.partial:
            notes.append(f"partial: {test.partial}")
        if pool.partial and style.pool != style.test:
            notes.append(f"demonstrations: {pool.partial}")
        return Frozen(k, set_fields(definition), tuple(shards), tuple(notes), partial=bool(test.partial))


def _identity(context: str) -> str:
    """Equal for two examples that differ only in case, spacing or punctuation."""
    return re.sub(r"\W+", "", context.casefold())


def _render(style: Style, rows: Rows, index: int) -> Example:
    try:
        example = style.example(rows.rows[index])
        if example.targets and not (example.gold >= 0 and example.targets[example.gold]):
            raise ValueError("its right answer is missing")
        if style.definition.shape != "stream" and not example.targets:
            raise ValueError("it has no answer")
    except KeyError as error:
        raise InputError(f"Row {index + 1} of {rows.origin} has no field {error}. Add it, or remove the row.") from None
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(
            f"Row {index + 1} of {rows.origin} is not in the benchmark's form ({describe(error)}). "
            "docs/benchmarks.md lists its fields."
        ) from None
    return example
