"""What runs until it is stopped, workers and the MLflow UI, and the upkeep of a home."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from evalq import processes
from evalq.errors import InputError
from evalq.home import Say, ledger_of
from evalq.results.tracking.server import served
from evalq.results.tracking.tracker import create_store
from evalq.scheduler import upkeep
from evalq.scheduler.ledger import pruning
from evalq.scheduler.models.refs import DEFAULT_BACKEND
from evalq.scheduler.publishing.launcher import Publisher
from evalq.scheduler.queue.run_ids import leaderboard_id
from evalq.settings import Settings
from evalq.submitting.local_services import LocalServices
from evalq.submitting.options import check_queue
from evalq.submitting.submission import links_of
from evalq.workers.backends import backend_named
from evalq.workers.gpus import devices
from evalq.workers.runtime.worker_pool import Supervisor


def work(
    gpus: str | None,
    per_model: int,
    queues: Sequence[str],
    idle_seconds: float | None,
    say: Say,
    *,
    remote_code: bool,
    code: bool,
    only_score: bool = False,
) -> None:
    """Until SIGTERM or Ctrl-C, or with `idle_seconds` until there has been no work for that long."""
    settings = Settings.load()
    settings.check_home()
    settings.allow_remote_code |= remote_code
    settings.allow_code_execution |= code
    for queue in queues:
        check_queue(queue)
    if only_score:
        Supervisor(settings, queues, idle_seconds).run({devices.SCORER: None}, processes.stop_signal(with_parent=False))
        return
    choice = devices.choose(settings, gpus, per_model)
    for note in choice.notes:
        say(note)
    first = choice.devices[0]
    uses_torch = type(backend_named(DEFAULT_BACKEND, settings.backends)) is type(backend_named(DEFAULT_BACKEND))
    if first.kind != "cpu" and uses_torch and (reason := first.why_unusable()):
        raise InputError(reason)
    locks = {device: device.try_lock(settings) if settings.embedded else None for device in choice.devices}
    for device in (device for device, lock in locks.items() if settings.embedded and device.gpus and not lock):
        say(f"{device.name} is in use by another worker of this home; this one starts when that has left")
    Supervisor(settings, queues, idle_seconds).run(locks, processes.stop_signal(with_parent=False))


@contextmanager
def ui(port: int | None, say: Say) -> Iterator[tuple[processes.Process | None, dict[str, dict[str, str]]]]:
    """Serve the home's MLflow, unless a server has it. Gives that process, and the links of its saved views."""
    settings = Settings.load()
    settings.check_home()
    settings.ui_port = port or settings.ui_port
    with ledger_of(settings) as ledger, LocalServices(settings, ledger, ()) as services:
        if error := services.publish(None):
            say(f"MLflow lags behind ({error})")
        links = links_of(settings, ledger, {leaderboard_id(settings.experiment): settings.experiment}) or {
            "nothing has been published yet": {"home": settings.mlflow_address}
        }
    if settings.mlflow_is_served:
        yield None, links
        return
    say("starting MLflow")
    create_store(settings.mlflow_uri, settings.home / "artifacts")
    with (
        served(settings.mlflow_uri, settings.home / "artifacts", settings.ui_port) as server,
        Publisher(settings) as publisher,
    ):
        publisher.start()  # so that a run that is deleted there leaves the leaderboard
        yield server, links


def prune(seconds: float, *, dry_run: bool, say: Say) -> tuple[int, int, int]:
    """Gives the number of jobs pruned, and the bytes freed in the ledger and in files. MLflow's copies go too."""
    settings = Settings.load()
    with ledger_of(settings) as ledger, LocalServices(settings, ledger, ()) as services:
        swept = upkeep.sweep(settings, ledger, seconds, dry_run=dry_run)  # first, as compacting needs room
        pruned = pruning.prune(ledger, seconds, dry_run=dry_run)
        if not dry_run and (error := services.publish(None)):
            say(f"MLflow keeps its copies for now ({error})")
    return *pruned, swept
