"""An MLflow server that evalq did not set up, whose clients write artifacts to a real S3 server. Both are on loopback.

The same server stands in for Databricks, which has the same API.
"""

import json
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import requests

from evalq.results.tracking.tracker import Tracker
from evalq.scheduler.publishing.remedies import explain
from evalq.settings import Settings
from tests.acceptance.test_buckets import bucket  # noqa: F401 (a fixture)
from tests.support.costless import checkpoint
from tests.support.servers import Server, free_port

SUBMIT = ("submit", "--model", "m", "--task", "lambada", "--k", 0, "--limit", 8)


@pytest.fixture
def server(user):
    port = free_port()
    address, command = f"http://127.0.0.1:{port}", ["mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{(user.home / 'mlflow.db').rename(user.folder / 'theirs.db')}"]
    command += ["--no-serve-artifacts", "--default-artifact-root", "s3://runs/mlflow"]
    environment = user.environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    running = Server(command, user.folder, lambda: requests.get(f"{address}/health", timeout=30).ok, env=environment)
    running.start()
    yield address
    running.stop()


@pytest.mark.slow
@pytest.mark.parametrize("bucket", ["1h"], indirect=True)
def test_artifacts_reach_s3_once_what_the_first_submit_names_is_set(user, bucket, server):  # noqa: F811
    checkpoint(user.folder / "m")
    keys = {name: user.environment.pop(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    nowhere = dict.fromkeys(("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"), str(user.folder / "none"))
    user.environment |= {"MLFLOW_TRACKING_URI": server, "HF_HUB_OFFLINE": "1"} | nowhere
    assert "Its artifacts go to S3, so set AWS_ACCESS_KEY_ID" in user.run(*SUBMIT)[1]

    (user.folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in keys.items()))
    status = user.json(*SUBMIT)
    artifacts = bucket / "mlflow/1" / status["jobs"][0]["run_id"] / "artifacts"
    assert status["unpublished"] is None and len(json.loads((artifacts / "instances.json").read_text())["data"]) == 8

    workspace = {"DATABRICKS_HOST": server, "DATABRICKS_TOKEN": "model-written", "DATABRICKS_AUTH_TYPE": "pat"}
    workspace |= {"MLFLOW_TRACKING_URI": "databricks"}
    assert "Set MLFLOW_EXPERIMENT_NAME" in user.run(*SUBMIT, code=2, **workspace)[1]
    status = user.json(*SUBMIT, MLFLOW_EXPERIMENT_NAME="/Shared/evalq", **workspace)
    assert list(status["links"].values()) == [{"experiment": f"{server}/ml/experiments/2"}]
    assert (bucket / "mlflow/2" / status["jobs"][0]["run_id"] / "artifacts/instances.json").exists()

    user.run("forget", "m", "--yes")
    assert not (artifacts / "instances.json").exists()


def test_a_missing_boto3_is_named(monkeypatch):
    from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository

    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ImportError) as raised:
        S3ArtifactRepository("s3://runs/a").list_artifacts()
    assert "pip install '.[s3]'" in explain(raised.value, Settings())


@pytest.mark.parametrize(("platform", "advice"), [("darwin", "AirPlay"), ("linux", "--allowed-hosts")])
def test_a_refusal_on_port_5000(monkeypatch, platform, advice):
    settings = Settings(MLFLOW_TRACKING_URI="http://localhost:5000")
    monkeypatch.setattr("evalq.scheduler.publishing.remedies.sys", SimpleNamespace(platform=platform))
    assert advice in explain(Exception("API request failed with error code 403 != 200"), settings)


def test_a_run_is_deleted_although_databricks_deletes_no_artifact():
    info = SimpleNamespace(run_id="a", lifecycle_stage="active", artifact_uri="dbfs:/databricks/mlflow-tracking/1/a")
    tracker = Tracker.__new__(Tracker)
    tracker._client = Mock(**{"search_runs.return_value": [SimpleNamespace(info=info)]})
    tracker.remove("1", "subject")
    tracker._client.delete_run.assert_called_once_with("a")
