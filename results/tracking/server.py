"""Serves an MLflow store on loopback."""

import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests

from evalq import processes
from evalq.errors import InputError, ServiceError, redact

_START_SECONDS = 120


@contextmanager
def served(uri: str, artifacts: Path, port: int) -> Iterator[processes.Process]:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Set EVALQ_UI_PORT, or give another --port."
        ) from None
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--artifacts-destination", str(artifacts)]
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    environment = {"MLFLOW_DISABLE_TELEMETRY": "true", **os.environ, **settings}
    with tempfile.TemporaryFile() as log:
        server = processes.start_program(command, environment, cwd=artifacts.parent, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise ServiceError(f"MLflow did not start: {redact(log.read().decode(errors='replace')[-600:])}")
                time.sleep(0.2)
            yield server
        finally:
            processes.stop(server, 10)


def _answers(port: int) -> bool:
    try:
        with requests.Session() as session:
            session.trust_env = False  # a proxy would not find this machine's loopback
            return session.get(f"http://127.0.0.1:{port}/health", timeout=2).ok
    except requests.RequestException:
        return False
