"""Thinking and sampling from the command line to `show`, with the real engine on a hand-wired model."""

import json
import subprocess
from functools import partial

import pytest

import evalq
from evalq.results.tracking import runs
from tests import inprocess
from tests.support import costless, synthetic
from tests.workers.engine import wired
from tests.workers.engine.test_chat_scores import template

FLAGS = {"system": "A:\nOslo?", "thinking": True, "max_tokens": 9, "temperature": 1, "top_p": 0.99, "samples": 4}
EITHER_CITY = ("[/Q] <think> ▁more \n </think> Oslo </s>", "</think> Rome </s>")


@pytest.fixture
def run(user, capsys):
    (costless.checkpoint(user.folder / "m") / "chat_template.jinja").write_text(template(""))
    (user.folder / "rows.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(8)))
    (user.folder / "city.yaml").write_text("shape: generation\ndata: rows.jsonl\nprompt: '{{ n }}?'\nanswer: Oslo\n")
    with inprocess.as_user(user):
        yield partial(inprocess.command, capsys)


def evaluate(**options):
    submission, engine = (
        evalq.submit("m", task="city.yaml", **options),
        wired.engine(*EITHER_CITY, template=template("")),
    )
    with inprocess.ledger() as ledger:
        synthetic.work_off(ledger, lambda lease: engine)
    return submission.status().jobs[0]


def test_samples_are_shown_published_and_reproduced(run):
    job = evaluate(**FLAGS)
    shown = [json.loads(line) for line in run("show", job.key, "--json")[0].splitlines()]
    outputs = [output for each in shown for output in each["outputs"]]
    assert set(outputs) == {"Oslo", "Rome"} and job.metrics["accuracy"] == outputs.count("Oslo") / 32
    assert job.metrics["pass@4"] == sum("Oslo" in each["outputs"] for each in shown) / 8
    assert {(each["thought"], each["finish_reason"]) for each in shown} == {("more", "eos")}
    assert "right\nthought: more\noutput: Oslo\n" in run("show", job.key)[0]

    report = evalq.report("m")
    published = runs.job_run(report.results[0][1], lambda: iter(()))
    assert {name: published.params[name] for name in ("thinking", "samples")} == {"thinking": "True", "samples": "4"}
    assert "pass_at_4" in [point.key for point in published.points]
    (command,) = report.commands
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"], text=True).split("\0")[1:-1]
    (again,) = json.loads(run(*words, "--dry-run", "--json")[0])["jobs"]
    assert (again["key"], again["reused"]) == (job.key, True)


def test_a_job_that_is_done_in_two_parts_has_the_outputs_of_one_done_at_once(run):
    def outputs(job):
        return evalq.instances(job.key)["outputs"].tolist()

    evaluate(**FLAGS, limit=3)
    resumed = outputs(evaluate(**FLAGS))
    assert outputs(evaluate(**FLAGS, rerun=True)) == resumed != outputs(evaluate(**FLAGS, seed=1))


@pytest.mark.parametrize("command", ["submit --model m", "watch . --once"])
def test_samples_without_a_temperature_queue_nothing(run, command):
    assert "--temperature" in run(*command.split(), "--task", "city.yaml", "--samples", 2, code=2)[1]


def test_a_task_with_a_system_prompt_is_refused_for_a_model_without_a_template(run, user):
    (user.folder / "m/chat_template.jinja").unlink()
    with (user.folder / "city.yaml").open("a") as file:
        file.write("system: Be brief.")
    assert "no chat template" in run("submit", "--model", "m", "--task", "city.yaml", code=2)[1]
