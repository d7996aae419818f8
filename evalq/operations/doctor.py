"""Checks each thing that evalq needs, and says how to fix it."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evalq.errors import EvalqError, UnavailableError, describe, redact
from evalq.home import ledger_of, sources_of
from evalq.scheduler import upkeep
from evalq.scheduler.ledger.database import on_network
from evalq.scheduler.ledger.overview import overview
from evalq.scheduler.publishing.launcher import try_writing
from evalq.scheduler.queue import broker
from evalq.settings import Settings
from evalq.tasks.builtin.catalogue import GPT3, TABULAR
from evalq.tasks.data.hub import asking_hub
from evalq.tasks.data.text import size_text
from evalq.tasks.scorers.execution import sandbox_problem
from evalq.workers.gpus import driver
from evalq.workers.gpus.devices import Device, visible_gpus

Health = Literal["ok", "warning", "failed"]
_LITTLE_DISK = 5 << 30


@dataclass(frozen=True)
class Finding:
    name: str
    state: Health
    detail: str


def _ledger(settings: Settings) -> tuple[Health, str]:
    with ledger_of(settings) as ledger:
        with ledger.write():
            pass
        alive = sum(worker.alive for worker in overview(ledger).workers)
        where = redact(settings.ledger_url)
        if ledger.file and not settings.embedded:
            return "warning", f"{where} serves this machine only. Set EVALQ_DATABASE_URL to the cluster's PostgreSQL."
        if not (alive or settings.embedded):
            return "warning", f"{where} answers, but no worker is alive. Start one with `evalq worker`."
        shared = (
            ", on a network file system: use it from one host at a time"
            if ledger.file and on_network(ledger.file)
            else ""
        )
    return "ok", f"{where}{shared}; {alive} workers alive"


def _broker(settings: Settings) -> tuple[Health, str]:
    with broker.opened(settings) as app:
        broker.wake(app, "", ())
    return "ok", redact(settings.broker_url or "embedded")


def _mlflow(settings: Settings) -> tuple[Health, str]:
    where = redact(settings.mlflow_uri)
    settings.check_experiment()
    if error := try_writing(settings):
        return "failed", f"{where} takes no run: {error.rstrip('.')}."
    if not (settings.embedded or settings.mlflow_is_served):
        return "warning", f"{where} serves this machine only. Set MLFLOW_TRACKING_URI to the cluster's server."
    return "ok", f"{where} took a run with an artifact"


def _gpu(settings: Settings) -> tuple[Health, str]:
    if not (gpus := visible_gpus()):
        if problem := driver.problem():
            return "warning", f"NVIDIA's driver does not work ({problem}), so a worker here uses the CPU."
        return "ok", "no GPU is visible, so a worker here uses the CPU (or MPS). If there is one, check its driver."
    idle = min(gpus, key=lambda gpu: gpu.busy)
    if reason := Device("cuda", f"cuda:{idle.index}", (idle.uuid,)).why_unusable():
        return "failed", reason
    return "ok", f"{len(gpus)} visible, {sum(gpu.busy for gpu in gpus)} of them busy"


def _sandbox(settings: Settings) -> tuple[Health, str]:
    if not (problem := sandbox_problem()):
        return "ok", "generated code runs in bubblewrap"
    needed = settings.allow_code_execution and not settings.unsandboxed_code
    return "failed" if needed else "warning", problem


def _disk(settings: Settings) -> tuple[Health, str]:
    free = shutil.disk_usage(settings.home).free
    detail = f"{free / (1 << 30):.1f} GiB free in {settings.home}"
    return ("ok", detail) if free > _LITTLE_DISK else ("warning", f"{detail}. Run `evalq prune`, or move EVALQ_HOME.")


def _space(settings: Settings) -> tuple[Health, str]:
    from huggingface_hub import constants

    with ledger_of(settings) as ledger:
        sizes = upkeep.usage(settings, ledger)
    sizes[f"the hub's cache in {constants.HF_HUB_CACHE}"] = upkeep.size(Path(constants.HF_HUB_CACHE))
    return "ok", ", ".join(f"{name} {size_text(size)}" for name, size in sizes.most_common() if size >> 10)


def _data(settings: Settings) -> tuple[Health, str]:
    from huggingface_hub import constants, get_session

    local = [each.name for each in (*GPT3, *TABULAR) if settings.data and (settings.data / each.name).is_dir()]
    detail = f"EVALQ_DATA has {', '.join(local) or 'no benchmark'}" if settings.data else "EVALQ_DATA is not set"
    try:
        with asking_hub(sources_of(settings), constants.ENDPOINT):
            get_session().head(constants.ENDPOINT, timeout=5)
    except UnavailableError as error:
        return "warning", f"{detail}, and {error}. Run `evalq tasks --fetch` where the hub answers, or fill EVALQ_DATA."
    return "ok", f"{detail}; the hub answers. `evalq tasks --fetch` downloads and checks the rest."


_CHECKS: dict[str, Callable[[Settings], tuple[Health, str]]] = {
    "ledger": _ledger, "broker": _broker, "mlflow": _mlflow, "gpu": _gpu, "sandbox": _sandbox,
    "disk": _disk, "space": _space, "data": _data,
}  # fmt: skip


def examine() -> Iterator[Finding]:
    settings = Settings.load()
    for name, check in _CHECKS.items():
        try:
            yield Finding(name, *check(settings))
        except (EvalqError, OSError) as error:
            yield Finding(name, "failed", describe(error))
