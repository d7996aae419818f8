"""`evalq worker`, `evalq ui`, `evalq metrics`, `evalq doctor` and `evalq prune`."""

import signal
import threading
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from typer import Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.console import say, show
from evalq.errors import ServiceError
from evalq.options.evaluation import Devices
from evalq.options.flags import read_seconds
from evalq.results.display import counted

_IDLE_SECONDS = 10


def worker(
    devices: Devices,
    gpus_per_model: Annotated[int, Option(min=1, help="Spread each model over this many GPUs.")] = 1,
    queue: Annotated[
        list[str] | None, Option(help="The queues to serve; `default` by default.", metavar="NAME")
    ] = None,
    exit_when_idle: Annotated[bool, Option("--exit-when-idle", help="Leave after 10 seconds without work.")] = False,
    allow_remote_code: Annotated[bool, Option("--allow-remote-code", help="Run models' own code on request.")] = False,
    allow_code_execution: Annotated[
        bool, Option("--allow-code-execution", help="Run users' scorers, and code that models write.")
    ] = False,
    only_score: Annotated[bool, Option("--only-score", help="Score responses, and run no model.")] = False,
) -> None:
    """Run one worker on each GPU, and restart any that dies. SIGTERM hands their shards back at once."""
    from evalq.operations.services import work
    from evalq.workers.logs import log_to_stderr

    log_to_stderr()
    queues = [name for names in queue or ["default"] for name in names.split(",")]
    idle_seconds = _IDLE_SECONDS if exit_when_idle else None
    gpus = devices.get("gpus")
    work(
        gpus,
        gpus_per_model,
        queues,
        idle_seconds,
        say,
        remote_code=allow_remote_code,
        code=allow_code_execution,
        only_score=only_score,
    )


def ui(
    port: Annotated[int | None, Option(min=1, max=65535, help="EVALQ_UI_PORT, or 5000 (macOS: 5001).")] = None,
) -> None:
    """Serve MLflow on loopback, and print the links that open on the results."""
    from evalq.operations import services

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), services.ui(port, say) as (server, links):
        console.show_links(links)
        if server:
            say("Ctrl-C stops the server.")
            raise ServiceError(f"MLflow has ended with code {server.wait()}. Start it again.")


def metrics(
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 9464,
    host: Annotated[str, Option(help="The address to listen on. The endpoint has no login.")] = "127.0.0.1",
) -> None:
    """Serve the queue's depth, throughput, failures and last verdicts to Prometheus."""
    from evalq.operations.prometheus import serving

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(host, port, say) as bound:
        say(f"serving http://{f'[{host}]' if ':' in host else host}:{bound}/metrics; Ctrl-C stops it")
        threading.Event().wait()


def doctor(json: o.Json = False) -> None:
    """Check the ledger, the broker, MLflow, the GPU, the sandbox, the disk and the data. Exits 3 if any check fails."""
    from evalq.operations.doctor import examine

    findings = []
    for finding in examine():
        findings.append(finding)
        if not json:
            show(f"{finding.state:<8}{finding.name:<9}{finding.detail}")
    if json:
        console.show_json({"checks": list(map(asdict, findings))})
    raise Exit(console.INCOMPLETE if any(finding.state == "failed" for finding in findings) else 0)


def prune(
    older_than: Annotated[str, Option(help="Of jobs that ended longer ago than this, as in 30d.", metavar="TIME")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would be freed.")] = False,
    json: o.Json = False,
) -> None:
    """Free old prompts, outputs, stored responses and unused caches. Scores and comparisons stay."""
    from evalq.operations import services

    jobs, freed, swept = services.prune(read_seconds("--older-than", older_than), dry_run=dry_run, say=say)
    if json:
        console.show_json({"jobs": jobs, "bytes": freed, "file_bytes": swept, "dry_run": dry_run})
    else:
        what = f"the text of {counted(jobs, 'job')}, old responses, and benchmark rows that no open job needs"
        show(f"{'would free' if dry_run else 'freed'} {freed / 1e6:.1f} MB of the ledger: {what}")
        show(f"{'would free' if dry_run else 'freed'} {swept / 1e6:.1f} MB of unused caches, logs and held checkpoints")
