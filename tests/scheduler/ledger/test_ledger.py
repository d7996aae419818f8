"""The ledger's promises, on SQLite and on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from evalq.errors import InputError, ServiceError
from evalq.processes import host_id
from evalq.scheduler.ledger import database, leases, progress, publications, records, schema, submissions, workers
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.overview import overview
from evalq.scheduler.ledger.pruning import prune
from tests.support.synthetic import WORKER, cells, finish, model, submit, work_off

OTHER = replace(WORKER, id="two", host="other")


def states(ledger, submission):
    return [entry.state for entry in progress.entries_of(ledger, submission)]


def test_the_migrations_give_the_schema(ledger):
    with ledger.read() as db:
        context = MigrationContext.configure(db, opts={"version_table": "evalq_version"})
        assert context.get_current_revision() == schema.HEAD
        assert compare_metadata(context, schema.metadata) == []


def test_many_can_open_a_new_ledger_at_once(ledger_url, user):
    starting = [user.start("status", "--json", EVALQ_DATABASE_URL=ledger_url) for _ in range(3)]
    assert all('"jobs": []' in user.finish(process)[0] for process in starting)


def test_a_newer_ledger_or_record_is_refused(ledger, ledger_url):
    _, (job,) = submit(ledger, model("a"), cells(1))
    work_off(ledger)
    with ledger.write() as db:
        db.execute(sa.text("UPDATE evalq_version SET version_num = '9999'"))
        db.execute(schema.records.update().values(format=99))
    with pytest.raises(InputError, match=r"newer evalq \(schema 9999\). Upgrade"):
        Ledger(ledger_url)
    with pytest.raises(InputError, match="newer evalq"):
        records.sample(ledger, job.spec.key)


def test_a_file_that_is_no_ledger_is_named(tmp_path):
    (tmp_path / "ledger.db").write_text("not a database " * 100)
    with pytest.raises(ServiceError, match=r"ledger\.db cannot be used"):
        Ledger(f"sqlite:///{tmp_path}/ledger.db")


@pytest.mark.parametrize(("file_system", "journal"), [("nfs4", "delete"), ("ext4", "wal")])
def test_no_write_ahead_log_on_a_network_file_system(tmp_path, monkeypatch, file_system, journal):
    mounts = [
        SimpleNamespace(mountpoint=str(tmp_path), fstype=file_system),
        SimpleNamespace(mountpoint="/", fstype="nfs"),
    ]
    monkeypatch.setattr(database.psutil, "disk_partitions", lambda all: mounts)
    with Ledger(f"sqlite:///{tmp_path}/ledger.db") as ledger, ledger.read() as db:
        assert db.exec_driver_sql("PRAGMA journal_mode").scalar() == journal


def test_claimers_never_share_a_shard(ledger):
    submission, _ = submit(ledger, model("a"), cells(20, (0, 1, 2)))
    with ThreadPoolExecutor(6) as pool:
        claimed = list(pool.map(lambda _: leases.claim(ledger, WORKER, 60), range(70)))
        held = [lease for lease in claimed if lease]
        assert len({(lease.spec.key, lease.number) for lease in held}) == len(held) == 60
        assert all(pool.map(lambda lease: finish(ledger, lease), held))
    assert [entry.summary.n for entry in progress.entries_of(ledger, submission)] == [40] * 3


def test_submissions_at_once_share_their_jobs(ledger):
    work = cells(3, (0, 1, 2, 3))
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda step: submit(ledger, model("a"), work[::step])[0], [1, -1, 1, -1]))
    assert work_off(ledger) == 12
    assert all(states(ledger, submission) == ["done"] * 4 for submission in made)


def test_a_lease_that_was_taken_over_can_write_nothing(ledger):
    submission, _ = submit(ledger, model("a"), cells(1))
    stale = leases.claim(ledger, WORKER, 0.01)
    time.sleep(0.05)
    assert leases.claim(ledger, OTHER, 60, take_over=False) is None
    fresh = leases.claim(ledger, OTHER, 60)
    assert not leases.renew(ledger, stale, 60)
    assert not finish(ledger, stale)
    leases.fail(ledger, stale, "too late")
    leases.hand_back(ledger, stale)
    assert states(ledger, submission) == ["running"]
    assert finish(ledger, fresh)
    assert not finish(ledger, fresh)


def test_an_owner_can_renew_a_lease_that_nobody_took(ledger):
    submit(ledger, model("a"), cells(1))
    lease = leases.claim(ledger, WORKER, 0.01)
    time.sleep(0.05)
    assert leases.renew(ledger, lease, 60)
    assert leases.claim(ledger, OTHER, 60) is None


def test_claims_go_by_priority_then_model_then_job_then_age(ledger):
    jobs = {
        name: submit(ledger, model(name), cells(1), priority=(name == "urgent" and 1) or 0)[1][0].spec
        for name in ("old", "young", "named", "loaded", "urgent")
    }
    order = [
        leases.claim(ledger, WORKER, 60, loaded=jobs["loaded"].ref.key, named=jobs["named"].key).spec for _ in jobs
    ]
    assert order == [jobs[name] for name in ("urgent", "loaded", "named", "old", "young")]


def test_finished_work_is_reused_unless_it_is_run_again(ledger):
    submit(ledger, model("a"), cells(2))
    assert work_off(ledger) == 2
    copy, _ = submit(ledger, model("copy", weights="a"), cells(2))
    assert [(entry.reused, entry.run.model) for entry in progress.entries_of(ledger, copy)] == [(True, "copy")]
    assert work_off(ledger) == 0
    submit(ledger, model("a"), cells(2), rerun=True)
    assert work_off(ledger) == 2


def test_a_job_stops_when_no_submission_wants_it_and_resumes_where_it_was(ledger):
    first, _ = submit(ledger, model("a"), cells(10, (0, 1)))
    second, _ = submit(ledger, model("a"), cells(10, (0,)))
    for _ in range(9):
        finish(ledger, leases.claim(ledger, WORKER, 60))
    assert submissions.cancel(ledger, first) == (1, 1)
    assert (states(ledger, first), states(ledger, second)) == (["cancelled"] * 2, ["queued"])
    running = leases.claim(ledger, WORKER, 60)
    assert submissions.cancel(ledger, second) == (1, 0)
    assert not leases.renew(ledger, running, 60)
    third, _ = submit(ledger, model("a"), cells(10, (0,)))
    assert work_off(ledger) == 1
    assert progress.entries_of(ledger, third)[0].summary.n == 20


def test_a_shard_that_keeps_crashing_fails_its_job_alone(ledger):
    submission, _ = submit(ledger, model("a"), cells(2, (0, 1)))
    finish(ledger, leases.claim(ledger, WORKER, 60))
    for _ in range(2 * leases.MAX_ATTEMPTS):
        leases.hand_back(ledger, leases.claim(ledger, WORKER, 60))
    for attempt in range(1, leases.MAX_CRASHES + 1):
        lease = leases.claim(ledger, WORKER, 60)
        assert lease.attempts == attempt
        leases.crashed(ledger, lease, "killed")
    assert work_off(ledger) == 2
    failed, done = progress.entries_of(ledger, submission)
    assert (failed.error, done.state) == ("Shard 1 (instances 3 to 4) failed 3 times: killed", "done")
    assert overview(ledger).failures[0]["error"] == failed.error

    again, _ = submit(ledger, model("a"), cells(2, (0, 1)))
    assert submissions.cancel(ledger, again) == (1, 0)  # the first submission does not keep it alive
    submit(ledger, model("a"), cells(2, (0, 1)))
    assert work_off(ledger) == 1


@pytest.mark.parametrize(
    ("worker", "options", "reason"),
    [
        (replace(WORKER, queues=("default",)), {"queue": "big"}, 'no worker listens on the queue "big"'),
        (replace(WORKER, version=0), {}, "runs version 0"),
        (WORKER, {"trust": True}, "--allow-remote-code"),
    ],
)
def test_status_says_why_nobody_runs_a_job(ledger, worker, options, reason):
    submission, _ = submit(
        ledger, model("a", trust=options.get("trust", False)), cells(1), queue=options.get("queue", "default")
    )
    assert progress.entries_of(ledger, submission)[0].waiting == "no worker is alive"
    workers.beat(ledger, worker, None, 60)
    assert leases.claim(ledger, worker, 60) is None
    assert reason in progress.entries_of(ledger, submission)[0].waiting
    assert leases.claim(ledger, replace(OTHER, remote_code=True), 60)


def test_a_declined_model_is_left_to_others(ledger):
    submission, _ = submit(ledger, model("a"), cells(1))
    workers.beat(ledger, WORKER, None, 60)
    leases.decline(ledger, leases.claim(ledger, WORKER, 60), WORKER, "cannot see it")
    assert leases.pending_work(ledger, WORKER) == {}
    assert progress.entries_of(ledger, submission)[0].waiting == "the worker on host cannot see it"
    assert leases.claim(ledger, OTHER, 60).attempts == 1


def test_only_its_own_host_knows_that_a_worker_is_dead(ledger):
    submit(ledger, model("a"), cells(2))
    here, there = replace(WORKER, pid=2**22 + 1, host_id=host_id()), replace(OTHER, pid=2**22 + 1, host_id="elsewhere")
    for worker in (here, there):
        workers.beat(ledger, worker, None, 60)
        leases.claim(ledger, worker, 60)
    workers.forget_dead(ledger)
    assert [(each.id, each.shard) for each in overview(ledger).workers] == [("two", "lambada k=0, instances 3 to 4")]
    assert work_off(ledger) == 1


def publish_all(ledger):
    kinds = []
    while own := publications.claim(ledger, "home"):
        publications.finish(ledger, own, {})
        kinds.append(own.kind)
    return kinds


def test_a_run_is_due_with_its_last_shard_and_a_summary_with_its_last_job(ledger):
    submit(ledger, model("a"), cells(1, (0, 1)))
    assert publish_all(ledger) == []
    finish(ledger, leases.claim(ledger, WORKER, 60))
    assert publish_all(ledger) == ["job"]
    work_off(ledger)
    assert publications.claim(ledger, "another server") is None
    assert publish_all(ledger) == ["job", "summary", "leaderboard"]


def test_a_request_during_a_publication_is_not_lost(ledger):
    submit(ledger, model("a"), cells(1))
    work_off(ledger)
    own = publications.claim(ledger, "home")
    assert publications.claim(ledger, "home") is None
    submit(ledger, model("a"), cells(1))
    publications.finish(ledger, own, {})
    assert publish_all(ledger)[0] == "job"


def test_pruning_keeps_scores_and_open_work(ledger):
    _, (job,) = submit(ledger, model("a"), cells(2))
    work_off(ledger)
    submit(ledger, model("b"), cells(2))
    before = records.sample(ledger, job.spec.key)
    assert prune(ledger, 3600)[0] == 0
    assert prune(ledger, 0, dry_run=True)[0] == prune(ledger, 0)[0] == 1
    assert {(each.prompt, each.output) for each in records.instances(ledger, job.spec.key)} == {("", None)}
    assert (records.sample(ledger, job.spec.key).columns["logprob"] == before.columns["logprob"]).all()
    assert work_off(ledger) == 2
