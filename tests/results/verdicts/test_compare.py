"""Which results pair, and which metric decides."""

import json
from dataclasses import replace

import numpy as np
import pytest

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Cost, Result, Run
from evalq.results.records.summarize import summarize
from evalq.results.verdicts.pairing import compare
from evalq.results.verdicts.verdict import Comparison, Thresholds
from evalq.results.verdicts.wording import sheet
from evalq.tasks.conditions import Conditions

N = 200
LOGPROB = -np.random.default_rng(0).uniform(8, 12, N)


def shard(shots=0, first=0, prompts="same", **columns):
    """As it is stored. A column given as one value has it for every instance."""
    columns = {name: np.broadcast_to(value, (N, *np.shape(value)[1:])).tolist() for name, value in columns.items()}
    ids = [str(first + at) for at in range(N)]
    about = {"table": None, "left_out": None, "signatures": {}, "prompts": prompts, "truncated": 0, "parts": [""] * N}
    return about | {"ids": ids, "shots": [shots] * N, "clusters": ids, "columns": columns | {"weight": [1] * N}}


def answers(accuracy, logprob, tokens, **more):
    return shard(accuracy=accuracy, logprob=logprob, gold_logprob=logprob, tokens=tokens, **more)


def result(name, stored, metric):
    run = Run(name, name, name, "task", 0, Conditions(), "float32", "data")
    return Result(run, summarize(metric, 0, [stored], Cost(), {}), 0)


def cell_of(base, new, metric="accuracy", **new_run):
    before, after = result("base", base, metric), result("new", new, metric)
    after = replace(after, run=replace(after.run, **new_run))
    cells = compare([(before, after)], lambda key: InstanceStats.of([base if key == "base" else new]), Thresholds())
    comparison = Comparison("base", "new", cells)
    json.dumps(comparison.to_dict(), allow_nan=False)
    assert "e+30" not in sheet(comparison).markdown()
    return cells[0]


@pytest.mark.parametrize("with_bytes", ["base new", "base", "new", ""])
@pytest.mark.parametrize(("factor", "tokens", "expected"), [(0.8, 1, "passed"), (1.2, 40, "regressed")])
def test_at_the_floor_the_likelihood_decides_whatever_the_tokenizer(with_bytes, factor, tokens, expected):
    """Per token of its own, NEW would get the opposite verdict. Results of format 1 have no bytes."""
    sizes = {side: {"gold_bytes": 12} if side in with_bytes else {} for side in ("base", "new")}
    cell = cell_of(answers(0, LOGPROB, 6, **sizes["base"]), answers(0, factor * LOGPROB, tokens, **sizes["new"]))
    assert (cell.verdict, cell.metric) == (expected, "gold_bits_per_byte" if with_bytes else "gold_token_perplexity")
    assert cell.drop == pytest.approx(100 * (factor - 1)) or not with_bytes


def test_a_longer_terminator_is_no_gain():
    cell = cell_of(answers(0, LOGPROB, 6, gold_bytes=10), answers(0, 1.1 * LOGPROB, 6, gold_bytes=30))
    assert (cell.verdict, cell.drop) == ("regressed", pytest.approx(10))


def test_a_model_that_is_always_right_is_never_worse_than_one_that_never_is():
    cell = cell_of(answers(0, LOGPROB, 6), answers(1, 2 * LOGPROB, 1))
    assert (cell.verdict, cell.metric, cell.improved) == ("passed", "accuracy", True)


def test_results_pair_by_instances_and_demonstrations_and_not_by_prompts():
    base = answers(1, LOGPROB, 6, shots=5)
    assert cell_of(base, answers(0, LOGPROB, 6, shots=5, prompts="another template")).verdict == "regressed"
    assert cell_of(base, answers(0, LOGPROB, 6, shots=4)).verdict == "missing"
    assert cell_of(base, answers(0, LOGPROB, 6, shots=5, first=1)).verdict == "missing"
    assert cell_of(base, base, data="other").verdict == "missing"


@pytest.mark.parametrize(("edits", "expected"), [(0, "passed"), (2, "regressed")])
def test_a_ter_of_zero(edits, expected):
    cell = cell_of(shard(ter=[[0, 10]]), shard(ter=[[edits, 10]]), "ter")
    assert (cell.verdict, cell.drop) == (expected, pytest.approx(10 * edits))


@pytest.mark.parametrize(("factor", "expected"), [(1, "passed"), (0.9, "passed"), (0.001, "passed"), (2, "regressed")])
def test_a_perplexity_too_large_for_a_number_is_left_out_and_still_tested(factor, expected):
    base, new = (shard(logprob=250 * scale * LOGPROB, words=1) for scale in (1, factor))
    summary = result("base", base, "perplexity").summary
    assert summary.headline is None
    assert f"perplexity is left out: it is about e^{-250 * LOGPROB.mean():,.0f}" in summary.notes[0]
    cell = cell_of(base, new, "perplexity")
    assert (cell.verdict, cell.base, cell.interval) == (expected, None, None)
    assert "too large for a number" in cell.notes[0]


@pytest.mark.parametrize(
    ("before", "after", "drop", "unit"), [(0.5, 0.4, 10, " points"), (40, 30, 25, "%"), (-4, -5, 25, "%")]
)
def test_a_scorers_own_metric_goes_the_way_that_its_task_declares(before, after, drop, unit):
    base, new = (shard(mine=value) | {"metrics": ["mine"]} for value in (before, after))
    cell = cell_of(base, new, "mine", higher_is_better={"mine": True})
    assert (cell.verdict, cell.drop, cell.unit) == ("regressed", pytest.approx(drop), unit)
    assert cell_of(base, new, "mine", higher_is_better={"mine": False}).improved
    unknown = cell_of(base, new, "mine")
    assert (unknown.verdict, "higher_is_better: {mine: true}" in unknown.notes[0]) == ("missing", True)


def test_equal_scores_on_few_instances_pass_only_for_the_same_weights():
    zeros = shard(accuracy=0)
    zeros = {**zeros, "columns": {name: column[:8] for name, column in zeros["columns"].items()}}
    zeros |= {name: zeros[name][:8] for name in ("ids", "shots", "clusters", "parts")}
    assert cell_of(zeros, zeros).verdict == "inconclusive"
    assert cell_of(zeros, zeros, fingerprint="base").verdict == "passed"


@pytest.mark.parametrize(("wrong", "expected"), [(0, "missing"), (60, "regressed")])
def test_a_verdict_that_rests_on_blocked_instances_is_missing(wrong, expected):
    blocked = np.arange(N) < 40
    new = shard(accuracy=np.arange(N) >= 40 + wrong, **{"cause:blocked": blocked})
    cell = cell_of(shard(accuracy=1), new)
    assert (cell.verdict, cell.lost_to) == (expected, {"blocked": 40})


def test_the_parts_come_with_the_largest_loss_first():
    parts = {"parts": ["size", "colour"] * (N // 2)}
    cell = cell_of(shard(accuracy=1) | parts, shard(accuracy=np.arange(N) % 2 == 0) | parts)
    assert [(part.part, part.drop, part.lost) for part in cell.parts] == [("colour", 100, 100), ("size", 0, 0)]
    assert "all 100 losses are in colour" in sheet(Comparison("a", "b", (cell,))).markdown()


def test_a_scorer_that_gives_0_and_1_is_tested_as_accuracy_is():
    sides = [np.arange(N) < right for right in (100, 94)]
    mine = cell_of(
        *(shard(mine=right) | {"metrics": ["mine"]} for right in sides), "mine", higher_is_better={"mine": True}
    )
    assert replace(mine, metric="accuracy", kind="share", needed=None) == cell_of(
        *(shard(accuracy=right) for right in sides)
    )
    assert mine.p == pytest.approx(2**-6)
