import math

import numpy as np
import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.statistics.jackknife import difference, estimate, holm, mcnemar
from evalq.results.verdicts.verdict import Cell, Test, Thresholds, judge
from evalq.tasks.metrics import METRICS
from evalq.tasks.scorers import bleu
from tests.support.simulated import SimulatedBenchmark, drops_caught, false_alarms

ACCURACY = METRICS["accuracy"]
flags = st.lists(st.booleans(), min_size=1, max_size=80)


def sample(right, block=1, strata=None, **columns):
    right = np.array(right, dtype=float)
    strata = np.zeros(len(right), dtype=np.intp) if strata is None else np.array(strata)
    weight = 1 / np.bincount(strata)[strata] if strata.any() else np.ones(len(right))
    return InstanceStats(
        {"accuracy": right * weight, "weight": weight, **columns}, np.arange(len(right)) // block, strata
    )


def verdict(base, new, metric="accuracy", **thresholds):
    test = Test(Cell("x", 0, metric, "inconclusive", n=len(base)), difference(METRICS[metric], base, new))
    return judge([test], Thresholds(**thresholds))[0]


@pytest.mark.parametrize(("lost", "gained", "p"), [(10, 2, 0.019287), (5, 0, 0.03125), (30, 18, 0.055701), (0, 0, 1)])
def test_mcnemar(lost, gained, p):
    assert mcnemar(lost, gained) == pytest.approx(p, abs=1e-6)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_the_error_of_a_mean_is_the_textbook_one():
    right = [1] * 30 + [0] * 70
    assert estimate(ACCURACY, sample(right)).stderr == pytest.approx(stats.sem(right))
    assert estimate(ACCURACY, sample(right, block=5)).stderr == pytest.approx(stats.sem([1] * 6 + [0] * 14))


def test_tables_weigh_the_same_whatever_their_size():
    first, second = [1, 1, 1, 0], [0] * 10 + [1] * 10
    found = estimate(ACCURACY, sample(first + second, strata=[0] * 4 + [1] * 20))
    assert found.value == pytest.approx((0.75 + 0.5) / 2)
    assert found.stderr == pytest.approx(math.hypot(stats.sem(first), stats.sem(second)) / 2)


@given(flags, st.integers(1, 40))
def test_an_interval_has_width_and_holds_its_score(right, block):
    found = estimate(ACCURACY, sample(right, block))
    assert 0 <= found.low <= found.value <= found.high <= 1
    assert found.low < found.high


def test_blocks_that_agree_by_chance_do_not_shrink_the_error():
    right = [1, 0] * 45 + [1] * 6 + [0] * 4
    assert stats.sem(np.reshape(right, (10, 10)).mean(1)) < stats.sem(right) / 4
    assert estimate(ACCURACY, sample(right, block=10)).stderr == pytest.approx(stats.sem(right), rel=0.02)


def test_no_change_in_few_instances_rules_out_little():
    """By the rule of three, 3 in n may still change."""
    cells = [verdict(sample([1, 0] * half), sample([1, 0] * half)) for half in (50, 500)]
    assert [cell.interval[0] for cell in cells] == pytest.approx([-3 / 100, -3 / 1000], rel=0.02)
    assert [cell.verdict for cell in cells] == ["inconclusive", "passed"]


@given(flags, st.integers(1, 40), st.randoms())
def test_a_difference_is_the_mirror_of_its_reverse(right, block, rng):
    base, new = sample(right, block), sample([rng.random() < 0.5 for _ in right], block)
    forth, back = difference(ACCURACY, base, new), difference(ACCURACY, new, base)
    assert forth.interval() == pytest.approx([-end for end in reversed(back.interval())])
    assert forth.p_lower == pytest.approx(back.p_higher)
    assert difference(ACCURACY, base, base).p_lower == 1


def test_corpus_bleu_is_sacrebleus():
    outputs = ["the cat sat on the mat today", "a dog barked at the old man", "it rains in the north"]
    references = ["the cat sat on a mat today", "a dog barked at an old man", "it rains in the north again"]
    counts = np.array(
        [bleu.sentence_statistics("sacrebleu", *pair, "en") for pair in zip(outputs, references, strict=True)]
    )
    found = estimate(METRICS["sacrebleu"], sample([0] * 3, sacrebleu=counts.astype(float)))
    assert found.value == pytest.approx(sacrebleu.corpus_bleu(outputs, [references]).score)
    assert 0 <= found.low < found.value < found.high <= 100


def test_fifteen_losses_and_no_gain_regress_though_the_error_bars_overlap():
    base, new = sample([1] * 500 + [0] * 500), sample([1] * 485 + [0] * 515)
    assert estimate(ACCURACY, new).high > estimate(ACCURACY, base).low
    assert verdict(base, new).verdict == "regressed"
    assert verdict(base, new, max_drop=3).verdict == "passed"
    assert verdict(new, base).improved


@pytest.mark.parametrize(("n", "left"), [(28, 0), (64, 12)])
def test_a_collapse_in_one_or_two_blocks_regresses(n, left):
    assert verdict(sample([1] * n, 32), sample([1] * left + [0] * (n - left), 32)).verdict == "regressed"


def test_means_over_samples_are_tested_by_their_size_and_not_by_their_sign():
    base, new = sample([0.75, 0.875] * 10), sample([0, 1] * 10)
    assert verdict(base, new).verdict == "regressed"


@given(st.lists(st.booleans(), min_size=64, max_size=64))
def test_two_blocks_widen_an_interval_by_half_at_most(right):
    found, wilson = estimate(ACCURACY, sample(right, 32)), stats.binomtest(sum(right), 64).proportion_ci(0.95, "wilson")
    assert found.high - found.low <= 1.5 * (wilson.high - wilson.low)


pairs = st.lists(st.sampled_from([(1, 1)] * 3 + [(0, 0), (1, 0), (1, 0), (0, 1)]), min_size=1, max_size=96)


@settings(max_examples=150)
@given(pairs, st.sampled_from([1, 32]), st.sampled_from([0, 1, 10]), st.randoms())
def test_a_verdict_never_improves_when_new_gets_worse(both, block, max_drop, rng):
    base, new = map(list, zip(*both, strict=True))
    order, ranks = ["regressed", "inconclusive", "passed"], []
    for at in [None, *rng.sample(range(len(new)), min(len(new), 12))]:
        new = [right * (place != at) for place, right in enumerate(new)]
        ranks.append(order.index(verdict(sample(base, block), sample(new, block), max_drop=max_drop).verdict))
    assert ranks == sorted(ranks, reverse=True)


@settings(max_examples=300)
@given(pairs, st.sampled_from([1, 4, 32]), st.sampled_from([1, 0.5]))
def test_regressed_and_the_interval_agree(both, block, scale):
    cell = verdict(*(sample(np.array(side) * scale, block) for side in zip(*both, strict=True)), max_drop=0)
    assert (cell.verdict == "regressed") == (cell.interval[1] < 0)


def test_an_inconclusive_cell_says_what_it_could_detect():
    cell = verdict(sample([1] * 100 + [0] * 100), sample([0] * 10 + [1] * 100 + [0] * 90))
    assert (cell.verdict, cell.detectable) == ("inconclusive", pytest.approx(5.6, abs=0.1))
    assert cell.needed == pytest.approx(1.96**2 * 0.1 / 0.01**2, rel=0.1)


@pytest.mark.parametrize(("factor", "expected"), [(1.03, "regressed"), (1.005, "passed"), (0.9, "passed")])
def test_perplexity_is_judged_in_percent(factor, expected):
    rng = np.random.default_rng(0)
    logprob, words = -rng.uniform(2, 5, 400), np.ones(400)
    worse = logprob - math.log(factor) + rng.normal(0, 0.01, 400)
    cell = verdict(sample(words, logprob=logprob, words=words), sample(words, logprob=worse, words=words), "perplexity")
    assert (cell.verdict, cell.drop) == (expected, pytest.approx(100 * (factor - 1), abs=0.15))
    assert cell.interval[0] < cell.delta < cell.interval[1]


@pytest.mark.parametrize("cells", [1, 5])
def test_false_alarms_are_as_rare_as_alpha_says(cells):
    """Of 600 pairs, 15 to 30 are due. Ignoring the blocks or the number of cells would give over 90."""
    rng = np.random.default_rng(1)
    suite = [SimulatedBenchmark(512, rng, block_effect=0.1) for _ in range(cells)]
    assert 8 <= false_alarms(suite, 600, Thresholds(max_drop=0, alpha=0.05)) <= 42


def test_the_detectable_drop_is_found_four_times_in_five():
    benchmark = SimulatedBenchmark(1024, np.random.default_rng(1))
    detectable = np.mean([verdict(benchmark.run(), benchmark.run()).detectable for _ in range(30)])
    assert drops_caught(benchmark, detectable, 400, Thresholds()) == pytest.approx(320, abs=25)
