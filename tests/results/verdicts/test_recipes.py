"""Error rates of the verdicts on groups of models. `bench.recipes` measures them on more trials."""

import numpy as np
import pytest
from scipy import stats

from evalq.results.verdicts.recipes import seed_difference
from tests.support.seeds import alarms, best_is_missed
from tests.support.simulated import ACCURACY, SimulatedBenchmark


@pytest.mark.parametrize("seeds", [(3, 3), (2, 2)])
def test_seed_noise_alone_raises_few_alarms(seeds):
    assert alarms(200, np.random.default_rng(0), seeds) <= 10


def test_a_worse_recipe_is_found():
    assert alarms(20, np.random.default_rng(0), noise=(1, 1), drop=6) >= 16


def test_where_seeds_vary_far_more_than_instances_it_is_welch_s_test():
    benchmark = SimulatedBenchmark(8192, np.random.default_rng(0), block_effect=0)
    found, base, new = seed_difference(
        ACCURACY, *([benchmark.run(each) for each in side] for side in ((0.5, 0.6, 0.7), (0.3, 0.4, 0.5)))
    )
    assert found.p_lower == pytest.approx(stats.ttest_ind(new, base, equal_var=False, alternative="less").pvalue, 0.02)


def test_the_best_checkpoint_is_seldom_called_worse():
    assert best_is_missed(60, np.random.default_rng(0), [0.5] * 5) <= 3
    assert best_is_missed(5, np.random.default_rng(0), [0.44, 0.5]) == 5
