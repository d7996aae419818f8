"""`watch` over several nights, inside the test's own process. tests/acceptance/test_watch.py has real workers."""

import re
import shutil

import pytest

import evalq
from evalq.errors import UnavailableError
from evalq.nightly import handoff
from evalq.scheduler.ledger.schema import jobs
from evalq.tasks.text.benchmark import TextBenchmark
from tests import inprocess
from tests.nightly.nights import Nights, alert_server, working
from tests.support.costless import checkpoint

pytestmark = pytest.mark.slow

APPRISE = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")


@pytest.fixture
def nights(user, capsys):
    with inprocess.as_user(user), working(), alert_server() as webhook:
        yield Nights(user.folder, capsys, webhook)


def change_data(user):
    path = user.folder / "data/lambada/test.jsonl"
    path.write_text(path.read_text().replace("Passage", "Chapter"))


def test_after_a_change_of_the_data_the_baseline_is_evaluated_again(nights, user):
    nights.save(1, skill=0.9)
    assert nights.verdicts() == [(1, "passed")]
    change_data(user)
    nights.save(2, skill=0.05)
    (cell,) = nights.once(code=1)[0]["cells"]
    assert (cell["verdict"], cell["base_model"]) == ("regressed", "run/step_1")
    assert "the data has changed, and the baseline was evaluated again" in cell["notes"]

    shutil.rmtree(user.folder / "run")
    nights.save(3, skill=0.06)
    assert nights.verdicts(code=1) == [(3, "regressed")]
    assert nights.alerted() == [2, 3]


def test_a_baseline_that_a_mended_fault_made_wrong_is_evaluated_again(nights, monkeypatch):
    nights.save(1, skill=0.9)
    nights.once()
    with inprocess.ledger() as ledger, ledger.write() as db:
        db.execute(jobs.update().values(flaw="it was wrong"))
    for step, evaluated_again in ((2, True), (3, False)):
        nights.save(step, skill=0.05, nonce=step)
        (cell,) = nights.once(code=1)[0]["cells"]
        assert cell["base_model"] == "run/step_1"
        assert any("made its result wrong" in note for note in cell["notes"]) == evaluated_again


@pytest.mark.parametrize("fate", ["deleted", "written over"])
def test_after_a_change_of_the_data_a_baseline_without_files_is_missed(nights, user, fate):
    first = nights.save(1, skill=0.9)
    nights.once()
    change_data(user)
    shutil.rmtree(first)
    if fate == "written over":
        nights.save(1, skill=0.01)
    for step in (2, 3):
        nights.save(step, skill=0.05, nonce=step)
        assert nights.verdicts(code=3)[-1] == (step, "missing")
    assert nights.alerted()[-2:] == [2, 3]
    assert "--accept step_3" in nights.webhook.alerts[-1]["text"]

    nights.save(4, skill=0.05, nonce=4)
    assert nights.verdicts("--accept", "step_3") == [(4, "passed")]


def test_a_checkpoint_is_judged_when_its_data_is_back(nights, user, monkeypatch):
    freeze, down = TextBenchmark.freeze, []

    def flaky(benchmark, *arguments):
        if benchmark.name in down:
            raise UnavailableError("The hub does not answer.")
        return freeze(benchmark, *arguments)

    monkeypatch.setattr(TextBenchmark, "freeze", flaky)
    work = ("--task", "smoke_qa", "--alpha", 1e-6)  # which its 16 instances cannot reach
    nights.save(1, skill=0.9)
    nights.once(*work)

    down.append("lambada")
    for step in range(2, 7):
        nights.save(step, skill=0.5 if step == 4 else 0.9, nonce=step)
    assert nights.verdicts(*work, code=3) == [(step, "missing") for step in range(2, 7)]
    assert "The hub does not answer" in nights.webhook.alerts[0]["text"]
    assert nights.once(*work, code=3) == []
    assert nights.held() == ["step_4", "step_5", "step_6"]

    down.clear()
    for step in (3, 4):
        shutil.rmtree(user.folder / f"run/step_{step}")
    assert nights.verdicts(*work, code=1) == [(2, "passed"), (4, "regressed"), (5, "passed"), (6, "passed")]
    assert nights.alerted() == [2, 3, 4, 5, 6, 4]
    assert (nights.once(*work), nights.held()) == ([], [])


def test_a_task_file_whose_data_is_gone_raises_one_alert(nights, user):
    (user.folder / "own.csv").write_text(rows := "x,y\n" + "".join(f"{at},{at % 2}\n" for at in range(80)))
    work = ("--task", "own.csv:y")
    nights.save(1)
    nights.once(*work)
    (user.folder / "own.csv").unlink()
    nights.save(2, nonce=2)
    for _ in range(2):
        assert "own.csv" in nights.run(*work, code=3)[1]
    assert nights.alerted() == [2]
    (user.folder / "own.csv").write_text(rows)
    assert nights.verdicts(*work) == [(2, "passed")]


def test_what_the_callback_submits_is_reproduced_from_the_checkpoint_and_not_its_hold(nights, monkeypatch):
    saved = checkpoint(nights.folder / "checkpoint-20")
    held = shutil.copytree(saved, nights.folder / ".evalq-holds/checkpoint-20@ab12")
    monkeypatch.setattr("os.nice", lambda _: None)
    assert handoff.main(str(saved), str(held), {"task": "lambada", "k": 0, "limit": 4}) == 0
    report = evalq.report("run/checkpoint-20")
    assert (held.exists(), f"--model {saved} " in report.commands[0]) == (False, True)
    assert {(row["series"], row["step"]) for row in report.rows()} == {("run", 20)}


@APPRISE
def test_an_alert_tells_what_fell_and_reaches_each_destination_once(nights, monkeypatch):
    monkeypatch.setattr("evalq.nightly.alerts.PAUSE_SECONDS", 0)
    for step, skill in enumerate([0.6, 0.6, 0.3, 0.3], 1):
        nights.save(step, skill=skill, nonce=step, says=" @everyone <!channel>")
    with alert_server() as service:
        notify = ("--notify", service.url.replace("http", "json"))
        service.down = True
        assert "secret-path" not in "".join(nights.run(*notify, code=1))
        service.down = False
        nights.once(*notify, code=1)
    assert (nights.alerted(), len(service.alerts)) == ([3, 4], 2)
    assert set(nights.webhook.alerts[1]) == {"text", "id", "checkpoint", "step", "verdict", "cells", "links"}
    assert "<!channel>" not in nights.webhook.alerts[1]["text"]

    title, text = service.alerts[1]["title"], service.alerts[1]["message"]
    assert title == "evalq: run/step_4 regressed"
    assert re.search(r"lambada k=0: accuracy % [\d.]+ → [\d.]+, -[\d.]+ .* against run/step_1", text)
    assert "The last good checkpoint is run/step_2." in text
    assert len(re.findall(r'"Passage (\d+) .* gold "word\1", was "word\1", now "@\u200beveryone', text)) == 3


@APPRISE
def test_a_destination_that_apprise_does_not_know_is_refused_unshown(nights):
    nights.save(1)
    _, err = nights.run("--notify", "pigeon://secret", code=2)
    assert ("--notify takes" in err, "secret" in err) == (True, False)


def test_a_silent_run_raises_one_alert_for_each_silence(nights):
    nights.save(1, age=7200)
    assert nights.verdicts("--expect-every", "3h") == [(1, "passed")]
    for _ in range(2):
        assert "run has gone silent since step_1" in nights.run("--expect-every", "1h", code=3)[1]
    nights.save(2, age=600, nonce=2)
    nights.once("--expect-every", "1h")
    nights.once("--expect-every", "5m", code=3)
    assert nights.alerted() == [1, 2]
    assert "run has gone silent\nIt has written no checkpoint for 2:00:" in nights.webhook.alerts[0]["text"]
