"""How often the verdict is wrong, by simulation. `tests.support.simulated` states the assumptions.

The arguments `fixed`, `adaptive` and `noise` pick parts of it.
"""

import math
import sys
from collections.abc import Sequence
from statistics import fmean, median

import numpy as np

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.verdicts.compare import Cell, Thresholds
from evalq.results.verdicts.sequential import NIGHTLY_ALPHA
from tests.support.simulated import SimulatedBenchmark, SimulatedSeries, drops_caught, false_alarms, judged, regressed

SUITE = ((200, 1024, 2032, 5153) * 20)[:77]
LAMBADA, NIGHTLY = 5153, (1024,) * 10
WATCH, ADAPTIVE = Thresholds(alpha=0.005), Thresholds(alpha=NIGHTLY_ALPHA, detect=2.5)


def _nights(slopes: Sequence[float], rng: np.random.Generator) -> list[list[Cell]]:
    suite = [SimulatedBenchmark(n, rng) for n in NIGHTLY]
    bases, nights = [each.run() for each in suite], []
    for night in range(1, 31):
        news = [each.run(0.5 + slope * night) for each, slope in zip(suite, slopes, strict=True)]
        nights.append(judged(bases, news, WATCH))
        bases = [new if cell.improved else base for base, new, cell in zip(bases, news, nights[-1], strict=True)]
    return nights


def noisy_months(months: int, rng: np.random.Generator) -> int:
    series = (_nights([0] * len(NIGHTLY), rng) for _ in range(months))
    return sum(any(map(regressed, nights)) for nights in series)


def slides(months: int, rng: np.random.Generator) -> tuple[float, list[float]]:
    """One cell loses 0.4 points a night, and the others gain. Gives the detectable drop, and the drops at the alarm."""
    sliding = [[cells[0] for cells in _nights([-0.004] + [0.004] * (len(NIGHTLY) - 1), rng)] for _ in range(months)]
    alarms = [
        next((0.4 * night for night, cell in enumerate(cells, 1) if cell.verdict == "regressed"), math.inf)
        for cells in sliding
    ]
    return median(cells[0].detectable or 0 for cells in sliding), alarms


def adaptive(months: int, rng: np.random.Generator, noise: float = 0, *, allow_for_noise: bool = True) -> str:
    """Months of checkpoints whose true scores scatter by `noise` points. Every tenth night is also tried with drops."""
    alarms, late, quiet = 0, list[bool](), list[Cell]()
    fallen: dict[float, list[Cell]] = {2.5: [], 5: [], 15: []}

    def checkpoint(drop: float = 0) -> list[InstanceStats]:
        return [each.run(0.5 + rng.normal(-drop, noise) / 100) for each in suite]

    for _ in range(months):
        suite = [SimulatedBenchmark(5000, rng) for _ in NIGHTLY]
        series, nights = SimulatedSeries(checkpoint(), ADAPTIVE, allow_for_noise=allow_for_noise), []
        for night in range(1, 31):
            nights.append(series.add(checkpoint()))
            for drop, cells in fallen.items() if night % 10 == 0 else ():
                cells += series.judge(checkpoint(drop))  # each cell is decided apart, so all may fall at once
        alarms += any(map(regressed, nights))
        quiet += [cell for cells in nights for cell in cells]
        late += [regressed([cell]) for cells in nights[10:] for cell in cells]
    lines = [f"{alarms} of {months} months raise an alarm, and {fmean(late):.2%} of the cells from the 11th night on"]
    lines.append(f"a quiet night takes {fmean(cell.n for cell in quiet):,.0f} instances a cell")
    for drop, cells in fallen.items():
        found, used = fmean(regressed([cell]) for cell in cells), fmean(cell.n for cell in cells)
        lines.append(f"a drop of {drop:g} points is found in {found:.1%} of {len(cells):,}, on {used:,.0f} instances")
    return "\n  ".join(["", *lines])


def fixed(generator: np.random.Generator) -> None:
    alarms = false_alarms([SimulatedBenchmark(n, generator) for n in SUITE], 1000, Thresholds())
    print(f"compare, 77 cells: {alarms} of 1,000 pairs of equal models raise an alarm")
    strictest = Thresholds(
        alpha=Thresholds().alpha / len(SUITE)
    )  # Holm's bound while the other 76 cells stay as they are
    caught = drops_caught(SimulatedBenchmark(LAMBADA, generator), 3, 1000, strictest)
    print(f"compare, 77 cells: {caught} of 1,000 drops of 3 points on LAMBADA are caught")
    print(f"watch, 10 cells: {noisy_months(500, generator)} of 500 months of equal checkpoints raise an alarm")
    detectable, at = slides(200, generator)
    print(f"watch, a slide: {detectable:.1f} points are detectable; the median alarm is at {median(at):.1f}")
    print(f"  {fmean(drop < detectable + 0.4 for drop in at):.0%} of 200 are caught by then; the last at {max(at):.1f}")


if __name__ == "__main__":
    parts = sys.argv[1:] or ["fixed", "adaptive", "noise"]
    if "fixed" in parts:
        fixed(np.random.default_rng(0))
    if "adaptive" in parts:
        print("watch --adaptive, 10 cells of 5,000:", adaptive(200, np.random.default_rng(0)))
    for points in (1, 2) if "noise" in parts else ():
        for allowed in (False, True):
            found = adaptive(20, np.random.default_rng(0), points, allow_for_noise=allowed)
            print(f"checkpoints that scatter by SD {points}, {'' if allowed else 'not '}allowed for:", found)
