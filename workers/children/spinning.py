"""How long OpenMP's idle threads spin before they sleep.

By default they spin for milliseconds. Beside other work they then spend their turn waiting for one that has no core.
But on an idle virtual machine, a core that sleeps between two operations can take long to come back.
"""

import os
import time

import psutil

_SHORT = "5000"  # rounds


def _is_other(command: list[str] | None) -> bool:
    """Neither the kernel's thread nor a process of evalq, whose start-up is soon over."""
    return bool(command) and not any(word.rpartition("/")[2].split(".")[0] == "evalq" for word in command or ())


def _others_running() -> set[int]:
    found = (each.info for each in psutil.process_iter(["pid", "status", "cmdline"]))
    return {each["pid"] for each in found if each["status"] == "running" and _is_other(each["cmdline"])}


def machine_is_busy() -> bool:
    """The load average also shows the processes of other containers."""
    if os.getloadavg()[0] > 1.5 * (os.cpu_count() or 1):
        return True
    running = _others_running()
    time.sleep(0.05 if running else 0)
    return bool(running and running & _others_running())


def shorten_if_busy() -> None:
    """To be called before torch is imported, which reads the variable."""
    if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & set(os.environ) and machine_is_busy():
        os.environ["GOMP_SPINCOUNT"] = _SHORT
