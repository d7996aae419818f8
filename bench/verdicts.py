"""How often the verdict is wrong, by simulation.

Two equally good models disagree on 10% of the instances, and the difference between them has a block effect of SD 0.03.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from evalq.results.compare import Cell, Gate, judge
from evalq.results.sample import Sample
from evalq.results.statistics import difference
from evalq.tasks.metrics import METRICS

SUITE = ((200, 1024, 2032, 5153) * 20)[:77]
LAMBADA, NIGHTLY = 5153, (1024,) * 10
WATCH = Gate(alpha=0.005)
_BLOCK = 32
_NOISE = 0.1 * math.sqrt(math.pi) / 2  # two draws of it then differ by 0.1 on average
_BLOCK_NOISE = 0.03 / math.sqrt(2)
_CELL = Cell("simulated", 1, "accuracy", "inconclusive")


class Benchmark:
    def __init__(self, n: int, rng: np.random.Generator) -> None:
        self._rng, self._difficulty = rng, rng.permutation(n) / n
        self._blocks, self._strata, self._weight = np.arange(n) // _BLOCK, np.zeros(n, dtype=np.intp), np.ones(n)

    def run(self, accuracy: float = 0.5) -> Sample:
        luck = self._rng.normal(0, _NOISE, len(self._blocks))
        luck += self._rng.normal(0, _BLOCK_NOISE, self._blocks[-1] + 1)[self._blocks]
        right = (self._difficulty < accuracy + luck).astype(float)
        return Sample({"accuracy": right, "weight": self._weight}, self._blocks, self._strata)


def _judged(bases: Sequence[Sample], news: Sequence[Sample], gate: Gate) -> list[Cell]:
    return judge([(_CELL, difference(METRICS["accuracy"], *pair)) for pair in zip(bases, news, strict=True)], gate)


def false_alarms(pairs: int, rng: np.random.Generator) -> int:
    suite = [Benchmark(n, rng) for n in SUITE]
    runs = (_judged([each.run() for each in suite], [each.run() for each in suite], Gate()) for _ in range(pairs))
    return sum(any(cell.verdict == "regressed" for cell in cells) for cells in runs)


def drops_caught(pairs: int, rng: np.random.Generator) -> int:
    """The other 76 cells stay as they are, so LAMBADA's has to pass Holm's strictest bound."""
    lambada, gate = Benchmark(LAMBADA, rng), Gate(alpha=Gate().alpha / len(SUITE))
    return sum(_judged([lambada.run()], [lambada.run(0.47)], gate)[0].verdict == "regressed" for _ in range(pairs))


def _nights(slopes: Sequence[float], rng: np.random.Generator) -> list[list[Cell]]:
    suite = [Benchmark(n, rng) for n in NIGHTLY]
    bases, nights = [each.run() for each in suite], []
    for night in range(1, 31):
        news = [each.run(0.5 + slope * night) for each, slope in zip(suite, slopes, strict=True)]
        nights.append(_judged(bases, news, WATCH))
        bases = [new if cell.improved else base for base, new, cell in zip(bases, news, nights[-1], strict=True)]
    return nights


def noisy_months(months: int, rng: np.random.Generator) -> int:
    series = (_nights([0] * len(NIGHTLY), rng) for _ in range(months))
    return sum(any(cell.verdict == "regressed" for cells in nights for cell in cells) for nights in series)


def slides(months: int, rng: np.random.Generator) -> tuple[float, list[float]]:
    """One cell loses 0.4 points a night, and the others gain. Gives the detectable drop, and the drops at the alarm."""
    own = [[cells[0] for cells in _nights([-0.004] + [0.004] * (len(NIGHTLY) - 1), rng)] for _ in range(months)]
    alarms = [
        next((0.4 * night for night, cell in enumerate(cells, 1) if cell.verdict == "regressed"), math.inf)
        for cells in own
    ]
    return median(cells[0].detectable or 0 for cells in own), alarms


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    print(f"compare, 77 cells: {false_alarms(1000, generator)} of 1,000 pairs of equal models raise an alarm")
    print(f"compare, 77 cells: {drops_caught(1000, generator)} of 1,000 drops of 3 points on LAMBADA are caught")
    print(f"watch, 10 cells: {noisy_months(500, generator)} of 500 months of equal checkpoints raise an alarm")
    detectable, at = slides(200, generator)
    print(f"watch, a slide: {detectable:.1f} points are detectable; the median alarm is at {median(at):.1f}")
    print(f"  {fmean(drop < detectable + 0.4 for drop in at):.0%} of 200 are caught by then; the last at {max(at):.1f}")
