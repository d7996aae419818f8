"""The command line and a worker's job inside the test's own process, where starting real ones would only cost time."""

import os
import sys
from contextlib import contextmanager

import pytest

from evalq.cli.main import main
from evalq.scheduler.ledger import leases
from evalq.scheduler.ledger.database import Ledger
from evalq.submitting import submitter
from tests.support import costless, synthetic


@contextmanager
def as_user(user):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("EVALQ_HOME", "EVALQ_DATA"):
            patch.setenv(name, user.environment[name])
        patch.chdir(user.folder)
        patch.setattr(submitter, "start_workers", lambda *_: None)
        yield


def ledger():
    return Ledger(f"sqlite:///{os.environ['EVALQ_HOME']}/ledger.db")


def work_off():
    with ledger() as opened:

        def load(lease):
            return costless.load(leases.locations_of(opened, lease.model.fingerprint)[0].origin, "")

        synthetic.work_off(opened, load)


def evaluate(model, **options):
    """Submit, and work the jobs off with the costless model. Nothing is published."""
    submission = submitter.submit(model, **options)
    work_off()
    return submission.status()


def command(capsys, *arguments, code=0):
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr(sys, "argv", ["evalq", *map(str, arguments)])
        main()
    out, err = capsys.readouterr()
    assert (ended.value.code or 0) == code, out + err
    return out, err
