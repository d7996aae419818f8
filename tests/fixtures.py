"""Servers, ledgers and users, for every test."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest

from evalq.scheduler.ledger.database import Ledger
from tests.needs import lacking
from tests.support import costless
from tests.support.disk import small_disk
from tests.support.servers import MissingProgramError, Servers
from tests.support.user import User


@contextmanager
def servers(*names, **options):
    try:
        with Servers(names, **options) as running:
            yield running
    except MissingProgramError as error:
        lacking(str(error))


@pytest.fixture(scope="module")
def postgres():
    with servers("postgres") as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/ledger.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def ledger(ledger_url):
    with Ledger(ledger_url) as opened:
        yield opened


@pytest.fixture(scope="session")
def empty_mlflow():
    """A new MLflow store takes seconds to build, so most homes start with a copy of one."""
    path = Path(tempfile.gettempdir(), f"evalq-tests-{os.getuid()}", f"mlflow-{version('mlflow')}.db")
    if not path.exists():  # it appears whole, under a lock
        path.parent.mkdir(exist_ok=True)
        code = "from evalq.results.tracking.tracker import create_store\n"
        code += f"create_store('sqlite:///{path}', '{path.parent}')"
        subprocess.run([sys.executable, "-c", code], check=True)
    return path


@pytest.fixture
def user(tmp_path, empty_mlflow):
    """With the costless model, and four shards of made-up LAMBADA."""
    with new_user(tmp_path, empty_mlflow) as own:
        yield own


@pytest.fixture
def disk(user, empty_mlflow):
    """A small one, under the user's home."""
    try:
        with small_disk(user.home) as mounted:
            shutil.copy(empty_mlflow, user.home / "mlflow.db")
            yield mounted
    except MissingProgramError as error:
        lacking(str(error))


@pytest.fixture
def real_user(tmp_path, empty_mlflow):
    with new_user(tmp_path, empty_mlflow, real_models=True) as own:
        yield own


def new_user(folder, empty_mlflow, real_models=False):
    environment = {"EVALQ_DATA": str(costless.lambada(folder / "data", 1024))}
    own = User(folder, environment | ({} if real_models else costless.ENVIRONMENT))
    own.home.mkdir()
    shutil.copy(empty_mlflow, own.home / "mlflow.db")
    return own
