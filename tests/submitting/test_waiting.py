"""What `status` and a waiting command say while the work does not move."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from evalq.cli import progress as meter
from evalq.scheduler.ledger import leases, progress, schema, workers
from evalq.scheduler.ledger.database import Ledger
from evalq.settings import Settings
from evalq.submitting import stalls
from evalq.workers.runtime.runner import Runner
from evalq.workers.runtime.supervisor import HOST
from tests.operations.test_damaged_home import holding
from tests.support import synthetic
from tests.support.synthetic import WORKER

CLUSTER = "redis://127.0.0.1/0"


class Home:
    def __init__(self, settings, ledger):
        self.settings, self.ledger = settings, ledger
        self.submission = synthetic.submit(ledger, synthetic.model("m"), synthetic.cells(2, (0, 1)))[0]

    def age(self, seconds):
        with self.ledger.write() as db:
            db.execute(schema.submissions.update().values(created=schema.submissions.c.created - seconds))

    def entries(self):
        return progress.entries_of(self.ledger, self.submission)

    def told(self):
        return "\n".join(map(str, stalls.stalls(self.settings, self.ledger, self.entries())))


@pytest.fixture
def home(user):
    settings = Settings(home=user.home)
    with Ledger(settings.ledger_url) as ledger:
        yield Home(settings, ledger)


def test_with_no_worker_it_says_since_when_and_how_to_get_one(home):
    home.age(3 * 3600)
    assert home.told().startswith("waiting since ")
    assert home.told().endswith("(3.0 h): no worker is alive. Add --wait to start one.")
    with replace(HOST, name="host-of-a-key").try_lock(home.settings):
        assert "a worker is starting" in home.told()
    home.settings.broker_url = CLUSTER
    assert "Start one with `evalq worker`" in home.told()


def test_a_long_wait_has_a_cause_until_a_shard_ends(home):
    workers.beat(home.ledger, WORKER, None, 600)
    assert home.told() == ""
    home.age(600)
    assert "(10 min): the workers have other jobs" in home.told()
    with holding(home.settings.home / "any.lock") as holder:
        assert f"kill -CONT {holder.pid}" in home.told()
    lease = leases.claim(home.ledger, WORKER, 600)
    assert "m lambada k=0 is loading, or in a long shard" in home.told()
    synthetic.finish(home.ledger, lease)
    assert home.told() == ""


def test_a_waiting_command_says_a_cause_once_and_then_seldom(home, monkeypatch):
    home.settings.broker_url, said = CLUSTER, []
    reporter, start = stalls.StallReporter(home.settings, home.ledger, said.append), stalls.time.monotonic()
    for minute in range(15):
        monkeypatch.setattr(stalls.time, "monotonic", lambda minute=minute: start + 60 * minute)
        reporter.poll(home.entries())
    assert ["no worker is alive" in line for line in said] == [True, True]


def test_a_scorer_that_fails_on_a_full_disk_is_tried_again(user, disk, home, monkeypatch):
    synthetic.answer(home.ledger, leases.claim(home.ledger, WORKER, 600))
    lease = leases.claim(home.ledger, WORKER, 600, "scorer")
    runner = Runner(home.settings, home.ledger, WORKER, "scorer", None, SimpleNamespace(wait=lambda _: False))
    monkeypatch.setattr(runner, "run", lambda _: (disk.fill(64 << 10), 1 / 0))
    runner._attempt(lease)
    assert f"The disk of {user.home}" in home.told()
    with home.ledger.read() as db:
        shard = db.execute(schema.shards.select().where(schema.shards.c.id == lease.id)).one()
    assert (shard.crashes, shard.attempts, shard.token) == (0, 0, None) and shard.not_before > 0


def test_no_time_left_is_shown_while_nothing_moves(monkeypatch):
    clock, shown = SimpleNamespace(), {}
    monkeypatch.setattr(meter, "time", SimpleNamespace(monotonic=lambda: getattr(clock, "now", 0)))
    bar = meter.Meter()
    for clock.now in range(1100):  # 1% a second, with a pause of 1,000 seconds after the 50th
        shown[clock.now] = bar._time_left((min(clock.now, 50) + max(clock.now - 1050, 0)) / 100)
    assert {shown[second] for second in range(50, 61)} == {", about 50 s left"}
    assert {shown[second] for second in range(61, 1051)} == {""}
    assert shown[1090] == ", about 11 s left"
