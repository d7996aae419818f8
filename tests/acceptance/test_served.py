"""Whole commands on a served model: a server that fails in every way, and a key that must stay secret."""

import json
import random
import threading

import pytest

from tests.support.costless import checkpoint
from tests.support.servers import until
from tests.support.stand_in_server import DROP, Scripted

pytestmark = pytest.mark.slow

KEY = "sk-secret-0123456789"
SCORER = "import os\ndef score(row, output):\n    return {'keyless': float('OPENAI_API_KEY' not in os.environ)}\n"


def submitting(user, server, rows):
    (user.folder / "sums.csv").write_text("a,b\n" + "".join(f"{n},{2 * n + (n % 4 == 0)}\n" for n in range(rows)))
    (user.folder / "rules.py").write_text(SCORER)
    (user.folder / "sums.yaml").write_text(
        "shape: generation\ndata: sums.csv\nprompt: '{{ a }}'\nanswer: '{{ b }}'\nk: [0]\nscorer: rules.py:score\n"
    )
    return "submit", "--model", "openai:m", "--base-url", server.url, "--task", "sums.yaml", "--json"


def doubled(prompt):
    return f" {2 * int(prompt)}" if prompt.isdigit() else "what?"


def test_faults_and_a_restart_give_the_scores_of_a_quiet_run(user):
    chance, halfway = random.Random(0), threading.Event()
    faults = [DROP, (429, {}, {"Retry-After": "0.2"}), (503, {"error": f"overloaded, {KEY}"}), *[None] * 27]

    def fault(path, body):
        if len(server.requests) > 300:
            halfway.set()
        return chance.choice(faults)

    with Scripted(doubled, key=KEY) as server:
        server.fault = fault
        command = user.start(*submitting(user, server, 600), OPENAI_API_KEY=KEY)
        assert halfway.wait(200)
        server.stop()
        until(lambda: f"): {server.url} does not answer" in user.output(command)[1])
        server.start()
        (job,) = json.loads(user.finish(command)[0])["jobs"]
    assert (job["n"], job["metrics"]["accuracy"], job["metrics"]["keyless"]) == (600, 0.75, 1)
    assert server.authorizations == {f"Bearer {KEY}"}
    assert not [path for path in user.folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_the_key_arrives_while_a_worker_with_another_is_busy(user):
    slow = checkpoint(user.folder / "slow", wait_while=user.folder)
    user.run("submit", "--model", slow, "--task", "lambada", "--detach", OPENAI_API_KEY="sk-of-another-provider")
    until(lambda: user.processes("evalq.workers.children.model_process"))
    with Scripted(doubled, key=KEY) as server:
        (job,) = user.json(*submitting(user, server, 8)[:-1], OPENAI_API_KEY=KEY)["jobs"]
    assert job["metrics"]["accuracy"] == 0.75 and server.authorizations == {f"Bearer {KEY}"}
    assert not any(
        "OPENAI_API_KEY" in each.environ() for each in user.processes("evalq.workers.children.model_process")
    )
