"""Made-up results of a benchmark, for counting wrong verdicts. The tests and `bench.verdicts` share them.

Two equally good models disagree on 10% of the instances, and the difference between them has a block effect.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.statistics.jackknife import Difference, difference
from evalq.results.verdicts import sequential
from evalq.results.verdicts.compare import Cell, Thresholds, judge
from evalq.results.verdicts.noise import HISTORY, noise_of
from evalq.tasks.metrics import METRICS

_BLOCK = 32
_NOISE = 0.1 * math.sqrt(math.pi) / 2  # two draws of it then differ by 0.1 on average
CELL = Cell("simulated", 1, "accuracy", "inconclusive")


class SimulatedBenchmark:
    def __init__(self, n: int, rng: np.random.Generator, block_effect: float = 0.03) -> None:
        self._rng, self._difficulty, self._block_noise = rng, rng.permutation(n) / n, block_effect / math.sqrt(2)
        self._blocks, self._strata, self._weight = np.arange(n) // _BLOCK, np.zeros(n, dtype=np.intp), np.ones(n)

    def run(self, accuracy: float = 0.5) -> InstanceStats:
        luck = self._rng.normal(0, _NOISE, len(self._blocks))
        luck += self._rng.normal(0, self._block_noise, self._blocks[-1] + 1)[self._blocks]
        right = (self._difficulty < accuracy + luck).astype(float)
        return InstanceStats({"accuracy": right, "weight": self._weight}, self._blocks, self._strata)


def judged(bases: Sequence[InstanceStats], news: Sequence[InstanceStats], gate: Thresholds) -> list[Cell]:
    return judge([(CELL, difference(METRICS["accuracy"], *pair)) for pair in zip(bases, news, strict=True)], gate)


def regressed(cells: Sequence[Cell]) -> bool:
    return any(cell.verdict == "regressed" for cell in cells)


def false_alarms(suite: Sequence[SimulatedBenchmark], pairs: int, gate: Thresholds) -> int:
    """Among pairs of equally good models."""
    return sum(regressed(judged(*([each.run() for each in suite] for _ in "ab"), gate)) for _ in range(pairs))


def drops_caught(benchmark: SimulatedBenchmark, points: float, pairs: int, gate: Thresholds) -> int:
    return sum(regressed(judged([benchmark.run()], [benchmark.run(0.5 - points / 100)], gate)) for _ in range(pairs))


def _difference(base: InstanceStats, new: InstanceStats, n: int) -> Difference:
    """On their first `n` instances."""
    starts = (
        InstanceStats({name: column[:n] for name, column in side.columns.items()}, side.clusters[:n], side.strata[:n])
        for side in (base, new)
    )
    return difference(METRICS["accuracy"], *starts)


class SimulatedSeries:
    """Keeps baselines and history as `watch --adaptive` does, and leaves every decision to `sequential`."""

    def __init__(self, first: Sequence[InstanceStats], gate: Thresholds, *, allow_for_noise: bool = True) -> None:
        self._gate, self._bases, self._allow_for_noise = gate, list(first), allow_for_noise
        self._last = [(sample, sequential.FIRST_LOOK) for sample in first]
        self._steps: list[list[Difference]] = [[] for _ in first]

    def _schedule(self, whole: int, noise: float) -> sequential.Schedule:
        sizes = [*sequential.doubling(sequential.FIRST_LOOK, whole), whole]
        return sequential.Schedule(sizes, {CELL.metric: noise * self._allow_for_noise}, follow_gains=True)

    def judge(self, news: Sequence[InstanceStats], budget: int | None = None) -> list[Cell]:
        """The verdict on a checkpoint, which stays out of the series."""
        noises = noise_of([steps[1 - HISTORY :] for steps in self._steps])
        schedules = [self._schedule(len(new), noise) for new, noise in zip(news, noises, strict=True)]

        def look(due: Mapping[int, int]) -> dict[int, tuple[Cell, Difference]]:
            sizes = {at: schedules[at].sizes[number] for at, number in due.items()}
            return {at: (replace(CELL, n=n), _difference(self._bases[at], news[at], n)) for at, n in sizes.items()}

        return list(sequential.run(schedules, look, self._gate, budget).values())

    def add(self, news: Sequence[InstanceStats]) -> list[Cell]:
        cells = self.judge(news)
        for at, (new, cell, (last, n)) in enumerate(zip(news, cells, self._last, strict=True)):
            self._steps[at].append(_difference(last, new, min(n, cell.n)))
            self._last[at], self._bases[at] = (new, cell.n), new if cell.improved else self._bases[at]
        return cells
