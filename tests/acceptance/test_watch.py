"""Nightly evaluation of a training run's checkpoints."""

import json
import os
import shutil

import pytest

from evalq.settings import Settings
from evalq.workers.gpus.devices import CPU
from tests import tiny
from tests.acceptance.watching import Mlflow, journal
from tests.nightly.nights import alert_server
from tests.support.costless import checkpoint
from tests.support.servers import until

pytestmark = pytest.mark.slow

WORK = ("--task", "lambada", "--k", "0")


@pytest.fixture
def webhook():
    with alert_server() as server:
        yield server


def once(user, *options, code=0, **environment):
    judged = user.json("watch", "run", *WORK, "--once", *options, code=code, **environment)["checkpoints"]
    return [(each["new"].removeprefix("run/"), each["verdict"], each["base"].removeprefix("run/")) for each in judged]


def trainer(output, *callbacks):
    """Learns the form of the made-up passages in 60 steps, and keeps only its latest checkpoint."""
    from transformers import Trainer, TrainingArguments, default_data_collator

    texts = [tiny.tokenizer()(f"Passage {at} of the test ends in word{at}")["input_ids"] for at in range(1024)]
    options = {
        "save_steps": 20,
        "max_steps": 60,
        "save_total_limit": 1,
        "learning_rate": 3e-3,
        "lr_scheduler_type": "constant",
    }
    arguments = TrainingArguments(
        output, **options, use_cpu=True, report_to=[], disable_tqdm=True, logging_strategy="no"
    )
    rows = [{"input_ids": (text + [0] * 9)[:32], "labels": (text + [-100] * 9)[:32]} for text in texts]
    return Trainer(
        tiny.model(),
        arguments,
        default_data_collator,
        rows,
        processing_class=tiny.tokenizer(),
        callbacks=list(callbacks),
    )


def test_a_real_training_run(real_user, webhook):
    from transformers import TrainerCallback

    user, run = real_user, real_user.folder / "run"

    class TakesItsTime(TrainerCallback):
        def on_save(self, args, state, control, **_):
            until(lambda: list(run.glob(f".evalq-holds/*/checkpoint-{state.global_step}@*")))

    with CPU.try_lock(Settings(home=user.home)):  # no worker yet, so checkpoints are deleted while they wait
        watching = user.start("watch", run, *WORK, "--limit", 64, "--every", "1s", "--webhook", webhook.url, "--json")
        trainer(run, TakesItsTime()).train()
    assert [path.name for path in run.glob("checkpoint-*")] == ["checkpoint-60"]
    tiny.checkpoint(run / "checkpoint-80", seed=1)
    until(lambda: webhook.alerts, 200)

    verdicts = [json.loads(line) for line in user.output(watching)[0].splitlines()]
    assert [each["new"] for each in verdicts] == [f"run/checkpoint-{step}" for step in (20, 40, 60, 80)]
    assert [each["verdict"] in ("regressed", "missing") for each in verdicts] == [False, False, False, True]
    (alert,) = webhook.alerts
    assert (alert["step"], alert["cells"][0]["benchmark"]) == (80, "lambada")
    assert "run/checkpoint-80 regressed" in alert["text"]
    mlflow = Mlflow(user)
    (summary,) = (each for each in mlflow.runs("summary") if each.data.tags["evalq.verdict"] == "regressed")
    assert summary.info.run_id in alert["links"]["comparison"]
    assert {file.path for file in mlflow.client.list_artifacts(summary.info.run_id)} == {
        "report.html",
        "comparison.html",
    }
    assert [step for step, _ in mlflow.curve(*mlflow.runs("series"), "lambada/k0")] == [20, 40, 60, 80]
    assert list(run.glob(".evalq-holds/*/*")) == []


def test_the_trainer_callback(user, monkeypatch, caplog):
    from evalq import EvalqCallback

    for name, value in user.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHON_STARTED_FOR", str(user.folder))
    callback = EvalqCallback(task="lambada", k=0, limit=4)
    trainer(user.folder / "run", callback).train()
    assert callback.wait()
    assert [step for step, _ in Mlflow(user).curve(*Mlflow(user).runs("series"), "lambada/k0")] == [20, 40, 60]
    assert list(user.folder.glob("run/.evalq-holds/*")) == []

    with pytest.raises(TypeError, match="suit"):
        EvalqCallback(suit="nightly")
    monkeypatch.setattr("sys.executable", "/nowhere")
    assert trainer(user.folder / "other", callback).train().global_step == 60
    assert "could not submit step 20" in caplog.text


def test_baselines_and_alerts(user, webhook):
    calls, run = user.folder / "journal", user.folder / "run"
    for name, skill in {"step_900": 0.5, "step_1000": 0.6, "step_1100": 0.592, "step_1200": 0.584}.items():
        checkpoint(run / name, skill=skill, journal=calls)
    webhook.down = True
    assert once(user, "--webhook", webhook.url, "--max-drop", 1.2, code=1) == [
        ("step_900", "passed", "its baselines"),
        ("step_1000", "passed", "step_900"),
        ("step_1100", "inconclusive", "step_1000"),
        ("step_1200", "regressed", "step_1000"),  # a slide does not become the new normal
    ]

    webhook.down, hashes = False, sorted(user.home.glob("cache/hashes/*"))
    assert once(user, EVALQ_WEBHOOK=webhook.url, code=1) == []
    assert (journal(calls, "load").total(), sorted(user.home.glob("cache/hashes/*"))) == (4, hashes)
    assert [alert["id"] for alert in webhook.alerts] == [webhook.refused[0]["id"]]

    shutil.rmtree(run)
    checkpoint(run / "step_1300", skill=0.584, nonce=1)
    checkpoint(run / "step_1400", diverged=True)
    assert once(user, "--webhook", webhook.url, "--accept", "step_1200", code=1) == [
        ("step_1300", "passed", "step_1200"),
        ("step_1400", "regressed", "its baselines"),
    ]
    assert ["NaN" in alert["text"] for alert in webhook.alerts] == [False, True]
    assert "secret-path" not in "".join(path.read_text() for path in user.folder.glob("*.err"))


def test_only_a_divergence_makes_a_failed_job_a_regression(user):
    checkpoint(user.folder / "run/step_1", refuses="The tokenizer gives the token 'NaN'.")
    assert once(user, code=3) == [("step_1", "missing", "its baselines")]


def test_two_watchers_judge_each_checkpoint_once_and_bad_ones_wait(user, webhook):
    run = user.folder / "run"
    for step, skill in ((1, 0.5), (5, 0.3), (6, 0.5)):
        checkpoint(run / f"checkpoint-{step}", skill=skill, nonce=step)
    os.truncate(checkpoint(run / "checkpoint-2") / "model.safetensors", 80)
    (run / "checkpoint-3").mkdir()
    watchers = [user.start("watch", run, *WORK, "--once", "--json", "--webhook", webhook.url) for _ in range(2)]
    assert sorted(watcher.wait(200) for watcher in watchers) == [0, 1]
    judged = [each["new"] for watcher in watchers for each in json.loads(user.output(watcher)[0])["checkpoints"]]
    assert sorted(judged) == ["run/checkpoint-1", "run/checkpoint-5", "run/checkpoint-6"]
    assert [alert["step"] for alert in webhook.alerts] == [5]
    assert "checkpoint-2 waits" in user.output(watchers[0])[1]

    out, _ = user.run("watch", run, *WORK, "--once", "--patience", "0s", code=3)
    assert "cut short" in out
    assert "has no weights" in out
    assert once(user, "--patience", "0s") == []


def test_latest_against_a_fixed_baseline_from_a_staged_copy(user):
    for step in (1, 2):
        checkpoint(user.folder / f"run/checkpoint-{step}", nonce=step)
    options = ("--latest", "--baseline", checkpoint(user.folder / "release", skill=0.7), "--stage", "stage")
    assert once(user, *options, code=1) == [("checkpoint-2", "regressed", "release")]
    assert once(user, code=1) == []
    assert not (user.folder / "run/.evalq-holds").exists()
