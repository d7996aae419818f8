import math

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bench import verdicts
from evalq.results.compare import Cell, Gate, judge
from evalq.results.sample import Sample
from evalq.results.statistics import difference, estimate, holm, mcnemar
from evalq.tasks.metrics import METRICS
from evalq.tasks.text import bleu

ACCURACY = METRICS["accuracy"]
flags = st.lists(st.booleans(), min_size=1, max_size=80)


def sample(right, block=1, strata=None, **columns):
    right = np.array(right, dtype=float)
    strata = np.zeros(len(right), dtype=np.intp) if strata is None else np.array(strata)
    weight = 1 / np.bincount(strata)[strata] if strata.any() else np.ones(len(right))
    return Sample({"accuracy": right * weight, "weight": weight, **columns}, np.arange(len(right)) // block, strata)


def verdict(base, new, metric="accuracy", **gate):
    return judge([(Cell("x", 0, metric, "inconclusive"), difference(METRICS[metric], base, new))], Gate(**gate))[0]


@pytest.mark.parametrize(("lost", "gained", "p"), [(10, 2, 0.019287), (5, 0, 0.03125), (30, 18, 0.055701), (0, 0, 1)])
def test_mcnemar(lost, gained, p):
    assert mcnemar(lost, gained) == pytest.approx(p, abs=1e-6)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_the_error_of_a_mean_is_the_textbook_one():
    right = [1] * 30 + [0] * 70
    assert estimate(ACCURACY, sample(right)).stderr == pytest.approx(stats.sem(right))
    assert estimate(ACCURACY, sample(right, block=10)).stderr == pytest.approx(stats.sem([1] * 3 + [0] * 7))


def test_tables_weigh_the_same_whatever_their_size():
    first, second = [1, 1, 1, 0], [0] * 10 + [1] * 10
    found = estimate(ACCURACY, sample(first + second, strata=[0] * 4 + [1] * 20))
    assert found.value == pytest.approx((0.75 + 0.5) / 2)
    assert found.stderr == pytest.approx(math.hypot(stats.sem(first), stats.sem(second)) / 2)


@given(flags, st.integers(1, 40))
def test_an_interval_has_width_and_holds_its_score(right, block):
    found, plain = estimate(ACCURACY, sample(right, block)), estimate(ACCURACY, sample(right))
    assert 0 <= found.low <= found.value <= found.high <= 1
    assert found.low < found.high
    assert found.stderr >= plain.stderr - 1e-12


@given(flags, st.integers(1, 40), st.randoms())
def test_a_difference_is_the_mirror_of_its_reverse(right, block, rng):
    base, new = sample(right, block), sample([rng.random() < 0.5 for _ in right], block)
    forth, back = difference(ACCURACY, base, new), difference(ACCURACY, new, base)
    assert forth.interval == pytest.approx([-end for end in reversed(back.interval)])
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


def test_one_cluster_is_too_small_to_judge():
    cell = verdict(sample([1] * 32, 32), sample([0] * 32, 32))
    assert (cell.verdict, cell.p) == ("inconclusive", 1)
    assert "too small" in cell.notes[0]


def test_an_inconclusive_cell_says_what_it_could_detect():
    cell = verdict(sample([1] * 100 + [0] * 100), sample([0] * 10 + [1] * 100 + [0] * 90))
    assert (cell.verdict, cell.detectable) == ("inconclusive", pytest.approx(5.6, abs=0.1))


@pytest.mark.parametrize(("factor", "expected"), [(1.03, "regressed"), (1.005, "passed"), (0.9, "passed")])
def test_perplexity_is_judged_in_percent(factor, expected):
    rng = np.random.default_rng(0)
    logprob, words = -rng.uniform(2, 5, 400), np.ones(400)
    worse = logprob - math.log(factor) + rng.normal(0, 0.01, 400)
    cell = verdict(sample(words, logprob=logprob, words=words), sample(words, logprob=worse, words=words), "perplexity")
    assert (cell.verdict, cell.drop) == (expected, pytest.approx(100 * (factor - 1), abs=0.15))
    assert cell.interval[0] < cell.delta < cell.interval[1]


def test_simulated_errors_stay_within_their_bounds():
    """A small run of `python -m bench.verdicts`."""
    rng = np.random.default_rng(1)
    assert verdicts.false_alarms(100, rng) <= 10
    assert verdicts.drops_caught(200, rng) >= 190
    assert verdicts.noisy_months(20, rng) <= 5
    detectable, alarms = verdicts.slides(10, rng)
    assert np.median(alarms) <= detectable
