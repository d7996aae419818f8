"""The main job as a user runs it, with no server: submit, Celery, a worker, MLflow."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import tiny
from tests.acceptance.watching import Mlflow, journal
from tests.needs import shared
from tests.support.costless import checkpoint

LAMBADA = ("--task", "lambada", "--k", "0,2")


def artifact(run, name):
    return Path(run.info.artifact_uri.removeprefix("file://"), name)


def table(run, name="instances.json"):
    stored = json.loads(artifact(run, name).read_text())
    return [dict(zip(stored["columns"], row, strict=True)) for row in stored["data"]]


@pytest.fixture
def real_user(real_user):
    real_user.environment["EVALQ_DATA"] = str(shared("data/benchmarks"))
    return real_user


@pytest.mark.slow
def test_the_whole_suite_with_a_real_model(real_user):
    user, model = real_user, tiny.checkpoint(real_user.folder / "tiny", window=512)
    done = user.json("submit", "--model", model, "--suite", "all", "--limit", 2)
    assert not user.processes()
    assert [job["state"] for job in done["jobs"]] == ["done"] * 77
    runs = {run.info.run_id: run for run in Mlflow(user).runs()}
    assert sorted(runs) == sorted(job["run_id"] for job in done["jobs"])
    assert {run.info.status for run in runs.values()} == {"FINISHED"}

    jobs = {(job["benchmark"], job["k"]): job for job in done["jobs"]}
    assert 0 < jobs["nq", 64]["shots"] < 64
    assert (jobs["hellaswag", 0]["partial"], jobs["nq", 0]["partial"], jobs["amlb", 32]["n"]) == (True, False, 0)
    job = jobs["wmt16_de_en", 1]
    run = runs[job["run_id"]]
    assert job["metrics"].items() <= run.data.metrics.items()
    wanted = {
        "model": "tiny",
        "benchmark": "wmt16_de_en",
        "k": "1",
        "protocol": "fast",
        "limit": "2",
        "dtype": "float32",
    }
    assert wanted.items() <= run.data.params.items()
    assert {"fingerprint", "seed", "data_hash", "torch_version", "signature_sacrebleu"} <= set(run.data.params)
    shown = [json.loads(line) for line in user.run("show", job["key"], "--json")[0].splitlines()]
    assert [(row["prompt"], row["gold"], row["output"]) for row in table(run)] == [
        (s["prompt"], s["gold"], s["output"]) for s in shown
    ]
    assert len(table(runs[jobs["openml_ctr23", 0]["run_id"]], "tables.json")) == 4


@pytest.mark.slow
def test_a_dry_run_foretells_the_tokens_and_a_broken_model_fails_alone(real_user):
    user, model = real_user, tiny.checkpoint(real_user.folder / "tiny")
    work = ("--task", "hellaswag", "--k", 1, "--limit", 32)
    (planned,) = user.json("submit", "--model", model, *work, "--dry-run")["jobs"]
    assert user.json("status")["submission"] is None
    broken, done = user.json("submit", "--model", checkpoint(user.folder / "broken"), "--model", model, *work, code=3)[
        "jobs"
    ]
    assert (broken["state"], broken["run_id"], done["state"]) == ("failed", None, "done")
    assert "cannot be loaded" in broken["error"]
    assert (planned["key"], planned["prompt_tokens"]) == (done["key"], done["cost"]["prompt_tokens"])
    assert planned["computed_tokens"] == pytest.approx(done["cost"]["computed_tokens"], rel=0.05)
    logs = "".join(file.read_text() for file in (user.home / "logs").iterdir())
    assert "The model takes the packed path, decoding in blocks." in logs


def test_work_is_reused_by_content_and_mlflow_follows_the_ledger(user):
    calls = user.folder / "journal"
    model = checkpoint(user.folder / "model", journal=calls)
    out, err = user.run("submit", "--model", model, *LAMBADA, "--tag", "team=a b")
    assert "accuracy %" in out
    assert "viewStateShareKey=leaderboard" in out
    assert "of 2 jobs" in err
    mlflow = Mlflow(user)
    kept, deleted = mlflow.runs()
    assert kept.data.tags["team"] == "a b"
    mlflow.client.delete_run(deleted.info.run_id)

    copy = shutil.copytree(model, user.folder / "copy")
    again = user.json("submit", "--model", model, "--model", copy, *LAMBADA)["jobs"]
    assert all(job["reused"] for job in again)
    assert journal(calls, "load") == {"load": 1}
    assert sorted(run.info.run_id for run in mlflow.runs()) == sorted(job["run_id"] for job in again)
    assert kept.info.run_id in {job["run_id"] for job in again}
    assert len(table(kept)) == 1024
    assert len(mlflow.curve(kept, "accuracy")) == 1

    shutil.copy(user.home / "mlflow.db", user.home / "other.db")
    for run in (other := Mlflow(user, "other.db")).runs():
        other.client.delete_run(run.info.run_id)
    checkpoint(model, journal=calls, skill=0.9)
    new = user.json(
        "submit", "--model", model, "--model", copy, *LAMBADA, MLFLOW_TRACKING_URI="sqlite:///home/other.db"
    )["jobs"]
    assert [job["reused"] for job in new] == [False, False, True, True]
    assert len(other.runs()) == 4
    assert (
        len({run.data.params["fingerprint"] for run in other.runs("summary") if run.data.params["model"] == "model"})
        == 2
    )


@pytest.mark.slow
def test_contamination_and_pruning_reach_reports_and_mlflow(user):
    user.run("submit", "--model", checkpoint(user.folder / "m"), "--task", "lambada", "--k", 0)
    instances = [json.loads(line) for line in user.run("show", "m", "--json")[0].splitlines()]
    dirty = [each for each in instances if each["correct"]][:100]
    (user.folder / "corpus").mkdir()
    (user.folder / "corpus/web.txt").write_text(
        "".join(f"{each['prompt'].upper()}, {each['gold']}!\n" for each in dirty)
    )
    (user.folder / "corpus/broken.jsonl.gz").write_bytes(b"\x1f\x8b not gzip")
    found = user.json("contamination", "--corpus", "corpus", "--task", "lambada", code=3)
    assert [(each["n"], each["dirty"]) for each in found["benchmarks"]] == [(1024, 100)]
    clean = (sum(each["correct"] for each in instances) - 100) / 924
    (run,) = Mlflow(user).runs()
    assert run.data.metrics["accuracy_clean"] == pytest.approx(clean)
    report = user.run("report")[0]
    assert f"{100 * clean:.1f} [" in report
    assert "the check is incomplete" in report

    assert user.json("prune", "--older-than", "0s")["jobs"] == 1
    assert {row["prompt"] for row in table(run)} == {""}
    assert user.run("report")[0] == report
    assert "pruned" in user.run("show", "m", code=2)[1]


def test_a_script_without_a_main_guard_submits_twice(user):
    for name in ("a", "b"):
        checkpoint(user.folder / name, nonce=name)
    (user.folder / "script.py").write_text(
        "import evalq, sys\n"
        "for name in 'ab':\n"
        "    print(evalq.submit(name, task='lambada', k=0, limit=9).wait().scores()['n'].max())\n"
        "print('mlflow' in sys.modules)\n"
    )
    command = [sys.executable, "-W", "error", "script.py"]
    ran = subprocess.run(command, env=user.environment, cwd=user.folder, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("9\n9\nFalse\n", "")
