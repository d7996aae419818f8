"""Long outputs and judgments are committed as they finish, so a kill loses only those under way."""

import json
import time
from collections import Counter

import pytest
import sqlalchemy as sa

from evalq.scheduler.ledger.database import Ledger
from tests.support import costless, waiting
from tests.support.data_files import write_rows
from tests.support.servers import until
from tests.support.stand_in_server import Pace, Scripted

pytestmark = pytest.mark.slow


def stored(user):
    if not (user.home / "ledger.db").exists():
        return 0
    with Ledger(f"sqlite:///{user.home}/ledger.db") as ledger, ledger.read() as db:
        return db.execute(sa.text("SELECT count(*) FROM outputs")).scalar()


def kill_all(user):
    user.__exit__()
    time.sleep(0.3)
    return stored(user)


def test_a_sliced_job_resumes_and_scores_as_an_undisturbed_one(user):
    journal = user.folder / "journal"
    model = costless.checkpoint(user.folder / "model", slots=4, output_seconds=0.15, journal=journal)
    command = "submit", "--model", model, "--task", waiting.problems(user.folder, 10, 16)
    user.start(*command, **waiting.ENVIRONMENT)
    until(lambda: len(waiting.outputs_in(journal)) > 60, 50)
    kept, before = kill_all(user), len(waiting.outputs_in(journal))
    (resumed,) = user.json(*command, **waiting.ENVIRONMENT)["jobs"]
    assert kept >= 32 and len(waiting.outputs_in(journal)) - before == 160 - kept
    (again,) = user.json(*command, "--rerun", **waiting.ENVIRONMENT)["jobs"]
    assert again["metrics"] == resumed["metrics"] and 0.2 < again["metrics"]["accuracy"] < 0.5


def test_a_judged_job_resumes_and_asks_for_no_stored_judgment_again(user):
    write_rows(user.folder / "t.jsonl", [{"q": f"Question {at}"} for at in range(200)])
    (user.folder / "t.yaml").write_text("data: t.jsonl\nprompt: '{{ q }}'\njudge: {reference: Paris}\n")

    def asked():
        return [
            json.dumps(body["messages"])
            for body in server.sent()
            if "BEGIN RESPONSE" in json.dumps(body) and body["max_tokens"] > 1
        ]

    with Scripted(lambda _: "GRADE: correct") as server:
        server.fault = Pace(4, 0.15)
        command = "submit", "--model", costless.checkpoint(user.folder / "model"), "--task", "t.yaml"
        command += "--judge", "openai:m@a", "--judge-base-url", server.url
        user.start(*command, EVALQ_CONCURRENCY="4")
        until(lambda: len(asked()) > 100, 50)
        kept, before = kill_all(user), len(asked())
        assert user.json(*command)["jobs"][0]["metrics"]["accuracy"] == 1
    assert kept >= 50 and len(asked()) - before == 200 - kept and len(Counter(asked())) == 200
