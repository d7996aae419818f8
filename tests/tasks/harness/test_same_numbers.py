"""The bridge against lm-eval itself, with one scripted model: the same requests, and the same scores."""

import pytest

from evalq.tasks.selection import select
from tests.support import lm_eval_oracle as oracle
from tests.tasks.harness import team

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("built_here"),
    pytest.mark.filterwarnings("ignore:::(lm_eval|datasets|multiprocess|dill|sklearn|numpy)"),
]


def compared(folder, name, **options):
    from lm_eval.tasks import TaskManager

    model, manager = oracle.Model(), TaskManager(include_path=folder, include_defaults=False)
    theirs, asked = oracle.in_lm_eval(manager, name, model, **options)
    found, summaries = oracle.differences(select([], [f"{folder}:{name}"], None), model, theirs, asked, **options)
    assert found == []
    return summaries.get(name), theirs


@pytest.mark.parametrize("name", [*team.TASKS, *team.GROUPS, *team.THEIRS, "small"])
def test_requests_and_scores_are_lm_evals(folder, name):
    compared(folder, name)


@pytest.mark.parametrize("name", ["colours", "begun", "voted", "pronouns", "by_size"])
@pytest.mark.parametrize("options", [{"limit": 5}, {"chat": True}, {"chat": True, "system": "Be brief."}], ids=str)
def test_also_with_demonstrations_and_in_a_chat(folder, name, options):
    compared(folder, name, k=2, **options)


def test_a_groups_tasks_are_its_parts(folder):
    summary, theirs = compared(folder, "alike")
    assert summary.metric == "acc"
    assert {name: part.score.value for name, part in summary.parts.items()} == pytest.approx(
        {name: theirs[name]["acc,none"] for name in ("colours", "begun", "later_colours")}
    )


def test_sums_have_intervals_and_an_unknown_aggregation_has_none(folder):
    summary, _ = compared(folder, "spread")
    assert {metric.name: summary.scores[metric.name].stderr is not None for metric in summary.metrics} == {
        "length": False,
        "errors": False,
        "on_odd": True,
        "maybe": True,
    }
    assert [metric.higher_is_better for metric in summary.metrics] == [False, False, True, True]
    for name in ("no_prompt", "retold", "pages", "last_word"):
        assert all(metric.has_interval for metric in compared(folder, name)[0].metrics)
