"""A home with no server, when things are killed, interrupted, deleted or done at once."""

import json
import shutil
import signal

import pytest

from tests import inprocess
from tests.acceptance.watching import Mlflow, journal
from tests.support.costless import checkpoint
from tests.support.servers import until

pytestmark = pytest.mark.slow

LAMBADA = ("--task", "lambada", "--k", "0,2")


@pytest.fixture
def calls(user):
    return user.folder / "journal"


def started(calls):
    return journal(calls, "start").total()


def kill(user, module):
    for process in until(lambda: user.processes(module)):
        process.kill()


def test_every_process_can_be_killed(user, calls):
    with inprocess.as_user(user):
        undisturbed = inprocess.evaluate(checkpoint(user.folder / "undisturbed"), task="lambada", k=[0, 2]).jobs
    command = ("submit", "--model", checkpoint(user.folder / "m", journal=calls, seconds=0.7), *LAMBADA, "--json")
    waiting = user.start(*command)
    for shard, module in enumerate(
        ("evalq.workers.children.model_process", "evalq.workers.runtime.worker", "evalq.workers.runtime.supervisor"), 1
    ):
        until(lambda shard=shard: len(journal(calls, "start")) > shard)
        kill(user, module)
    until(lambda: len(journal(calls, "start")) > 5)
    waiting.kill()
    user.__exit__()  # all at once, as in a power cut

    jobs = json.loads(user.run(*command)[0])["jobs"]
    assert [job["metrics"] for job in jobs] == [job.metrics for job in undisturbed]
    assert len(journal(calls, "start")) == 8
    assert started(calls) <= 8 + 4  # each of the four blows cost at most the shard in hand
    runs = [run for run in Mlflow(user).runs() if run.data.params["model"] == "m"]
    assert sorted(run.info.run_id for run in runs) == sorted(job["run_id"] for job in jobs)
    until(lambda: not user.processes(), 10)


def test_a_publisher_killed_halfway_leaves_one_finished_run(user):
    with inprocess.as_user(user):
        inprocess.evaluate(checkpoint(user.folder / "m", journal=user.folder / "journal"), task="lambada", k=0)
    hook = "import os, mlflow\nmlflow.MlflowClient.set_terminated = lambda *_: os._exit(9)\n"
    (user.folder / "hooks").mkdir()
    (user.folder / "hooks/sitecustomize.py").write_text(
        f"import sys\nif 'evalq.scheduler.publishing.publisher' in sys.orig_argv: exec({hook!r})"
    )
    command = ("submit", "--model", "m", "--task", "lambada", "--k", 0)
    waiting = user.start(*command, PYTHONPATH=f"{user.folder}/hooks:{user.environment['PYTHONPATH']}")
    (first,) = until(lambda: user.processes("evalq.scheduler.publishing.publisher"))
    until(lambda: first not in user.processes())
    user.__exit__()
    waiting.wait()
    assert [run.info.status for run in Mlflow(user).runs()] == ["RUNNING"]

    (job,) = user.json(*command)["jobs"]
    assert [(run.info.run_id, run.info.status) for run in Mlflow(user).runs()] == [(job["run_id"], "FINISHED")]
    assert journal(user.folder / "journal", "start").total() == 4


def test_ctrl_c_stops_the_workers_and_the_same_command_resumes(user, calls):
    command = ("submit", "--model", checkpoint(user.folder / "m", journal=calls, seconds=0.5), *LAMBADA)
    waiting = user.start(*command)
    until(lambda: started(calls) > 2)
    waiting.send_signal(signal.SIGINT)
    assert "the same command resumes" in user.finish(waiting, 130)[1]
    assert not user.processes()
    assert started(calls) < 8
    submission = user.json(*command, "--detach")["submission"]
    until(lambda: not user.processes())  # they finish, publish and leave with nobody waiting
    assert all(job["run_id"] for job in user.json("status", submission)["jobs"])
    assert started(calls) <= 9


def test_two_submits_on_an_empty_home_share_a_worker(user, calls):
    shutil.rmtree(user.home)
    (gate := user.folder / "gate").touch()
    model = checkpoint(user.folder / "m", journal=calls, wait_while=gate)
    submits = [
        user.start("submit", "--model", model, "--task", "lambada", "--k", k, "--json") for k in ("0,1", "0,2", "0,3")
    ]
    until(lambda: started(calls) and all("submission" in user.output(each)[1] for each in submits))
    assert len(user.processes("evalq.workers.runtime.worker")) == 1
    user.run("cancel", user.output(submits[2])[1].split("submission ")[1].split(":")[0])
    assert [job["state"] for job in json.loads(user.finish(submits[2], 3)[0])["jobs"]] == ["cancelled"] * 2
    gate.unlink()
    for each in submits[:2]:
        assert [job["n"] for job in json.loads(user.finish(each)[0])["jobs"]] == [1024] * 2
    assert len(Mlflow(user).runs()) == 3


def test_a_job_whose_model_hangs_is_gone_or_is_overwritten_fails_alone(user, calls):
    (gate := user.folder / "gate").touch()
    overwritten = checkpoint(user.folder / "overwritten", journal=calls, wait_while=gate)
    hangs = checkpoint(user.folder / "hangs", hang_on="Passage")
    deleted, moved = checkpoint(user.folder / "deleted", nonce=1), checkpoint(user.folder / "moved", nonce=2)
    copy = shutil.copytree(moved, user.folder / "copy")
    models = [word for model in (overwritten, hangs, deleted, moved, copy) for word in ("--model", model)]
    waiting = user.start(
        "submit", *models, "--task", "lambada", "--k", 0, "--limit", 4, "--json", EVALQ_WATCHDOG_SECONDS="4"
    )
    until(lambda: started(calls))
    with (overwritten / "model.safetensors").open("r+b") as weights:
        weights.seek(-1, 2)
        weights.write(b"!")
    shutil.rmtree(deleted)
    shutil.rmtree(moved)
    gate.unlink()
    errors = [job["error"] for job in json.loads(user.finish(waiting, 3)[0])["jobs"]]
    assert errors[0].startswith("The model is gone")
    assert "failed 3 times: the model made no progress for 4 seconds" in errors[1]
    assert errors[2].startswith(f"The model is gone: {deleted}")
    assert errors[3:] == [None, None]
