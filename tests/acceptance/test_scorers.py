"""A user's scorer in real workers: one that raises or hangs fails its job and loses no inference."""

import shutil

import pytest

from tests.acceptance.watching import journal
from tests.support import costless
from tests.support.data_files import write_rows

pytestmark = pytest.mark.slow

RULES = """
import os, time

def raises(row, outputs):
    return 1 / (row["n"] - 7)

def hangs(row, outputs):
    time.sleep(3600 * (row["n"] == 70))
    return 0

def dies(row, outputs):
    return os._exit(0) if row["n"] == 9 else 0

def fixed(row, outputs):
    return {"holds_n": str(row["n"]) in outputs[0], "length": len(outputs[0])}
"""


def test_a_failing_scorer_names_its_instance_and_keeps_the_responses(user):
    calls = user.folder / "journal"
    model = costless.checkpoint(user.folder / "model", says="It is 3.", journal=calls, seconds=0.3)
    write_rows(user.folder / "rows.jsonl", [{"n": n} for n in range(200)])
    (user.folder / "rules.py").write_text(RULES)
    for name in ("raises", "hangs", "dies", "fixed"):
        task = f"shape: generation\ndata: rows.jsonl\nprompt: 'Say {{{{ n }}}}:'\nscorer: rules.py:{name}"
        (user.folder / f"{name}.yaml").write_text(task)

    broken = ("--task", "raises.yaml", "--task", "hangs.yaml", "--task", "dies.yaml")
    raised, hung, died = user.json("submit", "--model", model, *broken, code=3, EVALQ_SCORER_SECONDS="2")["jobs"]
    assert "on instance 7: raises raised ZeroDivisionError: division by zero in line 5" in raised["error"]
    assert "on instance 70: it waited for over 2 seconds" in hung["error"]
    assert "on instance 9: the scorer's process ended" in died["error"]

    shutil.rmtree(model)
    (job,) = user.json("submit", "--model", model, "--task", "fixed.yaml")["jobs"]
    assert (job["metrics"]["holds_n"], job["metrics"]["length"], job["cost"]["prompt_tokens"]) == (0.005, 8, 0)
    assert job["metrics"]["holds_n_high"] > 0.005
    assert list(journal(calls, "start").values()) == [1] * 4
    assert "ready on host" in (user.home / "logs/worker-host.log").read_text()


def test_status_knows_that_a_worker_is_starting(user):
    model = costless.checkpoint(user.folder / "model")
    user.run("submit", "--model", model, "--task", "lambada", "--k", 0, "--limit", 4, "--detach")
    assert "no worker is alive" not in user.run("status")[0]
    (job,) = user.json("status", "--wait")["jobs"]
    assert (job["n"], job["cost"]["path"]) == (4, "costless")
