"""Homes that released versions wrote must open whole, and their work must still count as done.

Each was written by the two commands in `WORK`, in a folder prepared by `prepare`, and packed with
`tar -cJf format-N.tar.xz ledger.db mlflow.db artifacts`. Its instances are evalq's own model-written samples.
"""

import tarfile

import pytest

import evalq
from tests import inprocess
from tests.acceptance.watching import Mlflow
from tests.needs import ROOT
from tests.support.costless import checkpoint

SELECTION = ("--suite", "smoke", "--limit", 4, "--dtype", "float32")
WORK = (("submit", "--model", "release", *SELECTION), ("watch", "run", *SELECTION, "--once"))
KEYS = {
    "smoke_cloze/0": "8759f78e04265340",
    "smoke_cloze/4": "846e6e217d27c2c6",
    "smoke_choice/0": "0066709d277f7960",
    "smoke_choice/4": "921593dfdc7f99cd",
    "smoke_qa/0": "39b3b4c1933b393e",
    "smoke_qa/4": "5a1eac8799b2f80b",
    "smoke_text/0": "01cebbd2f343095a",
    "smoke_translation/0": "3b61d4bcea0a8306",
    "smoke_translation/4": "073f0c5ad9f4c5b4",
    "smoke_iris/0": "d19bfab89baf4748",
    "smoke_iris/4": "ccfc40cd777caa81",
    "smoke_diabetes/0": "b1feea0b06c91e88",
    "smoke_diabetes/4": "9959290390dcad9b",
}


def prepare(folder):
    checkpoint(folder / "release", skill=0.9)
    checkpoint(folder / "run/checkpoint-1", skill=0.8)


def test_job_keys_stay_as_they_are(user):
    prepare(user.folder)
    with inprocess.as_user(user):
        jobs = inprocess.evaluate("release", suite="smoke", limit=4, dtype="float32").jobs
    assert {f"{job.benchmark}/{job.k}": job.key[:16] for job in jobs} == KEYS


@pytest.mark.parametrize("name", ["format-1", "format-2", pytest.param("release-0.2.0", marks=pytest.mark.slow)])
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


def test_the_responses_of_a_stored_home_serve_new_jobs(user):
    with tarfile.open(ROOT / "tests/stored/format-2.tar.xz") as archive:
        archive.extractall(user.home, filter="data")
    prepare(user.folder)
    with inprocess.as_user(user):
        jobs = inprocess.evaluate("release", suite="smoke", limit=3, dtype="float32").jobs
    assert [(job.reused, job.n > 0, job.cost.computed_tokens) for job in jobs] == [(False, True, 0)] * 13
