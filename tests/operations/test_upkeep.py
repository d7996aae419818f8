"""What a home keeps, what it lets go of, and what `doctor` and `metrics` say about it."""

import fcntl
import os
import tempfile
import time
from dataclasses import replace

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from evalq import settings as settings_module
from evalq.errors import InputError
from evalq.operations import doctor, prometheus
from evalq.scheduler import upkeep
from evalq.scheduler.ledger import leases
from evalq.scheduler.ledger.schema import submissions
from evalq.scheduler.models.locations import Files, Location
from evalq.settings import Settings
from tests import inprocess
from tests.nightly import nights
from tests.support import synthetic

DAY = 86_400


def aged(path, days):
    for each in (*path.rglob("*"), path):
        os.utime(each, (time.time() - days * DAY,) * 2, follow_symlinks=False)
    return path


def left(path, days):
    """A folder with a file in it, last used that many days ago."""
    path.mkdir(parents=True)
    (path / "file").write_bytes(os.urandom(8192))
    return aged(path, days)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("EVALQ_HOME", str(tmp_path / "home"))
    return Settings.load()


def test_prune_deletes_what_is_unused_and_nothing_else(settings, tmp_path, capsys):
    cache = settings.cache
    unused = [
        *(left(cache / name, 10) for name in ("links/old", "tables/old", "hashes/old", "buckets/old")),
        *(left(path, 2) for path in (cache / "tables/.part-a", tmp_path / "tmp/evalq-sandbox-a")),
        left(tmp_path / "xdg/evalq/configs/old", 10),
    ]
    kept = [
        *(left(cache / name, 400) for name in ("web/data", "openml/default", "listings/a", "buckets/loaded")),
        *(left(path, 0) for path in (cache / "tables/.part-b", tmp_path / "tmp/evalq-sandbox-b")),
        *(left(cache / name, 2) for name in ("links/new", "buckets/new")),
        left(tmp_path / "tmp/not-ours", 400),
        read := left(cache / "tables/read", 10),
    ]
    os.utime(read / "file", (time.time(), 0))
    fcntl.flock(loaded := os.open(cache / "buckets/loaded", os.O_RDONLY), fcntl.LOCK_SH)
    freed = f'"file_bytes": {len(unused) * 8192},'
    assert freed in inprocess.command(capsys, "prune", "--older-than", "7d", "--dry-run", "--json")[0]
    assert all(path.exists() for path in unused)
    assert freed in inprocess.command(capsys, "prune", "--older-than", "7d", "--json")[0]
    os.close(loaded)
    assert [path for path in (*unused, *kept) if path.exists()] == kept


def test_holds_go_a_month_after_their_last_use_unless_a_job_needs_them(ledger, settings, tmp_path):
    stage = tmp_path / "stage"
    for name, days in {"abandoned": 40, "needed": 40, "recent": 20}.items():
        left(stage / name / "step_1@abc", days)
        upkeep.note_holds(settings, stage / name)
        aged(stage / name, days)
    left(stage / "the user's", 40)
    files = Files(str(stage / "needed/step_1@abc"), ("file",), "content")
    model = synthetic.model("m")
    location = Location("here", files, files)
    model = replace(model, location=location, ref=replace(model.ref, fingerprint=location.fingerprint))
    synthetic.submit(ledger, model, synthetic.cells(1))
    assert upkeep.usage(settings, ledger)["ledger"] > 8192

    assert upkeep.sweep(settings, ledger, 0) == 8192
    assert sorted(path.name for path in stage.iterdir()) == ["needed", "recent", "the user's"]
    synthetic.work_off(ledger)
    upkeep.sweep_if_due(settings, ledger)
    assert sorted(path.name for path in stage.iterdir()) == ["recent", "the user's"]


def test_a_log_is_rotated_under_its_writer_once_an_hour(settings, monkeypatch):
    monkeypatch.setattr(settings_module, "_MAX_LOG_BYTES", 10)
    with inprocess.ledger() as ledger, settings.log("worker") as log:
        for text in (b"first half, second half", b"more than ten bytes"):
            os.write(log.fileno(), text)
            upkeep.sweep_if_due(settings, ledger)
        logs = {path.name: path.read_bytes() for path in settings.home.glob("logs/*")}
        assert logs == {"worker.log": b"more than ten bytes", "worker.log.1": b"econd half"}
        aged(settings.home / "swept", 1 / 23)
        upkeep.sweep_if_due(settings, ledger)
    assert [path.stat().st_size for path in sorted(settings.home.glob("logs/*"))] == [0, 10]


def test_doctor_names_what_takes_the_space_but_no_hard_link(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    holds = left(tmp_path / "holds", 0)
    (holds / "weights").write_bytes(os.urandom(2 << 20))
    os.link(holds / "weights", tmp_path / "checkpoint")
    upkeep.note_holds(settings, holds)
    assert doctor._space(settings)[1].endswith(f"checkpoints held in {holds} 8 KiB")
    (tmp_path / "checkpoint").unlink()
    assert doctor._space(settings)[1].startswith(f"checkpoints held in {holds} 2 MiB, ledger ")


def scrape(port):
    with requests.Session() as session:
        session.trust_env = False
        text = session.get(f"http://127.0.0.1:{port}/metrics", timeout=60).text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {" ".join([each.name.removeprefix("evalq_"), *each.labels.values()]): each.value for each in samples}


def test_metrics_follow_the_queue(ledger, settings, ledger_url, monkeypatch):
    monkeypatch.setenv("EVALQ_DATABASE_URL", ledger_url)
    with prometheus.serving("127.0.0.1", 0, print) as port:
        assert {name: value for name, value in scrape(port).items() if value} == {"ledger_up": 1}
        synthetic.submit(ledger, synthetic.model("a"), synthetic.cells(3), destination=Settings().destination)
        with ledger.write() as db:
            db.execute(submissions.update().values(created=submissions.c.created - DAY))
        _, (doomed,) = synthetic.submit(ledger, synthetic.model("b"), synthetic.cells(1), queue="big")
        lease = leases.claim(ledger, replace(synthetic.WORKER, queues=("default",)), 600)
        found = scrape(port)
        assert [found[f"shards_{name}"] for name in ("waiting default", "running default", "waiting big")] == [2, 1, 1]
        assert found["oldest_waiting_shard_seconds big"] < DAY <= found["oldest_waiting_shard_seconds default"]

        leases.give_up(ledger, doomed.spec.key, "The model is gone.")
        synthetic.finish(ledger, lease)
        synthetic.work_off(ledger)
        found = scrape(port)
        assert found["tokens_per_second"] == pytest.approx(6 / 300)  # the costless model counts one an instance
        assert (found["jobs_failed"], found["oldest_waiting_shard_seconds default"]) == (1, 0)
        assert found["mlflow_backlog"] == 1
        with (
            pytest.raises(InputError, match="Choose another --host or --port"),
            prometheus.serving("127.0.0.1", port, id),
        ):
            pass


def test_metrics_give_each_series_last_verdict_and_outlast_the_ledger(user, capsys):
    with inprocess.as_user(user), nights.working(), nights.alert_server() as alerts:
        run, name = nights.Nights(user.folder, capsys, alerts), 'a "run" \\ 7'
        for step in (1, 2):
            run.save(step, nonce=step)
            before = time.time()
            run.once("--series", name, "--limit", 8)
        with prometheus.serving("127.0.0.1", 0, print) as port:
            assert before - 0.01 <= scrape(port)[f"last_verdict_timestamp_seconds {name}"] <= time.time()
            (user.home / "ledger.db").write_bytes(b"junk" * 4096)
            assert scrape(port) == {"ledger_up": 0}


def test_a_watcher_keeps_its_own_staged_copies_and_collects_an_abandoned_watchs(user, capsys):
    with inprocess.as_user(user), nights.working(), nights.alert_server() as alerts:
        run, stage = nights.Nights(user.folder, capsys, alerts), user.folder / "stage"
        run.save(1)
        for seed in (1, 2):  # each is a watch of its own, whose baseline stays staged
            run.once("--adaptive", "--stage", stage, "--limit", 8, "--seed", seed)
        assert len(list(aged(stage, 40).glob("*/step_1@*"))) == 2
        (user.home / "swept").unlink()
        run.once("--adaptive", "--stage", stage, "--limit", 8, "--seed", 2)
        (kept,) = stage.glob("*/step_1@*")
        assert upkeep.hold_folders(Settings.load()) == [kept.parent]
