"""The group-sequential verdict, on made-up results. `python -m bench.verdicts` measures it at length."""

from itertools import pairwise

import numpy as np
import pytest

from evalq.results.statistics.jackknife import Difference, Spread
from evalq.results.verdicts.noise import noise_of
from evalq.results.verdicts.sequential import NIGHTLY_ALPHA
from evalq.results.verdicts.verdict import Thresholds
from tests.support.simulated import ACCURACY, SimulatedBenchmark, SimulatedSeries, regressed

GATE = Thresholds(alpha=NIGHTLY_ALPHA, detect=2.5)


def cells(drop, count, gate=GATE, budget=None, n=5000):
    rng = np.random.default_rng(0)
    suite = [SimulatedBenchmark(n, rng) for _ in range(count)]
    series = SimulatedSeries([each.run() for each in suite], gate)
    return series.judge([each.run(0.5 - drop / 100) for each in suite], budget)


def test_a_cell_takes_the_instances_that_its_verdict_needs():
    quiet, close, broken = (cells(drop, 60, Thresholds(alpha=0.015, detect=2.5)) for drop in (0, 2.5, 15))
    used = [np.mean([cell.n for cell in each]) for each in (quiet, close, broken)]
    assert (used[0] < 1600, used[1] > 3000, used[2] < 600) == (True, True, True)
    assert [sum(cell.verdict == "regressed" for cell in each) for each in (quiet, close, broken)] == [
        0,
        pytest.approx(49, abs=7),
        60,
    ]
    assert {(cell.stopped_early, cell.available) for cell in quiet if cell.n < 5000} == {(True, 5000)}
    assert {cell.stopped_early for cell in close if cell.n == 5000} == {False}


def test_looking_again_and_again_does_not_raise_false_alarms():
    """No drop is ruled out, so every look is taken. Each at the whole alpha, they would give about 85 alarms."""
    rng, gate = np.random.default_rng(0), Thresholds(max_drop=0, alpha=0.1, detect=1e-6)
    benchmark = SimulatedBenchmark(5000, rng)
    alarms = sum(regressed(SimulatedSeries([benchmark.run()], gate).judge([benchmark.run()])) for _ in range(300))
    assert 4 <= alarms <= 36


def test_a_gain_is_followed_until_it_can_move_the_baseline():
    assert sum(cell.improved for cell in cells(-5, 10)) >= 9


def test_the_budget_goes_to_the_largest_drops():
    found = cells(2.5, 10, budget=10 * 512 + 2 * 512)
    assert sorted(cell.n for cell in found) == [512] * 8 + [1024] * 2
    assert {cell.notes for cell in found if cell.verdict == "inconclusive"} == {("the budget is used up",)}
    first = cells(2.5, 10, budget=10 * 512)
    assert {at for at, cell in enumerate(found) if cell.n > 512} == {*np.argsort([cell.drop for cell in first])[-2:]}


def steps(scores, stderr=0.1):
    return [
        Difference(first / 100, second / 100, Spread(stderr / 100, 100), 1, 1) for first, second in pairwise(scores)
    ]


def noise(histories):
    return [100 * each.sd for each in noise_of(ACCURACY, histories)]


@pytest.mark.parametrize(
    "course",
    [np.zeros(20), np.log(np.arange(1, 21)) * 20, -np.arange(20.0), [0] * 10 + [-15] * 10, [0] * 9 + [-15] + [0] * 10],
    ids=["level", "learning", "slide", "lasting drop", "one bad checkpoint"],
)
def test_what_is_no_noise(course):
    sampling_error = np.random.default_rng(0).normal(0, 0.1 / 2**0.5, 20)
    assert noise([steps(course + sampling_error)]) == [0]


def test_noise_is_estimated_for_each_cell_and_where_little_shows_for_all_together():
    rng = np.random.default_rng(0)
    noisy, level = (steps(rng.normal(0, sd / 2**0.5, 2000)) for sd in (0.3, 0.1))
    assert noise([noisy, level]) == [pytest.approx((0.3**2 - 0.1**2) ** 0.5, rel=0.06), 0]
    short = [steps(rng.normal(0, 0.15 / 2**0.5, 10)) for _ in range(40)]
    assert np.count_nonzero([noise([each])[0] for each in short]) < 30 and np.count_nonzero(noise(short)) >= 38
    assert np.median(noise(short)) == pytest.approx(0.11, abs=0.04)


def test_a_collapse_that_comes_and_goes_is_no_noise():
    assert noise([steps([90, 10] * 6)]) == [0]


def test_a_run_that_scatters_is_quiet_and_a_lasting_drop_is_still_found():
    rng = np.random.default_rng(3)
    suite = [SimulatedBenchmark(1024, rng) for _ in range(5)]

    def checkpoint(mean=50):
        return [each.run(rng.normal(mean, 2) / 100) for each in suite]

    first = checkpoint()
    allowing, naive = (
        SimulatedSeries(first, Thresholds(alpha=NIGHTLY_ALPHA), allow_for_noise=on) for on in (True, False)
    )
    alarms = np.array(
        [[regressed(each.add(news)) for each in (allowing, naive)] for news in [checkpoint() for _ in range(25)]]
    )
    assert (alarms[10:, 0].sum(), alarms[10:, 1].sum() > 5) == (0, True)
    assert regressed(allowing.add(checkpoint(40)))
