"""The ledger's clock is set back by a day. Nothing that was promised for seconds may then last for a day."""

import time
from dataclasses import replace

import pytest
import sqlalchemy as sa

from evalq.scheduler.ledger import leases, progress, publications, records, submissions, workers
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.overview import overview
from evalq.workers.runtime.heartbeat import Heartbeat
from tests.support.synthetic import WORKER, answer, cells, finish, model, submit, work_off

OTHER = replace(WORKER, id="two")


@pytest.fixture
def ahead(ledger, ledger_url):
    """The same ledger, before its clock was put right."""
    with Ledger(ledger_url) as opened:

        @sa.event.listens_for(opened._engine, "before_cursor_execute", retval=True)
        def tomorrow(connection, cursor, statement, parameters, *_):
            statement = statement.replace("statement_timestamp()", "statement_timestamp() + interval '1 day'")
            return statement.replace("julianday('now')", "julianday('now', '+1 day')"), parameters

        yield opened


def test_the_lease_of_a_dead_worker_ends_and_a_live_one_renews_its_own(ledger, ahead):
    submit(ledger, model("a"), cells(2))
    dead, live = (leases.claim(ahead, WORKER, 60) for _ in range(2))
    assert leases.renew(ledger, live, 60)
    taken = leases.claim(ledger, OTHER, 60)
    assert (taken.id, leases.claim(ledger, OTHER, 60)) == (dead.id, None)
    assert [finish(ledger, lease) for lease in (dead, live, taken)] == [False, True, True]


def test_a_pause_and_a_decline_end(ledger, ahead):
    submit(ledger, model("served"), cells(2))
    submit(ledger, model("large"), cells(1))
    leases.postpone(ahead, leases.claim(ahead, WORKER, 60), "the server is down", 60)
    leases.decline(ahead, leases.claim(ahead, WORKER, 60), WORKER, "has too little memory")
    assert leases.claim(ahead, WORKER, 60) is None
    assert work_off(ledger) == 3


def test_a_pause_does_not_keep_a_shard_that_was_answered_from_its_scorer(ledger):
    submit(ledger, model("served"), cells(2))
    refused, answered = (leases.claim(ledger, WORKER, 60) for _ in range(2))
    leases.postpone(ledger, refused, "too many requests", 3600)
    assert answer(ledger, answered)
    assert leases.claim(ledger, WORKER, 60, "scorer").id == answered.id
    assert leases.claim(ledger, WORKER, 60) is None


@pytest.mark.parametrize("paused", [False, True])
def test_a_publication_falls_due_again(ledger, ahead, paused):
    submit(ledger, model("a"), cells(1))
    work_off(ledger)
    taken = publications.claim(ahead, "home")
    if paused:
        publications.postpone(ahead, taken, "MLflow is down")
    assert publications.claim(ledger, "home").subject == taken.subject
    assert publications.claim(ledger, "home") is None


def test_a_publisher_that_was_overtaken_and_then_fails_has_its_run_looked_at_again(ledger, ahead):
    """It may have left a second run, half written."""
    submit(ledger, model("a"), cells(1))
    work_off(ledger)
    overtaken = publications.claim(ahead, "home")
    publications.finish(ledger, publications.claim(ledger, "home"), {})
    publications.postpone(ledger, overtaken, "MLflow is down")
    assert publications.claim(ledger, "home").subject == overtaken.subject


def test_the_latest_submission_is_the_one_that_came_last(ledger, ahead):
    submit(ahead, model("a", weights="old"), cells(1))
    latest, (job,) = submit(ledger, model("a", weights="new"), cells(1))
    assert submissions.find(ledger, None) == latest
    assert records.last_submitted(ledger, job.run.source)[1] == job.spec


def test_a_dead_worker_does_not_look_alive(ledger, ahead):
    submission, _ = submit(ledger, model("a"), cells(1))
    workers.beat(ahead, WORKER, None, 60)
    assert [worker.alive for worker in overview(ledger).workers] == [False]
    assert [entry.waiting for entry in progress.entries_of(ledger, submission)] == [progress.NO_WORKER]


def test_a_worker_still_takes_over_after_its_own_clock_is_set_back(monkeypatch):
    heartbeat, yesterday, later = Heartbeat(30), time.time() - 86_400, time.monotonic() + 11
    monkeypatch.setattr(time, "time", lambda: yesterday)
    heartbeat.beat()
    assert not heartbeat.may_take_over
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert heartbeat.may_take_over
