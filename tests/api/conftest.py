import json
from functools import partial

import pytest

from evalq.api import models, transfer
from tests import inprocess
from tests.support import costless


@pytest.fixture
def run(user, capsys, monkeypatch):
    """Runs a command in this process. No publisher is started."""
    for module in (models, transfer):
        monkeypatch.setattr(module, "update_mlflow", lambda *_: None)
    costless.lambada(user.folder / "data", 256)
    with inprocess.as_user(user):
        yield partial(inprocess.command, capsys)


@pytest.fixture
def read(run):
    return lambda *arguments, **options: json.loads(run(*arguments, "--json", **options)[0])
