"""`make up` beside a user's own .env, as Compose and evalq then read it."""

import os
import subprocess

import pytest
from dotenv import dotenv_values

from tests.needs import ROOT, lacking
from tests.support.servers import MissingProgramError, compose_config


def write_env(folder, path=os.environ["PATH"]):
    environment = {"PATH": path, "HOME": str(folder)}
    return subprocess.run([ROOT / "deploy/write-env", ".env"], cwd=folder, env=environment, capture_output=True)


def test_own_settings_stay_and_the_rest_is_added_once(tmp_path):
    own = b"# MLFLOW_TRACKING_URI=http://old\r\nexport HF_TOKEN='hf_mine'\r\nREDIS_PASSWORD=\nPOSTGRES_PASSWORD=mine "
    (file := tmp_path / ".env").write_bytes(own)
    (uname := tmp_path / "uname").write_text("#!/bin/sh\necho Darwin\n")
    uname.chmod(0o755)
    assert write_env(tmp_path, f"{tmp_path}:{os.environ['PATH']}").returncode == 0
    written = file.read_bytes()
    assert written.startswith(own) and not file.stat().st_mode & 0o077
    assert write_env(tmp_path).returncode == 0 and file.read_bytes() == written
    try:
        services = compose_config(tmp_path)["services"]
    except MissingProgramError as error:
        lacking(str(error))
    here, inside = dotenv_values(file), services["worker-cpu"]["environment"]
    assert here["HF_TOKEN"] == inside["HF_TOKEN"] == "hf_mine"
    assert here["EVALQ_DATABASE_URL"] == "postgresql://evalq:mine@127.0.0.1:5432/evalq"
    assert services["postgres"]["environment"]["POSTGRES_PASSWORD"] == "mine"
    assert here["EVALQ_BROKER_URL"] == inside["EVALQ_BROKER_URL"].replace("@redis", "@127.0.0.1")
    assert here["MLFLOW_TRACKING_URI"] == inside["EVALQ_UI_URL"] == "http://127.0.0.1:5001"
    assert services["mlflow"]["ports"][0]["published"] == "5001"
    assert all(service["logging"]["options"]["max-size"] for service in services.values())


@pytest.mark.parametrize("line", ["MLFLOW_TRACKING_URI=http://theirs:5000", "POSTGRES_PASSWORD='p@ss'"])
def test_a_setting_that_the_cluster_cannot_take_is_named(tmp_path, line):
    (tmp_path / ".env").write_text(line)
    ended = write_env(tmp_path)
    assert ended.returncode == 2 and f".env sets {line.partition('=')[0]}," in ended.stderr.decode()
    assert (tmp_path / ".env").read_text() == line
