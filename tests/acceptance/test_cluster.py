"""Real Redis, PostgreSQL and MLflow, with MLflow's login on, and two workers. The tests share them."""

import json
import shutil
import signal
import stat
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import pytest
import redis
import requests

from evalq.scheduler.queue.broker import opened, wake
from evalq.settings import Settings
from tests.acceptance.watching import journal
from tests.needs import lacking
from tests.support import faults, outcome
from tests.support.costless import checkpoint
from tests.support.servers import MissingProgramError, compose_config, until

pytestmark = pytest.mark.slow

LAMBADA = ("--task", "lambada", "--k", "0,2")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    try:
        with faults.cluster(tmp_path_factory.mktemp("cluster"), workers=2, MLFLOW_LOGIN="on") as running:
            yield running
    except MissingProgramError as error:
        lacking(str(error))


@pytest.fixture(scope="module")
def undisturbed(cluster):
    return cluster.user.json("submit", "--model", checkpoint(cluster.user.folder / "undisturbed"), *LAMBADA)["jobs"]


class Run:
    """A submission whose shards stand still until it is let go."""

    def __init__(self, cluster, folder, *work, **behaviour):
        self.user, self.calls, self.gate = cluster.user, folder / "journal", folder / "gate"
        self.gate.touch()
        model = checkpoint(folder / folder.name, journal=self.calls, wait_while=self.gate, **behaviour)
        self.command = ("submit", "--model", model, *(work or LAMBADA), "--json")
        self.process = self.user.start(*self.command)

    def under_way(self, shards=2):
        until(lambda: journal(self.calls, "start").total() >= shards)
        return self

    def jobs(self, code=0):
        self.gate.unlink(missing_ok=True)
        return json.loads(self.user.finish(self.process, code)[0])["jobs"]


def test_compose_is_safe_by_default(tmp_path):
    try:
        services = compose_config(tmp_path)["services"]
    except MissingProgramError as error:
        lacking(str(error))
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert all("healthcheck" in service for service in services.values())
    assert all(service["user"].partition(":")[0] != "0" for service in services.values() if "build" in service)
    assert "basic-auth" not in services["mlflow"]["command"]
    assert "compute" in services["worker-gpu"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"]
    vllm = services["worker-vllm"]
    assert vllm["deploy"] == services["worker-gpu"]["deploy"] and vllm["build"]["args"]["VLLM_VERSION"]
    mount = services["worker-gpu"]["volumes"][1]
    assert (mount["source"], mount["read_only"]) == (mount["target"], True)


def test_every_server_wants_its_password(cluster, undisturbed):
    own = cluster.user.environment
    with (
        pytest.raises(redis.AuthenticationError),
        redis.Redis.from_url("redis://" + own["EVALQ_BROKER_URL"].rpartition("@")[2]) as broker,
    ):
        broker.ping()
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(own["EVALQ_DATABASE_URL"], password="wrong")
    run = f"{own['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/runs/get?run_id={undisturbed[0]['run_id']}"
    assert requests.get(run, timeout=60).status_code == 401


@pytest.mark.parametrize("fault", ["worker killed", "worker frozen", "redis emptied", "postgres restarted"])
def test_a_fault_in_mid_run_loses_nothing(cluster, undisturbed, tmp_path, fault):
    run = Run(cluster, tmp_path).under_way()
    if fault == "worker frozen":
        worker = cluster.a_worker()
        worker.suspend()
        run.gate.unlink()
        until(lambda: not cluster.overview().queues)  # the other one has taken its shard over
        worker.resume()
    else:
        faults.FAULTS[fault](cluster)
    assert outcome.faults(run.user.environment, run.jobs(), undisturbed) == []


def test_doubled_messages_run_once(cluster, undisturbed, tmp_path):
    run = Run(cluster, tmp_path, "--task", "lambada", "--k", "0,2,3,4,5,6,7,8").under_way()
    assert until(lambda: faults.double_messages(cluster))
    with redis.Redis.from_url(run.user.environment["EVALQ_BROKER_URL"]) as broker:
        assert json.loads(broker.lindex("evalq.default", 0))["content-type"] == "application/json"
    status = run.user.run("status")[0]
    assert f"{tmp_path.name}  lambada k=" in status
    assert "2 workers alive" in status
    jobs = run.jobs()
    assert list(journal(run.calls, "start").values()) == [1] * 32
    assert [job["metrics"] for job in jobs[:2]] == [job["metrics"] for job in undisturbed]
    assert len(outcome.job_runs(run.user.environment, tmp_path.name)) == 8


def test_a_job_that_outlasts_its_lease_and_is_delivered_again_runs_once(cluster, undisturbed, tmp_path):
    """Redis looks for timed-out messages too seldom to wait for, so the test sends it again, to the idle worker."""
    run = Run(cluster, tmp_path, "--task", "lambada", "--k", "0", "--limit", "8").under_way(shards=1)
    time.sleep(faults.LEASE_SECONDS + 1)
    settings = Settings(broker_url=run.user.environment["EVALQ_BROKER_URL"])
    with opened(settings) as app, redis.Redis.from_url(settings.broker_url) as broker:
        wake(app, "evalq.default", [job["key"] for job in run.user.json("status")["jobs"]])
        until(lambda: not broker.llen("evalq.default"))
    time.sleep(1)
    assert [worker.shard is not None for worker in cluster.overview().workers].count(True) == 1
    assert [job["state"] for job in run.jobs()] == ["done"]
    assert journal(run.calls, "start").total() == 1


def test_workers_work_while_redis_is_down(cluster, undisturbed, tmp_path):
    broker = cluster.servers.running["redis"]
    broker.stop()
    try:
        jobs = Run(cluster, tmp_path).jobs()
    finally:
        broker.start()
    assert outcome.faults(cluster.user.environment, jobs, undisturbed) == []


def test_jobs_finish_while_mlflow_is_down(cluster, undisturbed, tmp_path):
    run, mlflow = Run(cluster, tmp_path).under_way(), cluster.servers.running["mlflow"]
    mlflow.stop()
    try:
        assert [(job["state"], job["run_id"]) for job in run.jobs()] == [("done", None)] * 2
    finally:
        mlflow.start()
    assert "Nothing is lost" in run.user.output(run.process)[1]
    jobs = until(
        lambda: (
            [job for job in run.user.json("status")["jobs"] if job["run_id"]][1:] and run.user.json("status")["jobs"]
        )
    )
    assert outcome.faults(run.user.environment, jobs, undisturbed) == []  # the workers published it by themselves


def test_a_killed_submit_then_a_cancel_and_a_new_submit(cluster, undisturbed, tmp_path):
    run = Run(cluster, tmp_path).under_way()
    run.process.kill()
    (submission,) = cluster.overview().open_submissions
    assert run.user.json("cancel", submission)["stopped"] == 2
    run.process = run.user.start(*run.command)
    assert outcome.faults(run.user.environment, run.jobs(), undisturbed) == []


def test_a_shard_that_always_crashes_fails_its_job_alone(cluster, undisturbed, tmp_path):
    done, failed = Run(cluster, tmp_path, crash_on="____. ->").jobs(code=3)
    assert done["metrics"] == undisturbed[0]["metrics"]
    assert failed["error"].startswith("Shard ")
    assert "killed by SIGKILL" in failed["error"]


def test_queues_remote_code_and_sigterm(cluster, tmp_path):
    run = Run(cluster, tmp_path, "--task", "lambada", "--k", 0, "--limit", 5, "--queue", "big", "--trust-remote-code")
    until(lambda: 'no worker listens on the queue "big"' in run.user.output(run.process)[1])
    patient = {"EVALQ_LEASE_SECONDS": "3600"}  # so that only a hand-back can free the shard
    careful = run.user.start("worker", "--queue", "big", "--exit-when-idle")
    until(lambda: "--allow-remote-code" in run.user.output(run.process)[1])
    trusting = run.user.start("worker", "--queue", "big", "--allow-remote-code", **patient)
    run.under_way(1)
    trusting.send_signal(signal.SIGTERM)
    run.user.finish(trusting)
    assert [(queue.name, queue.running) for queue in cluster.overview().queues] == [("big", 0)]
    last = run.user.start("worker", "--queue", "big", "--allow-remote-code")
    assert run.jobs()[0]["n"] == 5
    last.terminate()
    run.user.finish(careful)


def test_a_worker_that_cannot_see_a_checkpoint_leaves_it(cluster, tmp_path):
    user, model = cluster.user, checkpoint(tmp_path / "elsewhere", nonce="elsewhere")
    command = ("submit", "--model", model, "--task", "lambada", "--k", 0, "--limit", 5)
    submission = user.json(*command, "--detach", "--queue", "nobody")["submission"]
    with psycopg.connect(user.environment["EVALQ_DATABASE_URL"]) as db:  # as if a laptop had submitted it
        db.execute("""UPDATE locations SET location = location::jsonb || '{"host_id": "laptop"}'""")
        hidden = shutil.move(model, tmp_path / "hidden")
        db.execute("UPDATE entries SET queue = 'default' WHERE submission = %s", [submission])
    until(lambda: f"cannot see {model}" in user.run("status", submission)[0])
    shutil.move(hidden, model)
    assert user.json(*command)["jobs"][0]["n"] == 5


def test_a_worker_leaves_a_model_that_is_too_large_for_it(cluster, tmp_path):
    user, model = cluster.user, checkpoint(tmp_path / "large", too_large=True)
    submission = user.json("submit", "--model", model, "--task", "lambada", "--k", 0, "--detach")["submission"]
    until(lambda: "too little memory" in (user.json("status", submission)["jobs"][0]["waiting"] or ""))
    assert user.json("cancel", submission)["stopped"] == 1


def test_a_gated_model_needs_only_the_workers_token(cluster, tmp_path):
    model, commit, token = checkpoint(tmp_path / "gated", nonce="gated"), "c" * 40, "hf_of_the_worker"

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            listing = {"id": "org/gated", "sha": commit, "siblings": [{"rfilename": f.name} for f in model.iterdir()]}
            is_file = "/resolve/" in self.path
            body = (model / self.path.rpartition("/")[2]).read_bytes() if is_file else json.dumps(listing).encode()
            self.send_response(401 if is_file and self.headers["Authorization"] != f"Bearer {token}" else 200)
            for header in {
                "ETag": f'"{zlib.crc32(body)}"',
                "X-Repo-Commit": commit,
                "Content-Length": len(body),
            }.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        user, own = (
            cluster.user,
            {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "hub")},
        )
        command = ("submit", "--model", "org/gated", "--task", "lambada", "--k", 0, "--limit", 5, "--queue", "gated")
        assert "set HF_TOKEN. Or give --dtype" in user.run(*command, code=2, **own)[1]
        assert "the hub withholds" in user.run(*command, "--dtype", "float32", "--dry-run", code=2, **own)[1]
        worker = user.start("worker", "--queue", "gated", HF_TOKEN=token, **own)
        assert user.json(*command, "--dtype", "float32", **own)["jobs"][0]["n"] == 5
        worker.terminate()
        assert token not in "".join(user.finish(worker))
        hub.shutdown()


def test_doctor_and_secrets(cluster, undisturbed):
    user, own = cluster.user, cluster.user.environment
    offline = {"HF_HUB_OFFLINE": "1"}
    healthy = {check["name"]: check["state"] for check in user.json("doctor", **offline)["checks"]}
    assert [healthy[name] for name in ("ledger", "broker", "mlflow")] == ["ok"] * 3
    wrong = {name: own[name].replace("@", "-mistyped@") for name in ("EVALQ_DATABASE_URL", "EVALQ_BROKER_URL")}
    advice = user.run("doctor", code=3, MLFLOW_TRACKING_PASSWORD="mistyped-too", **wrong, **offline)[0]
    assert all(name in advice for name in (*wrong, "MLFLOW_TRACKING_PASSWORD"))

    secrets = [
        own["MLFLOW_TRACKING_PASSWORD"],
        "mistyped",
        *(own[name].split("@")[0].rpartition(":")[2] for name in wrong),
    ]
    files = [*user.folder.glob("*.out"), *user.folder.glob("*.err"), *user.home.glob("logs/*")]
    files += [path for path in (cluster.servers.folder / "artifacts").rglob("*") if path.is_file()]
    written = "".join(path.read_text() for path in files) + json.dumps(outcome.job_runs(own, "undisturbed"))
    written += "".join(str(child.environ()) for child in user.processes("evalq.workers.children.model_process"))
    assert "instances.json" in {path.name for path in files}
    assert [secret for secret in secrets if secret in written] == []
