"""Attempts, forgetting, renaming, moving results and the SQL views, on SQLite and on PostgreSQL."""

import json
from dataclasses import replace

import pytest
import sqlalchemy as sa

import evalq
from evalq.api import models, transfer
from evalq.results.reports.frame import COLUMNS
from evalq.scheduler.ledger import leases, records, schema, series
from tests.support.synthetic import WORKER, cells, model, submit, work_off


@pytest.fixture(autouse=True)
def home(ledger_url, tmp_path, monkeypatch):
    monkeypatch.setenv("EVALQ_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("EVALQ_DATABASE_URL", ledger_url)
    for module in (models, transfer):
        monkeypatch.setattr(module, "update_mlflow", lambda *_: None)


def contents(ledger):
    with ledger.read() as db:
        return {name: sorted(map(repr, db.execute(table.select()))) for name, table in schema.metadata.tables.items()}


def test_logs_hold_every_attempt_with_its_machine_and_error(ledger):
    _, (job,) = submit(ledger, model("a"), cells(1))
    leases.crashed(ledger, leases.claim(ledger, replace(WORKER, host="box1"), 60), "killed by signal 9")
    leases.claim(ledger, replace(WORKER, host="box2"), -1)
    for _ in range(3):
        leases.postpone(ledger, leases.claim(ledger, WORKER, 60), "the server is down", -1)
    lease = leases.claim(ledger, WORKER, 60)
    assert "running" in {each.outcome for each in evalq.logs("a")[0].attempts}
    leases.fail(ledger, lease, "NaN logits")
    (log,) = evalq.logs(job.spec.key[:8])
    assert (log.state, log.error) == ("failed", "NaN logits")
    assert {(each.host, each.outcome, each.error) for each in log.attempts} == {
        ("box1", "crashed", "killed by signal 9"),
        ("box2", "lost", None),
        ("host", "postponed", "the server is down"),
        ("host", "failed", "NaN logits"),
    }
    assert len(log.attempts) == 4


def test_forgetting_every_model_leaves_nothing(ledger):
    submit(ledger, model("a"), cells(2, (0, 1)))
    submit(ledger, model("copy", "a"), cells(1))
    work_off(ledger)
    before = contents(ledger)
    planned = evalq.forget("a", dry_run=True)
    assert contents(ledger) == before
    assert evalq.forget("a") == planned
    assert planned.freed_bytes > 0

    submit(ledger, model("copy", "a"), cells(2, (0, 1)))
    assert work_off(ledger) == 0, "the responses of the same weights were spared"
    assert evalq.forget("copy").results == 3
    assert {name for name, rows in contents(ledger).items() if rows} == {"publications"}


def test_a_shared_result_and_a_baseline_outlast_their_model(ledger):
    for each in (model("a"), model("copy", "a"), model("b")):
        submit(ledger, each, cells(1))
    work_off(ledger)
    (key,) = evalq.scores("b")["key"].unique()
    series.move_baselines(ledger, "nightly", {"cell": next(iter(records.runs_of_job(ledger, key)))})
    evalq.rename("b", "c")
    forgotten = evalq.forget("a", "c")
    assert (forgotten.results, forgotten.shared, forgotten.baselines) == (2, 1, 1)
    assert evalq.report().models == ("copy",)
    assert len(evalq.instances("copy")) == 2
    run_id, run = series.baselines_of(ledger, "nightly")["cell"]
    assert run.model == "c"
    assert records.results_in(ledger, "id", [run_id], hidden=True)
    assert len(records.sample(ledger, key)) == 2


def test_results_move_whole_and_only_once(ledger, tmp_path):
    submit(ledger, model("a"), cells(2, (0, 1)))
    work_off(ledger)
    scores, instances, before = evalq.scores(), evalq.instances("a", k=1), contents(ledger)
    evalq.export_results(output=tmp_path / "a.zip")
    evalq.forget("a")
    submit(ledger, model("a"), cells(2))  # the import completes a job that is queued
    assert evalq.import_results(tmp_path / "a.zip").results == 2
    assert evalq.scores().equals(scores)
    assert evalq.instances("a", k=1).equals(instances)
    after = contents(ledger)
    assert all(after[name] == before[name] for name in ("records", "responses", "shards"))
    assert evalq.import_results(tmp_path / "a.zip").already_there == 2
    assert contents(ledger) == after

    submit(ledger, model("a"), cells(2, (1,)), rerun=True)
    assert work_off(ledger) == 2, "an imported job has no definition until it is submitted here"


def test_the_view_and_the_data_frame_agree(ledger):
    for each, shards in ((model("a", "old weights"), 3), (model("a"), 2), (model("a"), 1), (model("b"), 1)):
        submit(ledger, each, cells(shards, (0, 1)))
    work_off(ledger)
    with ledger.write() as db:
        for run_id, run in db.execute(sa.select(schema.runs.c.id, schema.runs.c.run)).all():
            run |= {"tags": {"mix": "größe"}, "series": "s", "step": 10**12, "notes": ["one", "two"]}
            db.execute(schema.runs.update().where(schema.runs.c.id == run_id).values(run=run))
    with ledger.read() as db:
        rows = db.execute(sa.text("SELECT * FROM scores ORDER BY model, k, metric")).mappings().all()
        assert db.scalar(sa.text("SELECT count(*) FROM all_scores WHERE headline")) == 8
    frame = evalq.scores().sort_values(["model", "k", "metric"])
    assert tuple(rows[0]) == tuple(frame.columns) == COLUMNS
    for row, expected in zip(rows, frame.astype(object).where(frame.notna(), None).to_dict("records"), strict=True):
        row = dict(row)
        assert str(row.pop("date"))[:19] == str(expected.pop("date"))[:19]
        assert (json.loads(row.pop("tags")) if ledger.file else row.pop("tags")) == expected.pop("tags")
        assert row == expected
