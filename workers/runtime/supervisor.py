"""A home's supervisor process. It starts its worker before its own imports, since a model waits for that."""

import json
import os
import sys
from collections.abc import Sequence

from evalq import processes
from evalq.settings import Settings
from evalq.workers.gpus.devices import Device, DeviceLock
from evalq.workers.logs import log_to_stderr

HOST = Device("none", "host")
"""For a home's work that needs no device: scoring, and back ends that run elsewhere or on the CPU."""


def start_worker(
    settings: Settings, device: Device, lock: DeviceLock | None, queues: Sequence[str], idle_seconds: float | None
) -> processes.Process:
    return processes.start(
        "evalq.workers.runtime.worker",
        json.dumps({"kind": device.kind, "name": device.name, "queues": queues, "idle_seconds": idle_seconds}),
        env=settings.environment() | device.environment(),
        pass_fds=lock.descriptors if lock else [],
    )


def start_detached(settings: Settings, device: Device) -> processes.Process | None:
    """An embedded supervisor, which belongs to the home and leaves when idle. None if the device has a worker."""
    if (lock := device.try_lock(settings)) is None:
        return None
    with lock, settings.log(f"worker-{device.name.replace(':', '')}") as log:
        return processes.start(
            "evalq.workers.runtime.supervisor",
            json.dumps([device.kind, device.name, device.gpus, lock.descriptors]),
            env=settings.environment(),
            stdout=log,
            stderr=log,
            cwd=settings.home,
            pass_fds=lock.descriptors,
            start_new_session=True,
        )


def main(device: Device, lock: DeviceLock) -> None:
    stop, settings = processes.stop_signal(with_parent=False), Settings.load()
    # Without a device there may be nothing to do but publish.
    first = None if device.kind == HOST.kind else start_worker(settings, device, lock, (), 0)
    with processes.importing():
        from evalq.workers.runtime.worker_pool import Supervisor
    Supervisor(settings, idle_seconds=0).run({device: lock}, stop, first)


if __name__ == "__main__":
    log_to_stderr()
    kind, name, gpus, descriptors = json.loads(sys.argv[1])
    main(Device(kind, name, tuple(gpus)), DeviceLock([os.fdopen(each, "ab") for each in descriptors]))
    processes.exit_now(0)
