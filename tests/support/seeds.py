"""Made-up training recipes, for counting wrong verdicts on groups. The tests and `bench.recipes` share them."""

from collections.abc import Sequence

import numpy as np

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Estimate, Result, Run, Summary
from evalq.results.verdicts.best import choose_best
from evalq.results.verdicts.recipes import seed_difference
from evalq.results.verdicts.verdict import Test, Thresholds, judge
from evalq.tasks.conditions import Conditions
from tests.support.simulated import ACCURACY, CELL, SimulatedBenchmark, regressed


def alarms(
    trials: int,
    rng: np.random.Generator,
    seeds: tuple[int, int] = (3, 3),
    noise: tuple[float, float] = (3, 3),
    cells: int = 1,
    drop: float = 0,
) -> int:
    """`noise` is each recipe's SD between seeds, in points. Any significant drop counts, however small."""
    suite, count = [SimulatedBenchmark(1024, rng) for _ in range(cells)], 0

    def trained(benchmark: SimulatedBenchmark, side: int) -> list[InstanceStats]:
        return [benchmark.run(rng.normal(50 - side * drop, noise[side]) / 100) for _ in range(seeds[side])]

    for _ in range(trials):
        tests = [Test(CELL, seed_difference(ACCURACY, trained(each, 0), trained(each, 1))[0]) for each in suite]
        count += regressed(judge(tests, Thresholds(max_drop=0)))
    return count


def best_is_missed(trials: int, rng: np.random.Generator, accuracies: Sequence[float], cells: int = 2) -> int:
    """How often the first of these checkpoints, which is the best, is neither named nor among the tied."""
    suite, models = [SimulatedBenchmark(1024, rng) for _ in range(cells)], [str(at) for at in range(len(accuracies))]
    missed = 0
    for _ in range(trials):
        samples, grid = {}, {(str(cell), 1): {} for cell in range(cells)}
        for (name, k), benchmark in zip(grid, suite, strict=True):
            for model, accuracy in zip(models, accuracies, strict=True):
                sample = samples[key := f"{name}/{model}"] = benchmark.run(accuracy)
                summary = Summary("accuracy", len(sample), {"accuracy": Estimate(sample.columns["accuracy"].mean())})
                grid[name, k][model] = Result(Run(key, model, model, name, k, Conditions(), "", name), summary, 0)
        found = choose_best(grid, models, samples.__getitem__, 0.05)
        missed += models[0] not in (found.best, *found.tied)
    return missed
