"""Baselines from submit to report, inside the test's own process."""

import json
from dataclasses import replace
from functools import partial

import pytest

from evalq.errors import CannotLoadError
from evalq.scheduler.ledger import leases
from evalq.submitting.submission import Submission
from evalq.workers.backends import backend_named
from evalq.workers.backends.baseline import backend
from evalq.workers.backends.baseline.user_code import EstimatorCode
from tests import inprocess
from tests.support import costless, synthetic

TABLE = ("--task", "rain.csv:rain")
TREE = "from sklearn.tree import DecisionTreeClassifier\ndef make(): return DecisionTreeClassifier({})\n"


def load(lease):
    ref = lease.spec.ref
    return backend_named(ref.backend).load(ref, [], None, print).model if ref.backend == "baseline" else None


def work_off():
    with inprocess.ledger() as ledger:
        return synthetic.work_off(ledger, load)


@pytest.fixture
def run(user, capsys, monkeypatch):
    monkeypatch.setattr(synthetic, "WORKER", replace(synthetic.WORKER, remote_code=True))
    monkeypatch.setattr(Submission, "detach", lambda self: None)
    rows = "".join(f"{at % 50},{'NS'[at % 3 % 2]},{'yes' if at % 50 > 24 else 'no'}\n" for at in range(200))
    (user.folder / "rain.csv").write_text("damp,wind,rain\n" + rows)
    with inprocess.as_user(user):
        costless.checkpoint(user.folder / "lm")
        yield partial(inprocess.command, capsys)


def submit(run, *arguments, code=0):
    return "".join(run("submit", "--detach", *arguments, code=code))


def test_a_baseline_runs_on_the_cpu_lane_and_stands_beside_a_language_model(run):
    said = submit(run, "--model", "lm", "--model", "baseline:logistic", *TABLE, "--k", "0,8", "--rank-labels")
    assert "skipped: " in said and "baseline:logistic has no rows to be fitted on at k = 0" in said
    with inprocess.ledger() as ledger:
        lease = leases.claim(ledger, synthetic.WORKER, 60, "cpu")
        assert lease.spec.backend == "baseline" and synthetic.finish(ledger, lease, load(lease))
    assert work_off() == 2
    results = {(each["model"], each["k"]): each for each in json.loads(run("report", "--json")[0])["results"]}
    assert results.keys() == {("lm", 0), ("lm", 8), ("baseline:logistic", 8)}
    metrics = results["baseline:logistic", 8]["metrics"]
    assert metrics["accuracy"] == metrics["rank_accuracy"] > 0.8 and "rank_accuracy" in results["lm", 0]["metrics"]
    report = run("report")[0]
    assert "shots that the baseline needs" in report and "†" not in report and "unknown" not in report
    (cell,) = json.loads(run("compare", "baseline:logistic", "lm", "--json", code=1)[0])["cells"]
    assert (cell["verdict"], cell["n"], cell["notes"]) == ("regressed", 128, [])


def test_a_baseline_pairs_on_the_tables_that_fit_the_language_model(run, user):
    (folder := user.folder / "data" / "amlb").mkdir(parents=True)
    (folder / "targets.csv").write_text("file,target,kind\na.csv,rain,classification\nb.csv,rain,classification\n")
    narrow = (user.folder / "rain.csv").read_text()
    (folder / "a.csv").write_text(narrow)
    (folder / "b.csv").write_text(narrow.replace("N", "north " * 2000))
    submit(run, "--model", "lm", "--model", "baseline:logistic", "--task", "amlb", "--k", 8)
    work_off()
    (cell,) = json.loads(run("compare", "baseline:logistic", "lm", "--json", code=1)[0])["cells"]
    assert (cell["verdict"], cell["n"]) == ("regressed", 128)
    assert any("on the tables that fit" in note for note in cell["notes"])


def test_a_users_estimator_needs_the_workers_leave_and_is_keyed_by_its_code(run, user):
    model = ("--model", "baseline:mine:make", *TABLE, "--k", 8)
    (user.folder / "mine.py").write_text(TREE.format(""))
    submit(run, *model)
    (user.folder / "mine.py").unlink()  # it travels with the job
    with inprocess.ledger() as ledger:
        assert leases.claim(ledger, replace(synthetic.WORKER, remote_code=False), 60, "cpu") is None
    assert work_off() == 1
    for options, shards in (("", 0), ("max_depth=1", 1)):
        (user.folder / "mine.py").write_text(TREE.format(options))
        submit(run, *model)
        assert work_off() == shards


def test_an_installed_estimator_must_be_the_one_that_was_submitted():
    code = EstimatorCode.find("sklearn.svm:SVC")
    assert code.load().__name__ == "SVC"
    with pytest.raises(CannotLoadError, match="as it was submitted"):
        replace(code, file_hash="another").load()


@pytest.mark.parametrize(
    ("model", "source", "work", "message"),
    [
        ("majority", "", ("--task", "lambada"), "only labels the rows of tables, so it cannot run lambada"),
        ("majority", "", (*TABLE, "--k", 0), "no rows to be fitted on at k = 0"),
        ("xgbost", "", TABLE, 'Did you mean "xgboost"?'),
        ("xgboost", "", TABLE, "evalq[baselines]"),
        ("nowhere:make", "", TABLE, "no file nowhere.py"),
        ("mine.py:make", "def make(:", TABLE, "cannot be read as Python"),
        ("mine:make", "import not_installed", TABLE, "No module named 'not_installed'"),
        ("mine:other", TREE.format(""), TABLE, "no attribute 'other'"),
        ("mine:make", "def make(): pass", TABLE, "Return one with fit and predict"),
    ],
)
def test_what_cannot_run_is_refused_at_submit(run, user, monkeypatch, model, source, work, message):
    monkeypatch.setattr(backend, "find_spec", lambda name: None)
    (user.folder / "mine.py").write_text(source)
    assert message in " ".join(submit(run, "--model", f"baseline:{model}", *work, code=2).split())


def test_a_dry_run_counts_no_tokens(run):
    out = run("submit", "--model", "baseline:xgboost", *TABLE, "--k", 4, "--dry-run", "--json")[0]
    assert [(job["n"], job["prompt_tokens"]) for job in json.loads(out)["jobs"]] == [(128, 0)]
