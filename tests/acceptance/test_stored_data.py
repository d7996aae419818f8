"""Homes that released versions wrote must open whole, and their work must still count as done.

Each was written by the two commands in `WORK`, in a folder prepared by `prepare`, and packed with
`tar -cJf format-N.tar.xz ledger.db mlflow.db artifacts`. Its instances are evalq's own model-written samples.
"""

import tarfile

import pytest

import evalq
from bench.costless import checkpoint
from tests import inprocess
from tests.acceptance.watching import Mlflow
from tests.needs import ROOT

SELECTION = ("--suite", "smoke", "--limit", 4, "--dtype", "float32")
WORK = (("submit", "--model", "release", *SELECTION), ("watch", "run", *SELECTION, "--once"))
KEYS = {}


def prepare(folder):
    checkpoint(folder / "release", skill=0.9)
    checkpoint(folder / "run/checkpoint-1", skill=0.8)


def test_job_keys_stay_as_they_are(user):
    prepare(user.folder)
    with inprocess.as_user(user):
        jobs = inprocess.evaluate("release", suite="smoke", limit=4, dtype="float32").jobs
    assert {f"{job.benchmark}/{job.k}": job.key[:16] for job in jobs} == KEYS


@pytest.mark.parametrize("name", ["format-1"])
def test_a_stored_home_opens_whole(user, capsys, name):
    with tarfile.open(ROOT / "tests/stored" / f"{name}.tar.xz") as archive:
        archive.extractall(user.home, filter="data")
    prepare(user.folder)
    with inprocess.as_user(user):
        status = evalq.status()
        runs = {run.info.run_id: run.data.metrics for run in Mlflow(user).runs()}
        assert (len(status.jobs), len(runs)) == (13, 26)
        for job in status.jobs:
            assert job.metrics.items() <= runs[job.run_id].items()
            assert len(evalq.instances(job.key)) == job.n > 0
        comparison = evalq.compare("release", "run/checkpoint-1")
        assert all(cell.interval for cell in comparison.cells)
        assert "smoke_iris" in inprocess.command(capsys, "report", "--format", "html")[0]
        assert all(job.reused for job in evalq.submit("release", suite="smoke", limit=4, dtype="float32").status().jobs)
