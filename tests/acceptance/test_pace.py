"""What a submit does without, does early, and waits for."""

import os
import subprocess

import pytest

from evalq.scheduler.ledger import progress
from tests import inprocess
from tests.acceptance.watching import journal
from tests.support.costless import checkpoint
from tests.support.servers import until
from tests.support.user import EVALQ

pytestmark = pytest.mark.slow

TASK = ("--task", "lambada", "--k", 0)
_WATCHER = """
import sys

def note(event, details):
    if event == "import" and details[0] in ("torch", "mlflow"):
        with open({log!r}, "a") as log:
            print(details[0], file=log)

sys.addaudithook(note)
"""


def test_reused_jobs_import_torch_in_no_process(real_user):
    model, log = checkpoint(real_user.folder / "model"), real_user.folder / "imports"
    (site := real_user.folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(_WATCHER.format(log=str(log)))
    real_user.environment["PYTHONPATH"] = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", str(site))])
    with inprocess.as_user(real_user):
        inprocess.evaluate(model, task="lambada", k=0, limit=4)
    for mode in (["--detach"], []):  # the first leaves the publishing to a worker
        assert real_user.json("submit", "--model", model, *TASK, "--limit", 4, *mode)["jobs"][0]["reused"]
        until(lambda: not real_user.processes())
    assert set(log.read_text().split()) == {"mlflow"}
    real_user.run("submit", "--model", model, *TASK, "--limit", 5, "--detach")
    until(lambda: "torch" in log.read_text())


def test_a_long_shard_shows_progress_and_the_next_model_is_fetched_meanwhile(user):
    calls, gate = user.folder / "journal", user.folder / "gate"
    gate.touch()
    slow = checkpoint(user.folder / "slow", journal=calls, seconds=10, wait_while=gate)
    later = checkpoint(user.folder / "later", wait_while=(later_gate := user.folder / "later-gate"))
    later_gate.touch()
    user.environment |= {"EVALQ_WATCHDOG_SECONDS": "6", "EVALQ_LEASE_SECONDS": "4"}
    submission = user.json("submit", "--model", slow, "--model", later, *TASK, "--limit", 4, "--detach")["submission"]
    shares = set()

    def entries():
        with inprocess.as_user(user), inprocess.ledger() as ledger:
            return progress.entries_of(ledger, submission, scores=False)

    def nearly_done():
        entry = entries()[0]
        shares.add(share := round(1 - entry.work_left / entry.work, 2))
        return share >= 0.9

    until(nearly_done)
    assert any(0 < share < 0.9 for share in shares)
    until(lambda: later in {link.resolve().parent for link in user.home.glob("cache/links/*/*")})
    early = {process.pid for process in user.processes("evalq.workers.children.model_process")}
    gate.unlink()
    until(lambda: [entry.state for entry in entries()] == ["done", "running"])
    (successor,) = until(lambda: len(left := user.processes("evalq.workers.children.model_process")) == 1 and left)
    assert successor.pid in early
    later_gate.unlink()
    until(lambda: entries()[1].state == "done")
    assert journal(calls, "start").total() == 1


def test_a_worker_of_low_priority_makes_way_for_a_submit_of_a_higher_one(user):
    calls, gate = user.folder / "journal", user.folder / "gate"
    gate.touch()
    trained = checkpoint(user.folder / "trained", journal=calls, wait_while=gate)
    command = ["nice", "-n", "3", EVALQ, "submit", "--model", trained, *map(str, TASK), "--limit", "4", "--detach"]
    subprocess.run(command, env=user.environment, cwd=user.folder, check=True, capture_output=True)
    until(lambda: journal(calls, "start"))
    (low,) = user.processes("evalq.workers.runtime.worker")
    assert low.nice() > os.nice(0)
    own = user.start("submit", "--model", checkpoint(user.folder / "own"), *TASK, "--limit", 4)
    until(lambda: journal(calls, "start").total() == 2)
    assert {process.nice() for process in user.processes("evalq.workers.children.model_process")} == {os.nice(0)}
    gate.unlink()
    user.finish(own)
