"""The fields by which tasks share a definition, and those that the built-in benchmarks need."""

import math
from pathlib import Path

import pytest
from sklearn.metrics import f1_score

from evalq.errors import InputError
from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.storage import store
from evalq.results.statistics.jackknife import difference, estimate
from evalq.tasks import builtin
from evalq.tasks.builtin.catalogue import BENCHMARKS, TASK_FIELDS
from evalq.tasks.data.sources import Sources
from evalq.tasks.files.spec import read_tasks
from evalq.tasks.files.task import TaskFile
from evalq.tasks.metrics import METRICS
from evalq.tasks.packing import unpack
from evalq.tasks.requests import Generate
from evalq.tasks.selection import benchmark_named, select
from tests.needs import ROOT
from tests.support.data_files import data_folder, questions, task, write_rows
from tests.support.scripted import Scripted, freeze, outcomes, prompts, records, scores

QA = 'shape: generation\ndata: rows.jsonl\nprompt: "{{ q }}"\nanswer: "{{ a }}"\n'
CHOICE = 'shape: choice\ndata: rows.jsonl\nprompt: "{{ q }}"\nchoices: "{{ options }}"\nanswer_index: "{{ a }}"\n'
ROWS = [{"q": f"q{at}", "a": f"a{at}"} for at in range(8)]


def liking(**logprobs):
    return Scripted(like=lambda prompt, text: logprobs[text.strip()])


def test_a_user_could_have_written_every_built_in_file():
    seen = set()
    for path in Path(builtin.__file__).parent.glob("*.yaml"):
        for name, fields in read_tasks(path, TASK_FIELDS).items():
            theirs, ours = TaskFile(path, name).benchmark(name, fields, TASK_FIELDS), BENCHMARKS[name]
            for style in ("style", "few_shot", "lm_eval"):
                assert getattr(theirs, style).definition == getattr(ours, style).definition
            seen.add(name)
    assert seen == set(TASK_FIELDS)


@pytest.mark.parametrize("protocol", ["fast", "harness"])
def test_extending_a_benchmark_unchanged_gives_its_job(tmp_path, protocol):
    sources = data_folder(tmp_path, "nq", questions(9), questions(9, "shot"))
    mine, _ = task(tmp_path, "extends: nq")
    assert freeze(mine, sources, 2, protocol).hash == freeze(BENCHMARKS["nq"], sources, 2, protocol).hash


def test_what_a_task_sets_holds_in_the_variants_that_it_inherits(tmp_path):
    sources = data_folder(tmp_path, "nq", questions(9))
    mine, _ = task(tmp_path, "extends: nq\ndata: rows.jsonl\nprompt: '{{ question }}:'", questions(1, "mine"))
    assert prompts(freeze(mine, sources, protocol="harness")) == ["Answer these questions:\n\nwhat is mine 0:"]


def test_variants_and_variables(tmp_path):
    text = QA.replace("{{ q }}", "{{ asked }}") + (
        "variables: {asked: '{{ mark }}{{ q }}', mark: plain-}\ndemonstrations: {draw: first}\n"
        "few_shot: {variables: {mark: few-}}\nharness: {header: 'H '}"
    )
    benchmark, sources = task(tmp_path, text, ROWS[:2])
    first = {
        (k, protocol): sorted(prompts(freeze(benchmark, sources, k, protocol)))[0]
        for k in (0, 1)
        for protocol in ("fast", "harness")
    }
    assert first == {
        (0, "fast"): "plain-q0",
        (1, "fast"): "few-q0 a0\n\nfew-q1",
        (0, "harness"): "H plain-q0",
        (1, "harness"): "H plain-q0 a0\n\nplain-q1",
    }


def test_a_family_is_a_suite_and_each_member_a_task(tmp_path):
    write_rows(tmp_path / "rows.jsonl", ROWS[:1])
    (file := tmp_path / "family.yaml").write_text(QA + "tasks:\n  bare:\n  asked: {prompt: '{{ q }}?'}")
    found = {work.benchmark.name: freeze(work.benchmark, Sources(tmp_path)) for work in select([str(file)], [], None)}
    assert {name: prompts(frozen) for name, frozen in found.items()} == {"bare": ["q0"], "asked": ["q0?"]}
    assert freeze(benchmark_named(f"{file}:asked"), Sources(tmp_path)) == found["asked"]
    with pytest.raises(InputError, match=r"holds bare, asked\. Name one"):
        benchmark_named(str(file))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: helaswag", 'Did you mean "hellaswag"'),
        (QA + "tasks: [a, b]", "each task's name"),
        (QA + "harness: {promt: x}", 'under "harness": there is no field "promt"'),
        (QA + "harness: {k: 3}", 'cannot change "k"'),
        (QA + "few_shot: yes", 'field "few_shot": it should hold `name: value` pairs'),
        (QA + "metrics: []", 'field "metrics": it is empty'),
        (QA + "stops: ['']", 'field "stops": it is empty'),
        (QA + "scorer: sqad", 'Did you mean "squad"'),
        (QA.replace("rows.jsonl", "{test: {file: a, prepare: b}}"), 'there is no step "b"'),
        (CHOICE + "metrics: acc_uncond", 'needs the field "unconditional"'),
        (CHOICE + "metrics: macro_f1", "in every row"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        task(tmp_path, text)


def test_no_stops_means_none(tmp_path):
    model = Scripted(lambda prompt: "one\ntwo")
    (record,) = records(freeze(*task(tmp_path, QA + "stops: []", ROWS[:1])), model)
    assert record.instance.output == "one\ntwo"
    assert [request.stops for request in model.requests if isinstance(request, Generate)] == [()]


def test_a_task_may_have_the_name_of_a_newer_benchmark(tmp_path):
    assert "not the built-in mmlu" in benchmark_named(str(ROOT / "examples/mmlu.yaml")).note
    with pytest.raises(InputError, match="both be called mmlu"):
        select([], ["mmlu", str(ROOT / "examples/mmlu.yaml")], None)


@pytest.mark.parametrize("protocol", ["fast", "paper", "harness"])
@pytest.mark.parametrize("draw", ["random", "first"])
def test_choices_with_one_prompt_get_all_their_demonstrations(tmp_path, protocol, draw):
    rows = [{"q": "Which is true?", "options": [f"yes{at}", f"no{at}"], "a": 0} for at in range(8)]
    frozen = freeze(*task(tmp_path, CHOICE + f"demonstrations: {{draw: {draw}}}", rows), 5, protocol)
    assert not frozen.notes
    for record in records(frozen):
        assert record.instance.shots == 5 and record.instance.gold not in record.instance.prompt


def test_fewer_than_k_demonstrations_are_never_silent(tmp_path):
    with pytest.raises(InputError, match="the other rows have the same prompt"):
        freeze(*task(tmp_path, QA, [row | {"q": "Say a word."} for row in ROWS]), 5)
    for protocol in ("fast", "harness"):
        (note,) = freeze(*task(tmp_path, QA, ROWS), 8, protocol).notes
        assert note.startswith("8 of 8 instances have fewer than 8 demonstrations (as few as 7)")
    short_copy = freeze(BENCHMARKS["nq"], data_folder(tmp_path, "nq", questions(1), questions(3, "shot")), 64)
    assert "fewer than 64 demonstrations (as few as 3)" in short_copy.notes[-1]


def test_unconditional_scoring_discounts_what_is_likely_anyway(tmp_path):
    rows = [{"q": "Q", "options": ["common", "rare"], "a": 1}]
    frozen = freeze(*task(tmp_path, CHOICE + "unconditional: 'A:'\nheader: H\nmetrics: [acc_uncond, acc]", rows))
    logprobs = {("HQ", " common"): -2, ("HQ", " rare"): -3, ("A:", " common"): -2, ("A:", " rare"): -9}
    found = records(frozen, Scripted(like=lambda *asked: logprobs[asked]))
    assert (scores(found)["acc_uncond"], scores(found)["acc"], scores(found)["gold_logprob"]) == (1, 0, -3)
    assert (found[0].instance.output, found[0].statistics["random"]) == ("rare", 0.5)


def test_several_right_options(tmp_path):
    rows = [{"q": "Q", "options": ["a", "b", "c"], "a": [0, 2]}]
    frozen = freeze(*task(tmp_path, CHOICE + "metrics: [acc, gold_probability]", rows))
    found = scores(records(frozen, liking(a=math.log(0.1) - 900, b=math.log(0.3) - 900, c=math.log(0.6) - 900)))
    assert (found["acc"], found["gold_probability"]) == (1, pytest.approx(0.7))


def test_macro_f1_is_scikit_learns(tmp_path):
    golds, picks = "xxxyyzzzz", "xyzyyxzzy"
    rows = [
        {"q": f"{at}{pick}", "a": "xyz".index(gold)} for at, (gold, pick) in enumerate(zip(golds, picks, strict=True))
    ]
    frozen = freeze(*task(tmp_path, CHOICE.replace('"{{ options }}"', "[x, y, z]") + "metrics: [acc, macro_f1]", rows))

    def sample(like):
        return InstanceStats.of(
            [unpack(store(outcome).statistics) for outcome in outcomes(frozen, Scripted(like=like))]
        )

    picking, undecided = sample(lambda prompt, text: -1 - (prompt[-1] != text[-1])), sample(lambda prompt, text: -1)
    found = estimate(METRICS["macro_f1"], picking)
    assert found.value == pytest.approx(f1_score(list(golds), list(picks), average="macro"))
    assert 0 < found.low < found.value < found.high < 1
    assert difference(METRICS["macro_f1"], undecided, picking).p_higher < 0.5
