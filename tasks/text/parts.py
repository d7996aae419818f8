"""One part of a text benchmark, such as one subject of MMLU, as a benchmark of its own."""

import re
from dataclasses import dataclass, replace

from evalq.errors import InputError, suggest
from evalq.tasks.data.sources import Sources
from evalq.tasks.text.benchmark import SplitReader, Style, TextBenchmark
from evalq.tasks.text.draws import Examples


def part_name(part: str) -> str:
    """A part as `--task` takes it, which is how lm-eval spells it too."""
    return re.sub(r"\s+", "_", part.strip().lower())


@dataclass(frozen=True)
class _PartReader:
    read: SplitReader
    benchmark: str
    part: str

    def __call__(self, sources: Sources, limit: int | None = None) -> Examples:
        whole = self.read(sources, None)
        parts = [part_name(whole.at(index).part) for index in range(len(whole.rows))]
        if not (kept := [index for index, part in enumerate(parts) if part == self.part]):
            advice = suggest(self.part, parts, f"It has {', '.join(dict.fromkeys(parts))}.")
            raise InputError(f'{self.benchmark} has no part "{self.part}". {advice}')
        return Examples(
            [whole.rows[index] for index in kept],
            lambda index: whole.at(kept[index]),
            lambda index: whole.plain(kept[index]),
            replace(whole.split, rows=[whole.split.rows[index] for index in kept]),
        )


def one_part(benchmark: TextBenchmark, part: str) -> TextBenchmark:
    """Only the evaluated rows are filtered. Demonstrations are drawn as for the whole benchmark."""

    def of_part(style: Style) -> Style:
        return replace(style, test=_PartReader(style.test, benchmark.name, part))

    return replace(
        benchmark,
        name=f"{benchmark.name}/{part}",
        about=f"one part of {benchmark.name}",
        size="",
        style=of_part(benchmark.style),
        few_shot=of_part(benchmark.few_shot),
        chat=tuple(map(of_part, benchmark.chat)),
        lm_eval=of_part(benchmark.lm_eval),
    )
