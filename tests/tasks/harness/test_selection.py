"""Finding lm-eval's tasks and refusing those that cannot run. None of this imports lm-eval."""

import pytest

from evalq.errors import InputError
from evalq.scheduler.queue.plan import Selection, freeze
from evalq.tasks.data.sources import Sources
from evalq.tasks.harness import installed
from evalq.tasks.selection import benchmark_name, select
from tests.tasks.harness import team


def names(suites=(), tasks=(), ks=None):
    return [work.benchmark.name for work in select(list(map(str, suites)), list(map(str, tasks)), ks)]


def test_a_folder_runs_each_task_once(folder):
    in_groups = {"colours", "later_colours", "begun", "no_prompt"}
    assert sorted(names([folder])) == sorted({*team.TASKS, *team.THEIRS, "alike"} - in_groups)


def test_every_work_can_be_named_again(folder):
    for work in select([str(folder)], [f"{folder}:small", f"{folder}/by_size.yaml", f"{folder}:alike/no_prompt"], None):
        assert [each.benchmark for each in select([], [work.task], None)] == [work.benchmark]
        assert benchmark_name(work.task) == work.benchmark.name


def test_they_mix_with_evalqs_own_and_keep_their_protocol(folder, tmp_path):
    (suite := tmp_path / "mine.yaml").write_text(f"- lambada\n- task: {folder}/colours.yaml\n  k: 3\n- {folder}:small")
    selection = Selection((str(suite),))
    found = {work.benchmark.name: (work.ks, selection.conditions_of(work).protocol) for work in selection.work()}
    assert found.pop("lambada")[1] == "fast"
    assert found == {"colours": ((3,), "harness"), "begun": ((0,), "harness"), "later_colours": ((0,), "harness")}


@pytest.mark.slow
def test_lm_evals_own_names():
    (mmlu,) = select([], ["lm-eval:mmlu"], [5])
    assert (mmlu.benchmark.name, len(mmlu.benchmark.scored.tasks), mmlu.ks) == ("lm-eval:mmlu", 57, (5,))
    assert names(tasks=["lm-eval:anli", "gsm8k", "lm-eval:gsm8k"]) == [
        *(f"lm-eval:anli_r{n}" for n in (1, 2, 3)), "gsm8k", "lm-eval:gsm8k",
    ]  # fmt: skip
    for task, message in {"hellaswog": '"hellaswag"', "humaneval": "outside the sandbox", "mmmu_val": "images"}.items():
        with pytest.raises(InputError, match=message):
            names(tasks=[f"lm-eval:{task}"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: t\ninclude: t.yaml", "includes itself"),
        ("task: t\ninclude: nothing.yaml", "nothing.yaml"),
        ("task: t\nprocess_docs: !function tidy", "MODULE.tidy"),
        ("task: t\nnum_fewshot: many", "whole number"),
        ("task: t\nmetric_list: [acc]", 'needs a "metric"'),
        ("task: t\nunsafe_code: true", "outside the sandbox"),
        ("task: t\ndoc_to_image: picture", "images or sound"),
        ("group: g\ntask: [g]", "holds itself"),
        ("group: g\ntask: t", 'write "tag"'),
        ("doc_to_text: q", "needs one name"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "t.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        names(tasks=[tmp_path / "t.yaml"])


def test_a_folder_names_a_broken_file_and_skips_what_cannot_run(tmp_path):
    (tmp_path / "code.yaml").write_text("task: code\nunsafe_code: true")
    tasks, (left_out,) = freeze(Selection((str(tmp_path),)), Sources(tmp_path))
    assert (tasks, left_out.benchmark, left_out.skipped) == ([], "code", True)
    (tmp_path / "broken.yaml").write_text("task: [")
    with pytest.raises(InputError, match=r"broken\.yaml is not valid YAML"):
        names([tmp_path])


def test_another_release_of_lm_eval_is_refused(folder, monkeypatch):
    monkeypatch.setattr(installed.metadata, "version", lambda name: "0.4.9")
    installed.tasks_folder.cache_clear()
    with pytest.raises(InputError, match=r"0\.4\.9 is installed.*evalq\[lm-eval\]"):
        names([folder])
