"""What MLflow is given: one summary for a suite, its saved views, and the runs of a released home."""

import json
import os
import shutil
import tarfile
import warnings

import pytest
import sqlalchemy as sa

import evalq
from evalq.results.tracking import views
from evalq.scheduler.publishing.publisher import Publishing
from evalq.settings import Settings
from tests import inprocess
from tests.acceptance.test_stored_data import prepare
from tests.acceptance.watching import Mlflow
from tests.needs import ROOT
from tests.support.costless import checkpoint


def publish():
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"), inprocess.ledger() as ledger:
        patch.setattr(os, "environ", dict(os.environ))  # the tracker sets MLflow's variables
        publishing = Publishing(Settings.load(), ledger)
        while publishing.publish_one():
            pass
    assert evalq.status().unpublished is None


@pytest.mark.slow
def test_a_suite_with_several_limits_has_one_summary(user):
    entries = [{"task": "lambada", "k": 0, "limit": 8}, {"task": "smoke_qa", "k": 0, "limit": 4}, "smoke_text"]
    (user.folder / "suite.yaml").write_text(json.dumps(entries))
    with inprocess.as_user(user):
        jobs = inprocess.evaluate(checkpoint(user.folder / "m", seconds=0.1), suite="suite.yaml").jobs
        publish()
        assert list(evalq.status().links) == ["protocol fast, seed 1234, limits of lambada 8, smoke_qa 4"]
    (summary,) = (mlflow := Mlflow(user)).runs("summary")
    assert {"lambada/k0", "smoke_qa/k0", "smoke_text/k0"} <= summary.data.metrics.keys()
    assert sorted(run.data.params["limit"] for run in mlflow.runs()) == ["4", "8", "none"]
    lasted = sorted((run.info.end_time - run.info.start_time) / 1000 for run in mlflow.runs())
    assert lasted == pytest.approx(sorted(max(job.cost.seconds, 0.1) for job in jobs), abs=0.002)


@pytest.mark.slow
def test_a_released_home_keeps_its_runs_and_gains_the_leaderboards_columns(user):
    with tarfile.open(ROOT / "tests/stored/format-1.tar.xz") as archive:
        archive.extractall(user.home, filter="data")
    prepare(user.folder)
    mlflow = Mlflow(user)
    with sa.create_engine(f"sqlite:///{user.home}/mlflow.db", poolclass=sa.NullPool).begin() as db:
        db.execute(sa.text("UPDATE runs SET artifact_uri = :home || '/' || run_uuid"), {"home": str(user.home)})
    before = {run.info.run_id for kind in ("job", "summary", "series") for run in mlflow.runs(kind)}
    with inprocess.as_user(user):
        evalq.submit("release", suite="smoke", limit=4, dtype="float32")
        publish()
    assert {run.info.run_id for kind in ("job", "summary", "series") for run in mlflow.runs(kind)} == before
    assert ["smoke_cloze k0 accuracy pct" in run.data.metrics for run in mlflow.runs("summary")] == [True, True]


def test_the_description_lists_the_latest_leaderboards_and_keeps_the_users_text():
    tags, cells = (
        {"mlflow.note.content": "Our runs.\n\nAsk [us](https://example.org)."},
        {("b", 0): views.ScoredCell("accuracy", 2, False, False)},
    )
    for at in [*range(9), 2]:
        tags = views.experiment_tags(
            tags, "1", views.views(f"{at:08}", cells), f"limit {at} [x](y)", time=len(tags) + (at == 2)
        )
    *links, ours, more = tags["mlflow.note.content"].split("\n\n")
    assert (ours, more) == ("Our runs.", "Ask [us](https://example.org).")
    assert [line.partition("(limit ")[2][:10] for line in links] == [rf"{at} \[x\](y)" for at in (2, 8, 7, 6)]
    assert sum(value.startswith("{") for value in tags.values()) == 4 * 4
    assert len(tags) == 1 + 9 * 4


@pytest.mark.slow
def test_a_store_that_was_cut_in_half_is_named_and_then_rebuilt(user):
    store = user.home / "mlflow.db"
    with inprocess.as_user(user):
        inprocess.evaluate(checkpoint(user.folder / "first"), task="lambada", k=0, limit=4)
        publish()
        os.truncate(store, store.stat().st_size // 2)
        inprocess.evaluate(checkpoint(user.folder / "second", skill=0.2), task="lambada", k=0, limit=4)
        with pytest.raises(AssertionError, match="is damaged"):
            publish()
        assert evalq.status().unpublished.startswith(f"{store} is damaged. Move it away")
    store.rename(user.folder / "damaged.db")
    user.run("status", "--wait")
    runs = Mlflow(user, shutil.copy(store, user.folder / "rebuilt.db")).runs()  # MLflow keeps the old file open
    assert sorted((run.data.params["model"], run.info.status) for run in runs) == [
        ("first", "FINISHED"),
        ("second", "FINISHED"),
    ]
