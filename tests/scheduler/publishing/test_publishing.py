"""What MLflow is given: one summary for a suite, its saved views, and the runs of a released home."""

import json
import os
import shutil
import tarfile
import warnings

import pytest
import sqlalchemy as sa

import evalq
from evalq.results.tracking import leaderboard, views
from evalq.scheduler.publishing.publisher import Publishing
from evalq.settings import Settings
from tests import inprocess
from tests.acceptance.test_stored_data import prepare
from tests.acceptance.watching import Mlflow
from tests.needs import ROOT
from tests.results.reports.test_reports import made_up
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
        publish()
        rows = sorted(mlflow.runs("model"), key=lambda run: run.data.metrics["position"])
        assert [run.data.params["model"] for run in rows] == evalq.report().ranking
        evalq.submit("release", suite="smoke", limit=4, dtype="float32")
        publish()
    assert {run.info.run_id for kind in ("job", "summary", "series") for run in mlflow.runs(kind)} == before
    assert ["smoke_cloze k0 accuracy pct" in run.data.metrics for run in mlflow.runs("model")] == [True, True]


def test_the_description_links_to_every_view_and_keeps_the_users_text():
    report = made_up({f"m{at}": {0: at / 20} for at in range(17)}, "[x](y)")
    rows = leaderboard.rows(report, dict.fromkeys(report.models, leaderboard.Published({})))
    saved = views.views(report, rows.values(), views.side_by_side(report), {})
    assert views.side_by_side(report) == {("[x](y)", 0): [f"m{at}" for at in range(16, 6, -1)]}
    old = "mlflow.sharedViewState.leaderboard-0123abcd"
    tags = {"mlflow.note.content": "Our runs.\n\nAsk [us](https://example.org).", old: '{"name": "limit 8"}'}
    for time in range(2):
        tags = views.experiment_tags(tags, "1", saved, time)
    links, ours, more = tags["mlflow.note.content"].split("\n\n")
    assert (ours, more) == ("Our runs.", "Ask [us](https://example.org).")
    assert links.startswith(r"[leaderboard of \[x\](y)](#/experiments/1/")
    assert r"side by side: [\[x\](y) k=0 (10 of 17 models)]" in links
    menu = {entry["name"]: entry["state"] for entry in (json.loads(v) for v in tags.values() if v.startswith("{"))}
    assert (list(menu), tags[old]) == (["leaderboard", "runs"], menu["leaderboard"])


def test_long_names_keep_their_steps():
    names = [f"{'an-experiment-with-a-long-name-' * 3}/checkpoint-{step}00" for step in range(1, 13)]
    report = made_up({name: {0: 0.5} for name in names})
    rows = leaderboard.rows(report, dict.fromkeys(names, leaderboard.Published({})))
    assert all(
        len(rows[name].content.name) < 50 and rows[name].content.name.startswith(name.split("/")[1] + " ")
        for name in names
    )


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
