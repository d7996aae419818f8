"""The bubblewrap sandbox in which generated code runs, and why a machine may have none."""

import os
import platform
import shutil
import stat
import struct
import sys
from importlib.util import find_spec
from pathlib import Path

from evalq.errors import ScorerError

PACKAGES = "/packages"
"""Where a program finds NumPy."""
_CLONE_THREAD = 0x10000
_ALLOW, _REFUSE, _NO_SUCH_CALL = 0x7FFF0000, 0x00050001, 0x00050026
# A process limit does not bind root, so the calls are refused that start a process or hold memory outside its limit.
# By machine: its architecture, clone, clone3, and then unshare, shmget, msgget, memfd_create, fork and vfork.
_CALLS = {
    "x86_64": (0xC000003E, 56, 435, (272, 29, 68, 319, 57, 58)),
    "aarch64": (0xC00000B7, 220, 435, (97, 194, 186, 279)),
}


def seccomp_filter() -> bytes:
    """Classic BPF. `clone` may start a thread. `clone3` hides its flags, so it is said not to exist."""
    architecture, clone, clone3, refused = _CALLS[platform.machine()]
    load, equal, at_least, has_bits, give = 0x20, 0x15, 0x35, 0x45, 0x06

    def unless(test: int, value: int, result: int) -> list[tuple[int, int, int, int]]:
        return [(test, 0, 1, value), (give, 0, 0, result)]

    steps = [(load, 0, 0, 4), (equal, 1, 0, architecture), (give, 0, 0, _REFUSE), (load, 0, 0, 0)]
    steps += unless(at_least, 0x40000000, _REFUSE) + unless(equal, clone3, _NO_SUCH_CALL)  # the first is for x32
    steps += [step for call in refused for step in unless(equal, call, _REFUSE)]
    steps += [(equal, 1, 0, clone), (give, 0, 0, _ALLOW), (load, 0, 0, 16)]
    steps += [*unless(has_bits, _CLONE_THREAD, _ALLOW), (give, 0, 0, _REFUSE)]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def numpy_folder() -> Path:
    spec = find_spec("numpy")
    assert spec and spec.origin
    return Path(spec.origin).parent


def command(python: Path, seccomp: int, scratch_bytes: int) -> list[str]:
    """All that the program sees is Python, NumPy and the system's libraries, read-only, and an empty folder."""
    if sys.platform != "linux" or platform.machine() not in _CALLS:
        raise ScorerError("it needs Linux on x86-64 or ARM64")
    if not (bwrap := shutil.which("bwrap")):
        raise ScorerError("bubblewrap is not installed")
    numpy = numpy_folder()
    visible = {
        path: path for path in ("/lib", "/lib64", "/usr/lib", "/usr/lib64", f"{python.parents[1]}/lib", str(python))
    }
    visible |= {f"{numpy}{suffix}": f"{PACKAGES}/numpy{suffix}" for suffix in ("", ".libs")}
    return [
        bwrap, "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--new-session",
        *(word for path, seen in visible.items() for word in ("--ro-bind-try", path, seen)),
        *(word for path in ("/dev/null", "/dev/urandom") for word in ("--dev-bind", path, path)),
        "--size", str(scratch_bytes), "--tmpfs", "/tmp", "--chdir", "/tmp", "--remount-ro", "/",
        "--seccomp", str(seccomp),
    ]  # fmt: skip


def advice(error: str, root: Path = Path("/")) -> str:
    """The likely cause of bubblewrap's error, with its remedy."""
    bwrap, apparmor = shutil.which("bwrap"), root / "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    if bwrap and Path(bwrap).stat().st_mode & stat.S_ISUID:
        return (
            "bubblewrap is setuid, and then cannot limit a folder's size. Take that bit away, and allow user namespaces"
        )
    if "--size" in error:
        return "bubblewrap is older than 0.7. Install a later one"
    if bwrap and any(os.path.exists(root / name) for name in (".dockerenv", "run/.containerenv")):  # noqa: PTH110
        return (
            "A container's default profiles forbid user namespaces. Start it with --security-opt seccomp=unconfined "
            "--security-opt apparmor=unconfined, as the profile `code` of compose.yaml does"
        )
    if bwrap and apparmor.exists() and apparmor.read_text().strip() == "1":
        return "AppArmor restricts user namespaces, as on Ubuntu 24.04. Load its profile bwrap-userns-restrict"
    return "Install bubblewrap 0.7 or later and allow user namespaces"
