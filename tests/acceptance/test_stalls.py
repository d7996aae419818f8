"""A waiting command in a home whose disk fills, or whose processes are suspended."""

import json
import os
import signal

import pytest

from tests import inprocess
from tests.acceptance.watching import Mlflow, journal
from tests.support.costless import checkpoint
from tests.support.servers import until

pytestmark = pytest.mark.slow

LAMBADA = ("--task", "lambada", "--k", 0, "--json")


def under_way(user, **settings):
    """A submit whose first shard goes on until the file that comes with it is deleted."""
    (gate := user.folder / "gate").touch()
    model = checkpoint(user.folder / "m", journal=user.folder / "journal", wait_while=gate)
    waiting = user.start("submit", "--model", model, *LAMBADA, **settings)
    until(lambda: journal(user.folder / "journal", "start"))
    return waiting, gate


def assert_undisturbed(user, output):
    (job,) = json.loads(output)["jobs"]
    assert [(run.info.run_id, run.info.status) for run in Mlflow(user).runs()] == [(job["run_id"], "FINISHED")]
    with inprocess.as_user(user):
        (expected,) = inprocess.evaluate(checkpoint(user.folder / "undisturbed"), task="lambada", k=0).jobs
    assert (job["n"], job["metrics"]) == (1024, expected.metrics)


def test_the_disk_fills_during_a_run(user, disk):
    waiting, gate = under_way(user)
    disk.fill()
    gate.unlink()
    told = f"The disk of {user.home} on "
    until(lambda: told in user.output(waiting)[1])
    (line,) = [line for line in user.run("status")[0].splitlines() if told in line]
    assert line.startswith("waiting since ")
    for process in user.processes("evalq.workers.runtime.worker"):  # its successor starts on the full disk
        process.kill()
    disk.free()
    assert_undisturbed(user, user.finish(waiting)[0])


def test_a_suspended_worker_and_supervisor_are_replaced(user):
    waiting, gate = under_way(user, EVALQ_LEASE_SECONDS="3")
    (worker,) = user.processes("evalq.workers.runtime.worker")
    os.killpg(os.getpgid(worker.pid), signal.SIGSTOP)
    gate.unlink()
    out, err = user.finish(waiting)
    assert f"the worker (process {worker.pid}) was suspended for 3 s, so it is replaced" in err
    assert_undisturbed(user, out)


def test_ctrl_z_on_a_submit_that_is_creating_mlflow_holds_up_no_other(user):
    (user.home / "mlflow.db").unlink()
    command = ("submit", "--model", checkpoint(user.folder / "m"), *LAMBADA)
    first = user.start(*command, EVALQ_LEASE_SECONDS="600")
    (publisher,) = until(lambda: user.processes("evalq.scheduler.publishing.publisher"))
    until(lambda: any(file.path.endswith("mlflow.db.lock") for file in publisher.open_files()))
    os.killpg(first.pid, signal.SIGSTOP)
    out, err = user.run(*command, EVALQ_LEASE_SECONDS="3")
    assert "the publisher (process" in err
    os.killpg(first.pid, signal.SIGCONT)
    assert json.loads(user.finish(first)[0])["jobs"][0]["run_id"] == json.loads(out)["jobs"][0]["run_id"]
    assert_undisturbed(user, out)
