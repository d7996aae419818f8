from pathlib import Path

import pytest

from evalq.errors import InputError
from evalq.scheduler.queue.plan import Selection
from evalq.tasks.builtin import suite_names
from evalq.tasks.builtin.catalogue import SUITES
from evalq.tasks.conditions import Conditions
from evalq.tasks.selection import benchmark_name, select
from evalq.tasks.suites import SuiteSpec

TEAM = SuiteSpec(
    "team",
    {"seed": 7, "tasks": [{"task": "gsm8k", "k": 2, "temperature": 0.6, "samples": 4, "limit": 50}, "nq", "ptb"]},
    Path(),
    "evalq.toml",
)


def settled(**selection):
    selection = Selection(**{"suites": ("team",), "defined": (TEAM,)} | selection)
    return {work.benchmark.name: (work.ks, selection.conditions_of(work)) for work in selection.work()}


def test_the_light_list_of_suites_is_the_whole_list():
    assert suite_names() == list(SUITES)


def test_each_task_of_a_suite_has_its_own_settings():
    found = settled()
    assert found["gsm8k"] == ((2,), Conditions(seed=7, limit=50, temperature=0.6, samples=4))
    assert found["nq"] == ((0, 1, 64), Conditions(seed=7))


def test_a_flag_wins_over_a_tasks_settings_and_those_over_the_suite_and_the_defaults():
    of_task = {"nq_open": {"k": 3, "seed": 8, "limit": 5}}
    found = settled(ks=(1,), conditions=Conditions(limit=9), task_settings=of_task, explicit=frozenset())
    assert {name: (ks, each.seed, each.limit) for name, (ks, each) in found.items()} == {
        "gsm8k": ((2,), 7, 50),
        "nq": ((3,), 8, 5),
        "ptb": ((0,), 7, 9),
    }
    found = settled(ks=(1,), task_settings=of_task, explicit=frozenset({"k", "seed"}))
    assert [(ks, each.seed) for ks, each in found.values()] == [((1,), 1234), ((1,), 1234), ((0,), 1234)]


def test_a_task_that_is_also_named_keeps_the_settings_of_its_suite():
    assert settled(tasks=("gsm8k",))["gsm8k"][1].samples == 4


def test_a_suite_holds_other_suites_and_patterns(tmp_path):
    (tmp_path / "inner.yaml").write_text('- "anli_*"')
    (tmp_path / "outer.yaml").write_text("k: 1\ntasks: [suite: inner.yaml, suite: nightly]")
    work = {each.benchmark.name: each for each in select([str(tmp_path / "outer.yaml")], [], None)}
    assert (work["anli_r3"].ks, work["ptb"].ks, work["nq"].ks, work["nq"].limit) == ((1,), (0,), (1,), 1024)
    assert [headline.suite for headline in work["anli_r3"].headlines] == ["inner", "outer"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- {task: nq, temprature: 1}", 'Entry 1 of .*Did you mean "temperature"'),
        ("- {task: nq, samples: 0}", "Entry 1 of .*samples cannot be 0"),
        ("- {task: nq, protocol: quick}", 'Entry 1 of .*no protocol "quick"'),
        ("- {k: 1}", 'one of the fields "task" and "suite"'),
        ("- suite: suite.yaml", "holds itself"),
        ("- {task: nq, seed: 1}\n- {task: nq, seed: 2}", "with seed 1 and with 2"),
        ("headline: {without: nqq}\ntasks: [nq]", 'Did you mean "nq"'),
    ],
)
def test_bad_settings(tmp_path, text, message):
    (tmp_path / "suite.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        select([str(tmp_path / "suite.yaml")], [], None)


def test_the_name_of_a_task_whose_file_is_gone():
    tasks = ["lambada_openai", "a/mine.yaml", "a/family.yaml:one", "a/churn.csv:y"]
    assert list(map(benchmark_name, tasks)) == ["lambada", "mine", "one", "churn.csv:y"]
