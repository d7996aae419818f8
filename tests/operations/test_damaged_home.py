"""A home that is full, read-only, damaged or locked by a suspended process."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import psutil
import pytest

from evalq import locks
from evalq.disk import DiskFullError
from evalq.errors import ServiceError
from evalq.scheduler.queue import broker
from evalq.settings import Settings
from evalq.submitting import submitter
from evalq.tasks.scorers import execution
from tests import inprocess
from tests.inprocess import command
from tests.support.costless import checkpoint
from tests.support.servers import until

WORK = {"task": "lambada", "k": 0, "limit": 4}
SUBMIT = ("submit", "--task", "lambada", "--k", 0, "--limit", 4, "--detach", "--model")


@pytest.fixture
def model(user):
    with inprocess.as_user(user):
        yield checkpoint(user.folder / "m")


@contextmanager
def suspended(code, *arguments):
    """A process that has run `code`, and then got a Ctrl-Z."""
    script = f"import os, sys, sqlite3, filelock; {code}; os.kill(os.getpid(), {signal.SIGSTOP:d})"
    with subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)]) as process:
        try:
            until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
            yield process
        finally:
            process.kill()


def holding(lock):
    return suspended("lock = filelock.FileLock(sys.argv[1]); lock.acquire()", lock)


@pytest.mark.parametrize("leaving", [0, 40 << 10, 100 << 10])
def test_a_submit_on_a_full_disk_names_it_and_works_when_there_is_space(user, disk, model, capsys, leaving):
    inprocess.evaluate(checkpoint(user.folder / "earlier", skill=0.2), **WORK)
    disk.fill(leaving)
    error = command(capsys, *SUBMIT, model, code=3)[1]
    assert error.splitlines()[-1].startswith(f"error: The disk of {user.home} on ")
    disk.free()
    assert inprocess.evaluate(model, **WORK).jobs[0].n == 4


def test_a_right_program_is_not_scored_as_wrong_on_a_full_disk(disk, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(disk.folder))
    program = "print('x' * 100_000, flush=True)"
    assert execution._run(program, sandboxed=False) == execution.PASSED
    disk.fill(16 << 10)
    with pytest.raises(DiskFullError):
        execution._run(program, sandboxed=False)


def test_a_read_only_home_can_be_read(user, disk, model, capsys):
    inprocess.evaluate(model, **WORK)
    readers = [("report",), ("models",), ("show", "m", "--task", "lambada"), ("logs", "m"), ("compare", "m", "m")]
    submitter.submit(checkpoint(user.folder / "queued", skill=0.2), **WORK)
    before = [command(capsys, *reader)[0] for reader in readers]
    disk.make_read_only()
    assert [command(capsys, *reader)[0] for reader in readers] == before
    assert "1 queued" in command(capsys, "status")[0]
    assert "Set EVALQ_HOME to a writable folder" in command(capsys, *SUBMIT, model, code=2)[1]
    assert "Its folder is read-only" in command(capsys, "rename", "m", "n", code=3)[1]


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_ledger_that_was_cut_points_to_the_backup(user, model, capsys, share):
    inprocess.evaluate(model, **WORK)
    (user.home / "logs").mkdir(exist_ok=True)
    ledger, backup = user.home / "ledger.db", shutil.copy(user.home / "ledger.db", user.folder)
    os.truncate(ledger, int(ledger.stat().st_size * share))
    for arguments in (("report",), (*SUBMIT, model)):
        error = command(capsys, *arguments, code=3)[1]
        assert str(ledger) in error and "Restore it from your backup" in error
    shutil.copy(backup, ledger)
    assert "lambada" in command(capsys, "report")[0]
    ledger.unlink()
    assert "Nothing has been submitted" in command(capsys, "status")[0]


@pytest.mark.parametrize("in_use", [False, True])
def test_junk_in_the_broker_is_rebuilt(tmp_path, in_use):
    with (tmp_path / "broker.users").open("a") as users:
        fcntl.flock(users, fcntl.LOCK_SH if in_use else fcntl.LOCK_UN)
        (tmp_path / "broker.db").write_bytes(b"junk" * 5000)
        with broker.opened(Settings(home=tmp_path)) as app:
            broker.wake(app, "evalq.default", ["key"])
            assert b"evalq.job" in (tmp_path / "broker.db").read_bytes()


def test_a_locked_broker_holds_nothing_up(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(broker, "_LOCK_SECONDS", 0.1)
    with holding(tmp_path / "broker.lock") as holder, broker.opened(Settings(home=tmp_path)) as app:
        broker.wake(app, "evalq.default", ["key"])
    assert f"kill -CONT {holder.pid}" in caplog.text


def test_a_wait_for_a_lock_names_its_suspended_holder(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0)
    with holding(tmp_path / "a.lock") as holder:
        with pytest.raises(ServiceError, match=f"kill -CONT {holder.pid}"), locks.locked(tmp_path / "a.lock", 0.3):
            pass
        until(lambda: f"for the lock on {tmp_path}/a.lock" in caplog.text)


def test_a_wait_to_write_the_ledger_names_the_suspended_writer(user, model, monkeypatch, caplog):
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0.2)
    code = "db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN IMMEDIATE')"
    with inprocess.ledger() as ledger, suspended(code, ledger.file) as writer:
        caplog.handler.addFilter(lambda _: writer.kill() or True)  # as the user does who has read the warning
        with ledger.write():
            pass
    until(lambda: f"kill -CONT {writer.pid}" in caplog.text)


@pytest.mark.parametrize("arguments", [("report", "caf\udce9"), (*SUBMIT, "m", "--tag", "a=caf\udce9")])
def test_an_argument_that_is_not_utf8_gets_one_line(model, capsys, arguments):
    error = command(capsys, *arguments, code=2)[1]
    assert 'caf\\xe9" is not UTF-8' in error and error.count("\n") == 1


def test_a_working_directory_that_is_not_utf8_gets_one_line(user, model, capsys, monkeypatch):
    monkeypatch.chdir(shutil.copytree(model, user.folder / "caf\udce9" / "m").parent)
    error = command(capsys, *SUBMIT, "m", code=2)[1]
    assert 'caf\\xe9/m" is not UTF-8' in error and "Traceback" not in error
