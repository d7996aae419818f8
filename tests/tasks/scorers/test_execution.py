"""The sandbox, tried with harmless programs on files and a listener that these tests set up."""

import socket

import pytest

from evalq.errors import ScorerError
from evalq.tasks.scorers import execution
from evalq.tasks.scorers.execution import PASSED, run
from evalq.tasks.scorers.sandbox import advice
from tests.needs import lacking


@pytest.fixture
def sandbox():
    if problem := execution.sandbox_problem():
        lacking(problem)


@pytest.fixture
def no_sandbox(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    execution.sandbox_problem.cache_clear()
    yield
    execution.sandbox_problem.cache_clear()


@pytest.mark.parametrize(
    ("program", "outcome"),
    [
        ("import collections, decimal, hashlib, math, re; print('é' * 9999)", PASSED),
        ("if __name__ == '__main__': 1 / 0", PASSED),
        ("import numpy; assert numpy.eye(2).dot([1, 2]).sum() == 3", PASSED),
        ("import threading; (thread := threading.Thread(target=int)).start(); thread.join()", PASSED),
        ("import os; print(file=open(os.devnull, 'w'))", PASSED),
        ("assert 1 == 2", "raised AssertionError"),
        ("def (", "raised SyntaxError"),
        ("input()", "raised EOFError"),
        ("exit(0)", "raised NameError"),
        ("import sys; sys.exit(0)", "raised SystemExit"),
        ("import os; print('passed', flush=True); os._exit(0)", "ended early"),
        ("bytearray(2 << 30)", "stopped by the limit of memory"),
        ("for _ in range(40): print('x' * (1 << 20))", "stopped by the limit of files"),
        ("for name in range(40): open(str(name), 'wb', 0).write(bytes(1 << 20))", "stopped by the limit of files"),
        ("import os; os.fork()", "raised PermissionError"),
        ("import subprocess, sys; subprocess.run([sys.executable, '-c', ''])", "raised PermissionError"),
    ],
)
def test_how_a_program_ends(sandbox, program, outcome):
    assert run(program) == outcome


@pytest.mark.parametrize(
    ("limit", "program"), [("CPU_SECONDS", "while True: pass"), ("SLEEP_SECONDS", "import time; time.sleep(60)")]
)
def test_an_endless_program_is_wrong(sandbox, monkeypatch, limit, program):
    monkeypatch.setattr(execution, limit, 1 if limit == "CPU_SECONDS" else 3)
    assert run(program) == "stopped by the limit of time"


def test_nothing_of_the_worker_is_in_reach(sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("A_SETTING", "1")
    (tmp_path / "mine").write_text("kept")
    assert run("import os; os.environ['A_SETTING']") == "raised KeyError"
    assert run(f"open({str(tmp_path / 'mine')!r})") == "raised FileNotFoundError"
    assert run("import os; assert os.statvfs(os.__file__).f_flag & os.statvfs('/').f_flag & os.ST_RDONLY") == PASSED
    assert [run("import os; assert not os.listdir(); open('left', 'w')") for _ in range(2)] == [PASSED] * 2
    with socket.create_server(("127.0.0.1", 0)) as listener:
        program = f"import socket; socket.socket().connect({listener.getsockname()})"
        assert run(program) == "raised ConnectionRefusedError"
        assert execution._run(program, sandboxed=False) == PASSED


def test_without_a_sandbox_code_runs_only_if_the_user_says_so(no_sandbox, monkeypatch, tmp_path):
    program = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(ScorerError, match=r"no sandbox.*EVALQ_UNSANDBOXED_CODE=true"):
        run(program)
    assert not (tmp_path / "ran").exists()
    monkeypatch.setenv(execution.UNSANDBOXED, "True")
    assert run(program) == PASSED and (tmp_path / "ran").exists()
    assert run("import sys; sys.exit(0)") == "raised SystemExit"


def test_a_sandbox_that_fails_is_no_wrong_answer(no_sandbox, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no user namespaces' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(ScorerError, match="no user namespaces"):
        run("")


@pytest.mark.parametrize(
    ("error", "file", "cause"),
    [
        ("Unknown option --size", "other", "older than 0.7"),
        ("No permissions", ".dockerenv", "seccomp=unconfined"),
        ("Permission denied", "proc/sys/kernel/apparmor_restrict_unprivileged_userns", "AppArmor"),
    ],
)
def test_the_cause_of_a_failing_sandbox_is_named(sandbox, tmp_path, error, file, cause):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("1\n")
    assert cause in advice(error, tmp_path)
