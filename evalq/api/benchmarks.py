"""A look at benchmarks without a model: a real prompt, and filling the cache."""

from dataclasses import dataclass, replace

from evalq.errors import UnavailableError
from evalq.home import Say, sources_of
from evalq.scheduler.queue import plan
from evalq.settings import Settings
from evalq.tasks.evaluation import first_prompt
from evalq.tasks.packing import unpack
from evalq.tasks.text.benchmark import TextBenchmark


@dataclass(frozen=True)
class Preview:
    benchmark: str
    k: int
    prompt: str
    answer: str
    notes: tuple[str, ...]


def example(selection: plan.Selection, say: Say) -> Preview:
    """The first prompt of a job."""
    cells, missing = plan.freeze(selection, sources_of(Settings.load(), say))
    if not cells:
        raise UnavailableError(f"{missing[0].benchmark}: {missing[0].reason}")
    frozen = cells[0].frozen
    return Preview(
        cells[0].benchmark, frozen.k, *first_prompt(frozen.definition, unpack(frozen.shards[0].blob.data)), frozen.notes
    )


def fetch(selection: plan.Selection, say: Say) -> tuple[list[str], list[plan.Unavailable]]:
    """Download and check the data, demonstrations included. Gives the benchmarks that are ready, and the rest."""
    sources, ready = replace(sources_of(Settings.load(), say), encoding=selection.encoding), []
    missing: list[plan.Unavailable] = []
    for work in selection.work():
        benchmark = work.benchmark
        try:
            if isinstance(benchmark, TextBenchmark):  # another k, protocol or a chat template may read other files
                styles = benchmark.style, benchmark.few_shot, *benchmark.chat, benchmark.lm_eval
                for read in dict.fromkeys(read for style in styles for read in (style.test, style.pool)):
                    read(sources, None)
            else:
                (frozen,) = benchmark.freeze(sources, work.ks[:1], selection.conditions_of(work))
                missing += [plan.Unavailable(table, reason) for table, reason in frozen.missing]
            ready.append(benchmark.name)
        except UnavailableError as error:
            missing.append(plan.unavailable(work, error))
    return ready, missing
