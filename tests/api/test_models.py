"""Naming, finding and comparing a team's models."""

import json
import shutil
from pathlib import Path

import pytest

import evalq
from tests.support.costless import checkpoint
from tests.support.training import evaluate, names, trained

RUN7 = ["run7/checkpoint-5", "run7/checkpoint-10", "run7/checkpoint-100"]


def submitted(read, *arguments):
    jobs = read("submit", "--task", "lambada", "--limit", 4, "--detach", *arguments)["jobs"]
    return [(job["model"], job["k"]) for job in jobs]


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    monkeypatch.setattr(evalq.Submission, "detach", lambda _: None)


def test_runs_that_would_share_a_name_get_names_and_series_of_their_own(run, caplog):
    trained("abl/mixA/seed1", {90: 0.5})
    trained("abl/mixB/seed1", {90: 0.6, 180: 0.7})
    caplog.set_level("INFO", "evalq")
    for folder in ("mixA/seed1/checkpoint-90", "mixB/seed1/checkpoint-180", "mixB/seed1/checkpoint-90"):
        evaluate(f"abl/{folder}", limit=4)
    assert "is named mixB/seed1/checkpoint-180, to tell it from" in caplog.text
    evaluate("abl/*/seed1", limit=4)
    shutil.copytree("abl/mixA/seed1", "backup/seed1")
    evaluate("backup/seed1", limit=4)
    assert {model.name: model.series for model in evalq.models()} == {
        "seed1/checkpoint-90": "seed1",
        "mixB/seed1/checkpoint-90": "mixB/seed1",
        "mixB/seed1/checkpoint-180": "mixB/seed1",
    }


def test_runs_that_are_submitted_together_keep_their_series_apart(run):
    evaluate([*trained("a/seed1", {1: 0.5}), *trained("b/seed1", {2: 0.5})], limit=4)
    assert [model.series for model in evalq.models()] == ["a/seed1", "b/seed1"]


def test_a_chosen_name_that_is_taken_gets_a_message(run, read):
    first = evaluate(checkpoint(Path("a")), name="mine", limit=4).results[0].run.fingerprint[:12]
    checkpoint(Path("b"), skill=0.9)
    err = run("submit", "--model", "b", "--name", "mine", "--task", "lambada", "--detach")[1]
    assert "mine was the name of other weights" in err
    assert f"`evalq rename {first} NAME`" in err
    run("rename", first, "earlier")
    assert names() == ["earlier", "mine"]


def test_submit_takes_a_run_s_folder_a_pattern_a_series_and_a_range_of_k(run, read):
    trained("out/run7", {100: 0.7, 5: 0.3, 10: 0.5})
    Path("out/run7/runs").mkdir()
    expanded_by_the_shell = ["out/run7/checkpoint-10", "out/run7/checkpoint-100", "out/run7/checkpoint-5"]
    for given in (["out/run7"], ["out/run7/checkpoint-*"], ["out/run7/*"], ["run7"], ["run7/*"], expanded_by_the_shell):
        assert sorted(submitted(read, "--model", *given, "--k", 0)) == sorted((name, 0) for name in RUN7)
    assert [k for _, k in submitted(read, "--model", "out/run7/checkpoint-5", "--k", "0..16,32")] == [*range(17), 32]
    for bad, message in (
        (["--model", "out/run8/*"], "No folder of a model matches"),
        (["--model", "out/run7", "hellaswag"], "hellaswag belongs to no option"),
        (["--model", "out/run7", "--k", "9..2"], "no range"),
        (["--model", "out/run7", "--k", "0..999999"], "no range"),
    ):
        assert message in run("submit", "--task", "lambada", *bad, code=2)[1]


def test_results_are_read_by_series_folder_or_pattern(run, read):
    trained("out/run7", {5: 0.3, 10: 0.5, 100: 0.7})
    trained("out/run70", {5: 0.1})
    evaluate("out/*", limit=64)
    shutil.rmtree("out")
    for given in ("run7", "run7/", "run7/*", "out/run7", "./out/run7/checkpoint-*", Path("out/run7").absolute()):
        assert read("report", given, "--k", "0..16")["models"] == RUN7
    assert read("report", "run7/*0")["models"] == RUN7[1:]
    assert read("compare", "run70", "run7")["new"] == RUN7[-1]
    assert len(run("show", "run70", "--json")[0].splitlines()) == 64
    assert "run7 is 3 models" in run("show", "run7", code=2)[1]
    assert 'Did you mean "run7"?' in run("report", "rnu7", code=2)[1]


def test_models_are_listed_by_series_tag_and_date(run, read):
    assert "No model has been submitted" in run("models")[0]
    trained("run7", {5: 0.3, 10: 0.5, 100: 0.7})
    evaluate("run7", limit=4, tags={"mix": "web-v2"})
    evaluate(checkpoint(Path("base")), limit=4, k=[0, 1])

    def listed(*arguments):
        return [model["name"] for model in read("models", *arguments)["models"]]

    assert listed() == listed("--since", "1h") == listed("--since", "2020-01-01") == ["base", *RUN7]
    assert listed("--series", "run7") == listed("--tag", "mix=web*") == listed("run*") == RUN7
    assert listed("--tag", "mix=code") == listed("--until", "1h") == listed("--since", "2999-01-01") == []
    assert [(model.step, model.results) for model in evalq.models()] == [(None, 2), (5, 1), (10, 1), (100, 1)]
    assert "mix=web-v2" in run("models")[0]
    assert "is no time" in run("models", "--since", "lately", code=2)[1]


def test_best_names_the_best_checkpoint_and_those_that_cannot_be_told_from_it(run, read):
    trained("run7", {10: 0.3, 20: 0.695, 30: 0.7, 40: 0.5})
    evaluate("run7", k=[0, 1])
    evaluate(trained("run7", {50: 0.9}))
    found = read("best", "run7")
    assert (found["best"], found["tied"]) == ("run7/checkpoint-30", ["run7/checkpoint-20"])
    assert "run7/checkpoint-50" in found["notes"][0]
    out = run("best", "run7", "--k", 0)[0]
    assert "run7/checkpoint-50 is best. It is ahead of every other one" in out
    assert evalq.best("run7/checkpoint-10").tied == ()


def test_recipes_are_compared_with_the_variation_between_their_seeds(run, read):
    for mix, skills in {"mixA": (0.6, 0.4, 0.5), "mixB": (0.35, 0.55, 0.45), "bad": (0.1, 0.11, 0.12)}.items():
        for seed, skill in enumerate(skills):
            trained(f"abl/{mix}/seed{seed}", {10: 0.2, 90: skill} | ({120: 0.9} if seed == 2 else {}))
            evaluate(f"abl/{mix}/seed{seed}")
    two_seeds = read("compare", "abl/mixA/seed0", "abl/mixA/seed1", code=1)
    assert "not the recipes" in two_seeds["notes"][-1]

    found = read("compare", "mixA/*", "mixB/*")
    (cell,) = found["cells"]
    assert found["new_models"] == [f"mixB/seed{seed}/checkpoint-90" for seed in range(3)]
    assert (found["verdict"], len(found["base_models"])) == ("inconclusive", 3)
    assert (cell["delta"], cell["base_seed_sd"]) == (pytest.approx(-0.05, abs=0.03), pytest.approx(10, abs=3))
    assert "seed SD" in run("compare", "mixA/*", "bad/*", code=1)[0]
    assert "seed SD" in run("compare", "mixA/*", "bad/seed0", "--format", "html", code=1)[0]
    assert "Both sides have the weights" in run("compare", "mixA/*", "*/checkpoint-90", code=2)[1]


def test_a_renamed_series_keeps_its_name_for_later_checkpoints(run, read):
    trained("run7", {1: 0.3})
    evaluate(["run7", checkpoint(Path("base"))], limit=4)
    assert read("rename", "run7", "mixA") == {"renamed": {"run7/checkpoint-1": "mixA/checkpoint-1"}}
    run("rename", "base", "reference")
    assert {job.model for job in evalq.status().jobs} == {"mixA/checkpoint-1", "reference"}
    trained("run7", {2: 0.4})
    evaluate(["run7", "base"], limit=4)
    assert names() == ["mixA/checkpoint-1", "mixA/checkpoint-2", "reference"]
    assert "reference is another model" in run("rename", "mixA/checkpoint-1", "reference", code=2)[1]
    evaluate("base", name="typo", limit=4)
    run("rename", "typo", "reference")
    assert names("r*") == ["reference"] == names("base")
    assert "cannot name a model" in run("rename", "reference", " ", code=2)[1]


def test_forget_says_what_will_go_and_needs_consent(run, read, monkeypatch):
    trained("botched", {1: 0.3, 2: 0.4})
    evaluate(["botched", checkpoint(Path("good"))], limit=4)
    err = run("forget", "botched", code=2)[1]
    assert "This deletes 2 results of botched/checkpoint-1, botched/checkpoint-2" in err
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("evalq.cli.database.confirm", lambda *_, **__: False)
    run("forget", "botched")
    assert len(names()) == 3

    waiting = evalq.submit("botched", task="lambada", k=1)
    assert f"evalq cancel {waiting.id}" in run("forget", "botched", "--yes", code=2)[1]
    waiting.cancel()
    run("forget", "botched", "--yes")
    assert names() == read("report")["models"] == ["good"]
    assert len(read("status")["jobs"]) == 1


def test_show_says_why_an_instance_is_wrong(run, read):
    rows = [{"id": f"q-{at}", "q": f"What is {at} + 1?", "a": at + 1, "topic": "sums"} for at in range(3)]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "shape": "generation",
        "data": "rows.jsonl",
        "prompt": "{{ q }}",
        "answer": "{{ a }}",
        "part": "{{ topic }}",
    }
    Path("sums.yaml").write_text(json.dumps(task | {"match": {"pattern": "is ([0-9]+)"}}))
    evaluate(checkpoint(Path("m"), says="It is 2, surely"), task="sums.yaml")
    run("export", "--output", "m.zip")
    run("forget", "m", "--yes")
    run("import", "m.zip")
    wrong = evalq.instances("m", wrong=True).sort_values("id")[["row_id", "answer", "part"]]
    assert wrong.to_numpy().tolist() == [["q-0", "2", "sums"], ["q-2", "2", "sums"]]
    out = run("show", "m", "--wrong")[0]
    assert all(text in out for text in ("id q-2, wrong", "sums", "answer: 2"))


def test_logs_are_found_by_key_or_by_model(run, read):
    key = evaluate(checkpoint(Path("m")), k=[0, 1], limit=4).jobs[1].key
    assert read("logs", key[:8]) == read("logs", "m", "--k", 1)
    assert run("logs", "m")[0].count("done") == 6
    evalq.submit("m", task="lambada", k=2)
    assert "queued\nNo attempt is recorded" in run("logs", "m", "--k", 2)[0]
