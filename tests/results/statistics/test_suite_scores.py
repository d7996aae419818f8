import math
from dataclasses import replace

import pytest

from evalq.results.records.scores import Estimate, Part, Result, Run, Summary
from evalq.results.reports.published import references
from evalq.results.statistics.headlines import suite_scores
from evalq.tasks.builtin.catalogue import SUITES
from evalq.tasks.conditions import Conditions


def around(value):
    return Estimate(value, 0.01, value - 0.02, value + 0.02)


def result(name, k, value, metric="accuracy", limit=None, protocol="fast", parts=None, task=None):
    run = Run(
        "key", "model", "", name, k, Conditions(protocol, limit=limit), "float32", "", selector=("--task", task or name)
    )
    return Result(run, Summary(metric, 100, {metric: around(value)}, parts=parts or {}), 0)


def olmes(**changed):
    """Cloze gives 0.5 and letters 0.25, but for the changes."""
    results = {
        name: result(name, 5, 0.5 if name.endswith("cloze") else 0.25, limit=work.limit)
        for work in SUITES["olmes"]
        for name in [work.benchmark.name]
    }
    (score,) = suite_scores(filter(None, (results | changed).values()))
    return score


def test_olmes_is_the_mean_of_each_tasks_better_form():
    found = olmes(piqa_letters=result("piqa_letters", 5, 0.9, limit=1000))
    assert (found.suite, found.lacks, found.partial) == ("olmes", (), False)
    assert (found.score.value, found.score.stderr) == pytest.approx((0.54, 0.01 / math.sqrt(10)))
    assert (found.score.low, found.score.high) == pytest.approx((0.54 - 0.02 / 10**0.5, 0.54 + 0.02 / 10**0.5))


def test_olmes_weighs_mmlus_subjects_alike():
    parts = {"law": Part(90, around(0.5)), "logic": Part(10, around(0.9))}
    assert olmes(mmlu_cloze=result("mmlu_cloze", 5, 0.54, parts=parts)).score.value == pytest.approx(0.52)


@pytest.mark.parametrize(
    "stand_in",
    [
        None,
        result("piqa_cloze", 0, 1),
        result("piqa_cloze", 5, 1, task="/piqa_cloze.yaml"),
        result("piqa_cloze", 5, 1, protocol="paper"),
    ],
)
def test_a_member_is_lacking_unless_it_ran_as_the_suite_runs_it(stand_in):
    found = olmes(piqa_cloze=stand_in)
    assert (found.lacks, found.score.value) == (("piqa_cloze",), pytest.approx(0.475))


def test_a_limit_below_the_suites_is_partial():
    assert olmes(piqa_cloze=result("piqa_cloze", 5, 0.5, limit=8)).partial


def test_pretrain_is_in_bits_per_byte():
    results = [
        result(
            work.benchmark.name,
            work.ks[0],
            1.5,
            "bits_per_byte" if work.benchmark.zero_shot_only else "gold_bits_per_byte",
        )
        for work in SUITES["pretrain"]
    ]
    (found,) = suite_scores(results)
    assert (found.suite, found.metric, found.score.value, found.lacks) == ("pretrain", "gold_bits_per_byte", 1.5, ())
    assert not suite_scores(results[:3])


def test_published_scores_are_for_the_built_in_benchmark_only():
    built_in = result("piqa", 0, 0.6, protocol="harness")
    found = {(each.name, each.metric): (each.value, each.differs) for each in references(built_in)}
    assert (found["GPT-2", "acc"], found["GPT-3 175B", "accuracy"]) == ((0.6289, ""), (0.81, "another protocol"))
    assert not references(replace(built_in, run=replace(built_in.run, selector=("--task", "/piqa.yaml"))))


def test_instruct_counts_a_base_models_runs_and_a_chat_models():
    plain = [result(work.benchmark.name, work.ks[0], 0.5) for work in SUITES["instruct"]]
    in_chat = [replace(each, run=replace(each.run, conditions=Conditions(chat_template=True))) for each in plain]
    assert [(each.suite, each.lacks) for each in suite_scores(plain)] == [("instruct", ())]
    assert [(each.suite, each.lacks) for each in suite_scores(in_chat[:6])] == [("instruct", ("humaneval", "mbpp"))]
