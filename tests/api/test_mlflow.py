"""Renaming and forgetting reach MLflow, and a deletion there reaches the reports."""

from pathlib import Path

import pytest

import evalq
from evalq.results.tracking.server import served
from evalq.scheduler.publishing import deletions
from evalq.scheduler.publishing.publisher import Publishing
from evalq.settings import Settings
from tests import inprocess
from tests.acceptance.watching import Mlflow
from tests.needs import ROOT
from tests.support.costless import checkpoint
from tests.support.servers import free_port
from tests.support.training import evaluate, names, trained

pytestmark = pytest.mark.filterwarnings("ignore:::(mlflow|sqlalchemy|pydantic)")


def publish():
    with inprocess.ledger() as ledger:
        publishing = Publishing(Settings.load(), ledger)
        while publishing.publish_one():
            pass


def shown(mlflow):
    kinds = ("job", "summary", "series", "model")
    return {kind: sorted(run.info.run_name.partition(" (")[0] for run in mlflow.runs(kind)) for kind in kinds}


def board(mlflow):
    """The leaderboard's runs by model, from the top."""
    return {
        run.data.params["model"]: run for run in sorted(mlflow.runs("model"), key=lambda r: r.data.metrics["position"])
    }


def test_a_run_that_is_deleted_in_mlflow_leaves_the_reports_until_it_is_submitted_again(run, user):
    evaluate([checkpoint(Path("a")), checkpoint(Path("b"), skill=0.1)], k=[0, 1], limit=2)
    publish()
    mlflow = Mlflow(user)
    mlflow.client.delete_experiment(mlflow.experiment)
    assert names() == ["a", "b"]
    mlflow.client.restore_experiment(mlflow.experiment)
    for each in (*mlflow.runs("job"), *mlflow.runs("summary")):
        if each.info.run_name.startswith(("a lambada k=1", "b (")):
            mlflow.client.delete_run(each.info.run_id)
    assert [(model, result.run.k) for model, result in evalq.report().results] == [("a", 0)]
    publish()
    assert {name: "lambada k1 accuracy pct" in run.data.metrics for name, run in board(mlflow).items()} == {"a": False}
    assert "deleted in MLflow" in run("report", "b", code=2)[1]
    assert all(job.reused for job in evaluate("b", k=[0, 1], limit=2).jobs)
    assert names() == ["a", "b"]
    publish()
    assert names() == shown(mlflow)["summary"] == shown(mlflow)["model"] == ["a", "b"]

    mlflow.client.delete_run(board(mlflow)["a"].info.run_id)
    assert names() == ["b"]
    evaluate("a", k=0, limit=2)
    publish()
    assert names() == shown(mlflow)["model"] == ["a", "b"]


@pytest.mark.slow
def test_one_leaderboard_holds_each_names_current_results_in_the_reports_order(run, user):
    skills = {"low": 0.2, "high": 0.8, "mid": 0.5}
    evaluate([checkpoint(Path(name), skill=skill) for name, skill in skills.items()], limit=32)
    evaluate(list(skills), task="smoke_cloze", limit=8)
    publish()
    evaluate(checkpoint(Path("lucky"), skill=1), limit=2)
    for options in ({}, {"dtype": "bfloat16"}):  # new weights under an old name, and then another dtype
        evaluate(checkpoint(Path("low"), skill=0.99), limit=32, **options)
    evaluate("low", task="smoke_cloze", limit=8)
    publish()
    mlflow, report = Mlflow(user), evalq.report()
    rows = board(mlflow)
    assert (len(mlflow.runs("model")), list(rows)) == (4, report.ranking)
    ranking = next(sheet for sheet in report.sheet().tables if sheet.title.startswith("Ranking"))
    assert [(tags["evalq.rank"], tags["evalq.headline"]) for tags in (run.data.tags for run in rows.values())] == [
        (rank, "" if rank == "–" else f"mean {mean.split()[0]}%") for _, rank, mean, *_ in ranking.rows
    ]
    assert rows["lucky"].data.tags["evalq.notes"] == "other instances in lambada k=0 (n = 2); lacks smoke_cloze"
    for model, result in report.results:
        shown_score = rows[model].data.metrics[f"{result.run.benchmark} k0 accuracy pct"]
        assert shown_score == round(100 * result.summary.headline.value, 1)
    colours = {(run.data.params["model"], run.data.tags["mlflow.runColor"]) for run in (*rows.values(), *mlflow.runs())}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) == 4


def test_imported_results_are_published(run, user):
    run("import", ROOT / "tests/stored/export-1.zip")
    publish()
    assert [len(runs) for runs in shown(Mlflow(user)).values()] == [2, 1, 1, 1]


@pytest.mark.slow
def test_rename_and_forget_carry_through_to_mlflow(user):
    with inprocess.as_user(user):
        trained("run7", {1: 0.3, 2: 0.4})
        evaluate("run7", limit=2)
        publish()
    mlflow = Mlflow(user)
    user.run("rename", "run7", "mixA")
    user.run("forget", "mixA/checkpoint-1", "--yes")
    assert shown(mlflow) == {
        "job": ["mixA/checkpoint-2 lambada k=0"],
        "summary": ["mixA/checkpoint-2"],
        "series": ["mixA"],
        "model": ["mixA/checkpoint-2"],
    }
    assert [step for step, _ in mlflow.curve(mlflow.runs("series")[0], "lambada/k0")] == [2]
    user.run("forget", "mixA", "--yes")
    assert not any(shown(mlflow).values())
    assert not [path for path in (user.home / "artifacts").rglob("*") if path.is_file()]


@pytest.mark.slow
def test_a_server_is_asked_for_its_deleted_runs(run, user):
    evaluate(checkpoint(Path("a")), limit=2)
    publish()
    mlflow, port = Mlflow(user), free_port()
    mlflow.client.delete_run(run_id := mlflow.runs()[0].info.run_id)
    with served(Settings.load().mlflow_uri, user.home / "artifacts", port):
        settings = Settings(MLFLOW_TRACKING_URI=f"http://127.0.0.1:{port}")
        assert deletions._ask_in_child(settings, ["evalq", "another experiment"]) == {run_id}


def test_an_unchanged_store_is_not_asked_again(run, user):
    evaluate(checkpoint(Path("a")), limit=2)
    publish()
    asked, mlflow = [], Mlflow(user)

    def ask(experiments):
        asked.append(experiments)
        return set()

    with inprocess.ledger() as ledger:
        deletions.hide_deleted(Settings.load(), ledger, ask)
        assert not asked
        mlflow.client.delete_run(mlflow.runs()[0].info.run_id)
        for _ in range(2):
            deletions.hide_deleted(Settings.load(), ledger, ask)
    assert asked == [["evalq"]]
