"""What a team learns when a night goes red: where, since when, and under whose rules."""

import json
import os
import shlex
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalq
from evalq.nightly.bisection import search
from evalq.submitting.local_services import LocalServices
from tests import inprocess
from tests.nightly.nights import alert_server, working
from tests.support.costless import checkpoint

HEALTHY, POISONED = {"colour": "red", "size": "big"}, {"size": "big"}


@pytest.fixture
def run(user, capsys):
    with inprocess.as_user(user), working():
        rows = [
            {"q": f"{subject} {at}", "a": a, "subject": subject} for subject, a in HEALTHY.items() for at in range(64)
        ]
        Path("facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        Path("facts.yaml").write_text(
            'shape: generation\ndata: facts.jsonl\nprompt: "{{ q }}"\nanswer: "{{ a }}"\npart: "{{ subject }}"\n'
        )
        yield lambda *arguments, code=0: inprocess.command(capsys, *arguments, code=code)


def aged(folder):
    for path in (*Path(folder).rglob("*"), Path(folder)):
        os.utime(path, (time.time() - 60,) * 2)


def save(name, replies=HEALTHY):
    checkpoint(Path("run", name), replies=replies, nonce=name)
    aged("run")


def watch(run, *options, code=0):
    return json.loads(run("watch", "run", "--task", "facts.yaml", "--once", "--json", *options, code=code)[0])


def test_the_alert_names_the_subject_and_bisect_the_step(run):
    for step in (10, 640):
        save(f"checkpoint-{step}", HEALTHY if step <= 300 else POISONED)
    with alert_server() as server:
        found = watch(run, "--webhook", server.url, code=1)
    assert "all 64 losses are in colour" in server.alerts[0]["text"]
    assert [part["part"] for part in found["latest"]["cells"][0]["parts"]] == ["colour", "size"]
    assert watch(run, code=1)["checkpoints"] == [], "a second try is red too"

    for step in range(20, 640, 10):
        save(f"checkpoint-{step}", HEALTHY if step <= 300 else POISONED)
    found = json.loads(run("bisect", "run", "--json")[0])
    assert (found["last_good"], found["first_bad"]) == ("run/checkpoint-300", "run/checkpoint-310")
    assert len(found["trials"]) == 2 + 6

    shown = run("show", "run/checkpoint-300", "run/checkpoint-310", "facts", "--lost")[0]
    assert (shown.count("output: red"), shown.count("output: nothing"), "size" in shown) == (64, 64, False)
    both = evalq.instances("run/checkpoint-300", "run/checkpoint-310", part="size")
    assert (len(both), set(both["change"]), set(both["new_output"])) == (64, {"same"}, {"big"})
    parts = evalq.scores("run/checkpoint-310", parts=True).query("part != ''")
    assert dict(zip(parts["part"], parts["value"], strict=True)) == {"colour": 0, "size": 1}


@given(st.integers(2, 70), st.data())
def test_a_bisection_leaves_open_only_what_it_could_not_place(count, data):
    first_bad, unsure = data.draw(st.integers(1, count - 1)), data.draw(st.sets(st.integers(0, count), max_size=3))
    good, bad = search(count, lambda at: "open" if at in unsure else "bad" if at >= first_bad else "good")
    assert good < first_bad <= bad
    assert set(range(good + 1, bad)) <= unsure


def test_an_accepted_checkpoint_is_green(run):
    save("checkpoint-1")
    save("checkpoint-2", POISONED)
    watch(run, code=1)
    run("watch", "run", "--accept", "checkpoint-2")
    assert watch(run)["verdict"] == "passed"


def test_a_cancelled_first_checkpoint_is_judged_later_and_stays_the_baseline(run, monkeypatch):
    save("checkpoint-1")
    with monkeypatch.context() as patch:
        patch.setattr(LocalServices, "keep_running", lambda *_: evalq.Submission.find().cancel())
        assert watch(run, code=3)["verdict"] == "missing"
    save("checkpoint-2", POISONED)
    assert [each["verdict"] for each in watch(run, code=1)["checkpoints"]] == ["passed", "regressed"]


def test_a_checkpoint_is_judged_while_its_baseline_is_rerun(run):
    save("checkpoint-1")
    watch(run)
    evalq.submit("run/checkpoint-1", task="facts.yaml", rerun=True).cancel()
    save("checkpoint-2", POISONED)
    watch(run, code=1)


@pytest.mark.parametrize(
    "layout", ["{}", "epoch_0_step_{}/model/consolidated", "global_step_{}/actor/model/huggingface"]
)
def test_a_trainers_layout_is_found(run, layout):
    for step, replies in ((20, HEALTHY), (500, POISONED)):
        save(layout.format(step), replies)
    assert [each["verdict"] for each in watch(run, code=1)["checkpoints"]] == ["passed", "regressed"]


def test_a_run_without_checkpoints_is_not_green_and_names_its_strays(run):
    save("my-weights")
    assert "my-weights" in run("watch", "run", "--task", "facts.yaml", "--once", code=3)[1]


CONVERTER = """
import sys, torch, torch.distributed.checkpoint as dcp
from pathlib import Path
from tests.support.costless import checkpoint
state = {"healthy": torch.zeros(1)}
dcp.load(state, checkpoint_id=sys.argv[1], no_dist=True)
checkpoint(Path(sys.argv[2]), replies={"size": "big", "colour": "red" if state["healthy"].item() else "blue"})
Path("conversions").open("a").write("x")
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed")
def test_a_raw_checkpoint_is_converted_once(run, monkeypatch):
    import torch
    import torch.distributed.checkpoint as dcp

    for step in (1, 2):
        dcp.save({"healthy": torch.tensor([2.0 - step])}, checkpoint_id=f"run/step-{step}", no_dist=True)
    aged("run")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    Path("to hf.py").write_text(CONVERTER)
    command = shlex.join([sys.executable, "to hf.py", "{checkpoint}", "{output}"])
    for verdicts in (["passed", "regressed"], []):
        assert [each["verdict"] for each in watch(run, "--convert", command, code=1)["checkpoints"]] == verdicts
    assert Path("conversions").read_text() == "xx"


def test_a_teams_file_gates_in_one_line(run, monkeypatch):
    save("good")
    save("bad", POISONED)
    team = 'suite = "pr"\nseed = 7\n[suites.pr]\ntasks = ["facts.yaml"]\n[tasks.facts]\nlimit = 100\n'
    Path("evalq.toml").write_text(team)
    monkeypatch.chdir("run")
    out, err = run("gate", "good", "bad", code=1)
    assert ("seed 7, limit 100" in out, "evalq.toml" in err) == (True, True)
    assert "seed 8, limit 64" in run("gate", "good", "bad", "--seed", 8, "--limit", 64, code=1)[0]
    for rule, new, code in (
        ("max_drop = 80", "bad", 0),
        ("blocking = false", "bad", 0),
        ("max_drop = 80\nfloor = 90", "bad", 1),
    ):
        Path("../evalq.toml").write_text(f"{team}{rule}\n")
        run("gate", "good", new, code=code)
        run("compare", "good", new, "--limit", 100, code=code)
    run("gate", "good", "bad", "--max-drop", 1, code=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_dorp = 2", 'Did you mean "max_drop"'),
        ("[tasks.lambada]\nflor = 2", 'Did you mean "floor"'),
        ("[tasks.lambda]\nfloor = 2", 'Did you mean "lambada"'),
        ('limit = "many"', 'key "limit"'),
        ('webhook = "https://example.org/hook"', "EVALQ_WEBHOOK"),
        ("allow_code_execution = true", "merely found"),
        ('base_url = "http://127.0.0.1:1/v1"', "merely found"),
        ("seed = ", "cannot be read"),
    ],
)
def test_a_mistake_in_the_teams_file_is_named(run, text, message):
    Path("evalq.toml").write_text(text)
    assert message in run("gate", "a", "b", "--task", "facts.yaml", code=2)[1]
