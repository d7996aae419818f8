"""How often the verdict is wrong, by simulation. `tests.support.simulated` states the assumptions.

The arguments `compare`, `small`, `watch` and `adaptive` pick parts of it, and a number is the seed. The constants of
the tests were tuned on seeds 1 and 2.
"""

import math
import sys
from statistics import fmean, median

import numpy as np

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.statistics.jackknife import estimate
from evalq.results.verdicts.sequential import NIGHTLY_ALPHA
from evalq.results.verdicts.verdict import Thresholds
from tests.support.simulated import (
    ACCURACY,
    SimulatedBenchmark,
    SimulatedSeries,
    drops_caught,
    false_alarms,
    regressed,
)

SUITE = ((200, 1024, 2032, 5153) * 20)[:77]
LAMBADA, CELLS = 5153, 10
WATCH, ADAPTIVE = Thresholds(alpha=NIGHTLY_ALPHA), Thresholds(alpha=NIGHTLY_ALPHA, detect=2.5)


def compare(rng: np.random.Generator) -> None:
    alarms = false_alarms([SimulatedBenchmark(n, rng) for n in SUITE], 500, Thresholds())
    print(f"compare, 77 cells: {alarms} of 500 pairs of equal models raise an alarm")
    strictest = Thresholds(alpha=Thresholds().alpha / len(SUITE))  # Holm's bound while the other cells stay as they are
    caught = drops_caught(SimulatedBenchmark(LAMBADA, rng), 3, 1000, strictest)
    print(f"compare, 77 cells: {caught} of 1,000 drops of 3 points on LAMBADA are caught")


def small(rng: np.random.Generator) -> None:
    def width(sample: InstanceStats) -> float:
        found = estimate(ACCURACY, sample)
        wilson = 2 * 1.96 * math.sqrt(found.value * (1 - found.value) / 64 + 1.96**2 / 4 / 64**2) / (1 + 1.96**2 / 64)
        return ((found.high or 0) - (found.low or 0)) / wilson

    for effect in (0.03, 0.1):
        cell = SimulatedBenchmark(64, rng, effect)
        alarms, caught = false_alarms([cell], 2000, Thresholds()), drops_caught(cell, 30, 2000, Thresholds())
        widths = [width(cell.run()) for _ in range(2000)]
        print(
            f"64 instances, block effect {effect}: {alarms / 2000:.1%} false alarms, {caught / 2000:.1%} of 30-point "
            f"drops found; intervals {median(widths):.2f} times Wilson's, and at most {max(widths):.2f}"
        )


def months(count: int, rng: np.random.Generator, thresholds: Thresholds, n: int, noise: float) -> str:
    """Checkpoints whose true scores scatter by `noise` points. On three nights, a copy of the run drops in one cell."""
    alarms, caught, used = 0, {2.5: list[bool](), 5: [], 15: []}, list[int]()
    for _ in range(count):
        suite = [SimulatedBenchmark(n, rng) for _ in range(CELLS)]

        def checkpoint(drop: float = 0, suite: list[SimulatedBenchmark] = suite) -> list[InstanceStats]:
            return [each.run(0.5 + rng.normal(-drop * (at == 0), noise) / 100) for at, each in enumerate(suite)]

        series, nights = SimulatedSeries(checkpoint(), thresholds), []
        for night in range(1, 31):
            for drop, found in caught.items() if night in (11, 20, 29) else ():
                fallen = series.copy()
                found.append(any(regressed(fallen.add(checkpoint(drop))[:1]) for _ in range(2)))
            nights.append(series.add(checkpoint()))
        alarms += any(map(regressed, nights[10:]))
        used += [cell.n for cells in nights for cell in cells]
    drops = ", ".join(f"{drop:g} points {fmean(found):.0%}" for drop, found in caught.items())
    return (
        f"scatter {noise:g}: {alarms} of {count} months alarm after the tenth night; {fmean(used):,.0f} instances a "
        f"cell; lasting drops caught within two nights: {drops}"
    )


def slide(count: int, rng: np.random.Generator, noise: float) -> str:
    """One cell loses 0.4 points a night, and the others gain as much."""

    def drop_at_alarm() -> float:
        suite = [SimulatedBenchmark(1024, rng) for _ in range(CELLS)]
        series = SimulatedSeries([each.run(0.5 + rng.normal(0, noise) / 100) for each in suite], WATCH)
        for night in range(1, 41):
            means = [-0.4 * night] + [0.4 * night] * (CELLS - 1)
            news = [each.run(0.5 + rng.normal(mean, noise) / 100) for each, mean in zip(suite, means, strict=True)]
            if regressed(series.add(news)[:1]):
                return 0.4 * night
        return math.inf

    drops = [drop_at_alarm() for _ in range(count)]
    return f"scatter {noise:g}: a slide alarms at {median(drops):.1f} points (median), and at {max(drops):.1f} at last"


if __name__ == "__main__":
    words = sys.argv[1:]
    generator = np.random.default_rng(int(next(filter(str.isdigit, words), 0)))
    parts = [word for word in words if not word.isdigit()] or ["compare", "small", "watch", "adaptive"]
    for part in (compare, small):
        if part.__name__ in parts:
            part(generator)
    for scatter, runs in ((0, 20), (1, 60), (2, 20)) if "watch" in parts else ():
        print("watch, 10 cells of 1,024,", months(runs, generator, WATCH, 1024, scatter), flush=True)
    if "watch" in parts:
        print("watch,", slide(20, generator, 1))
    for scatter in (0, 1) if "adaptive" in parts else ():
        print("watch --adaptive, 10 cells of 5,000,", months(20, generator, ADAPTIVE, 5000, scatter), flush=True)
