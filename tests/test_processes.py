import os
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor

import psutil
import pytest

from evalq import processes

SERVER = "sleep 600 & echo $!; wait"


def ended(pid):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(
    "starts",
    [
        "processes.start('stays', stdout=None)",
        f"processes.start_program(['sh', '-c', {SERVER!r}], stdout=None)",
        "print(processes.pool(1).submit(os.getpid).result(), flush=True)",
    ],
)
def test_a_child_ends_when_its_parent_is_killed(starts, tmp_path):
    start = "import os, time; from evalq import processes; "
    (tmp_path / "stays.py").write_text(
        f"{start}processes.die_with_parent(); print(os.getpid(), flush=True); time.sleep(600)"
    )
    command = [sys.executable, "-P", "-c", f"{start}{starts}; time.sleep(600)"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": str(tmp_path)}) as parent:
        child = int(parent.stdout.readline())
        parent.kill()
    assert ended(child)


def test_a_program_gives_its_exit_code_and_is_stopped_with_its_children():
    assert processes.start_program(["sh", "-c", "exit 7"]).wait() == 7
    with processes.start_program(["sh", "-c", SERVER], stdout=subprocess.PIPE) as server:
        child = int(server.stdout.readline())
        processes.stop(server, 10)
    assert ended(child)


def test_a_call_returns_raises_or_reports_a_death():
    assert processes.call(os.getenv, "GREETING", env={"GREETING": "hello"}) == "hello"
    with pytest.raises(ValueError, match="invalid literal"):
        processes.call(int, "x")
    with pytest.raises(BrokenExecutor):
        processes.call(os._exit, 1)
