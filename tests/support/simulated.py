"""Made-up results of a benchmark, for counting wrong verdicts. The tests and `bench.verdicts` share them.

Two equally good models disagree on 10% of the instances, and the difference between them has a block effect.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.statistics.jackknife import difference
from evalq.results.verdicts import sequential
from evalq.results.verdicts.noise import HISTORY, LEVEL, Noise, Past, noise_of, steps_of, with_noise
from evalq.results.verdicts.verdict import Cell, Test, Thresholds, judge
from evalq.tasks.metrics import METRICS

_BLOCK = 32
_NOISE = 0.1 * math.sqrt(math.pi) / 2  # two draws of it then differ by 0.1 on average
CELL, ACCURACY = Cell("simulated", 1, "accuracy", "inconclusive"), METRICS["accuracy"]


class SimulatedBenchmark:
    def __init__(self, n: int, rng: np.random.Generator, block_effect: float = 0.03) -> None:
        self._rng, self._difficulty, self._block_noise = rng, rng.permutation(n) / n, block_effect / math.sqrt(2)
        self._blocks, self._strata, self._weight = np.arange(n) // _BLOCK, np.zeros(n, dtype=np.intp), np.ones(n)

    def run(self, accuracy: float = 0.5) -> InstanceStats:
        luck = self._rng.normal(0, _NOISE, len(self._blocks))
        luck += self._rng.normal(0, self._block_noise, self._blocks[-1] + 1)[self._blocks]
        right = (self._difficulty < accuracy + luck).astype(float)
        return _Numbered({"accuracy": right, "weight": self._weight}, self._blocks, self._strata, range(len(right)))


class _Numbered(InstanceStats):
    """Its ids count from 0, so that a part of it is cheap to take."""

    def among(self, ids):
        n = min(len(ids), len(self))
        return _Numbered({k: c[:n] for k, c in self.columns.items()}, self.clusters[:n], self.strata[:n], range(n))


def _test(base: InstanceStats, new: InstanceStats) -> Test:
    return Test(replace(CELL, n=len(base)), difference(ACCURACY, base, new))


def judged(bases: Sequence[InstanceStats], news: Sequence[InstanceStats], thresholds: Thresholds) -> list[Cell]:
    return judge([_test(*pair) for pair in zip(bases, news, strict=True)], thresholds)


def regressed(cells: Sequence[Cell]) -> bool:
    return any(cell.verdict == "regressed" for cell in cells)


def false_alarms(suite: Sequence[SimulatedBenchmark], pairs: int, thresholds: Thresholds) -> int:
    """Among pairs of equally good models."""
    return sum(regressed(judged(*([each.run() for each in suite] for _ in "ab"), thresholds)) for _ in range(pairs))


def drops_caught(benchmark: SimulatedBenchmark, points: float, pairs: int, thresholds: Thresholds) -> int:
    runs = (([benchmark.run()], [benchmark.run(0.5 - points / 100)]) for _ in range(pairs))
    return sum(regressed(judged(*sides, thresholds)) for sides in runs)


class SimulatedSeries:
    """Keeps baselines and history as `watch` does. With `detect` among the thresholds, it is `watch --adaptive`."""

    def __init__(self, first: Sequence[InstanceStats], thresholds: Thresholds, *, allow_for_noise: bool = True) -> None:
        self._thresholds, self._bases, self._allow_for_noise = thresholds, list(first), allow_for_noise
        self._last = [each.among(range(sequential.FIRST_SIZE)) if thresholds.detect else each for each in first]
        self._steps = [[] for _ in first]
        self._since = [[] for _ in first]

    def copy(self) -> "SimulatedSeries":
        other = SimulatedSeries(self._bases, self._thresholds, allow_for_noise=self._allow_for_noise)
        other._last, other._steps, other._since = list(self._last), [*map(list, self._steps)], [*map(list, self._since)]
        return other

    def judge(self, news: Sequence[InstanceStats], budget: int | None = None) -> list[Cell]:
        """The verdict on a checkpoint, which stays out of the series."""
        noises = noise_of(ACCURACY, [steps[1 - HISTORY :] for steps in self._steps])

        def test(at: int, n: int) -> Test:
            base, since = self._bases[at].among(range(n)), self._since[at]
            level = [
                stats for stats, cell in since[:-1][: LEVEL - 1] if not (cell.verdict == "regressed" and cell.noise)
            ]
            past = Past(noises[at] if self._allow_for_noise else Noise(), level, since[-1][0] if since else None)
            return with_noise(_test(base, news[at].among(range(n))), ACCURACY, base, past)

        if not self._thresholds.detect:
            return judge([test(at, len(new)) for at, new in enumerate(news)], self._thresholds)
        sizes = [[*sequential.doubling(sequential.FIRST_SIZE, len(new)), len(new)] for new in news]

        def analyse(due: Mapping[int, int]) -> dict[int, Test]:
            return {at: test(at, sizes[at][number]) for at, number in due.items()}

        schedules = [sequential.Schedule(each, follow_gains=True) for each in sizes]
        return list(sequential.run(schedules, analyse, self._thresholds, budget).values())

    def add(self, news: Sequence[InstanceStats]) -> list[Cell]:
        cells = self.judge(news)
        for at, (new, cell) in enumerate(zip(news, cells, strict=True)):
            seen = new.among(range(cell.n))
            self._steps[at] += steps_of(ACCURACY, [self._last[at], seen])
            self._last[at] = seen
            self._since[at].append((seen, cell))
            if cell.improved:
                self._bases[at], self._since[at] = new, []
        return cells
