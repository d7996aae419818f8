"""Nightly passes of `watch` inside the test's own process, and a server that takes their alerts."""

import json
import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evalq.submitting.local_services import LocalServices
from tests import inprocess
from tests.support.costless import checkpoint


@contextmanager
def alert_server():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            (server.refused if server.down else server.alerts).append(body)
            self.send_response(503 if server.down else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.alerts, server.refused, server.down = [], [], False
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def working():
    """Whoever waits for jobs works them off itself. Nothing is published."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalServices, "keep_running", lambda *_: inprocess.work_off())
        patch.setattr(LocalServices, "publish", lambda *_: None)
        patch.setattr("evalq.submitting.waiting.POLL_SECONDS", 0)
        yield


class Nights:
    def __init__(self, folder, capsys, webhook):
        self.folder, self.capsys, self.webhook = folder / "run", capsys, webhook

    def save(self, step, age=60, **behaviour):
        saved = checkpoint(self.folder / f"step_{step}", **behaviour)
        for path in (*saved.iterdir(), saved):
            os.utime(path, (time.time() - age,) * 2)
        return saved

    def run(self, *options, code=0):
        usual = ("--task", "lambada", "--k", 0, "--once", "--webhook", self.webhook.url)
        return inprocess.command(self.capsys, "watch", "run", *usual, *options, code=code)

    def once(self, *options, code=0):
        return json.loads(self.run(*options, "--json", code=code)[0])["checkpoints"]

    def verdicts(self, *options, code=0):
        return [(int(each["new"].rpartition("_")[2]), each["verdict"]) for each in self.once(*options, code=code)]

    def alerted(self):
        return [alert["step"] for alert in self.webhook.alerts]

    def held(self):
        return sorted(path.name.partition("@")[0] for path in self.folder.glob(".evalq-holds/*/*@*"))
