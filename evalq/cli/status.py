"""`evalq status` and `evalq cancel`."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.console import say, show
from evalq.results.display import counted

if TYPE_CHECKING:
    from evalq.scheduler.ledger.overview import Overview
    from evalq.settings import Settings
    from evalq.submitting.submission import JobStatus, Status, Submission


def wait_for(submission: "Submission") -> "Status":
    from evalq.cli.progress import Meter

    with console.messages_of_the_api(), Meter() as meter:
        return submission.wait(on_progress=meter.jobs)


def _show_failures(jobs: list["JobStatus"]) -> None:
    grouped = defaultdict(list)
    for job in jobs:
        if job.error:
            grouped[job.model, job.error].append(f"{job.benchmark} k={job.k}")
    for (model, cause), cells in grouped.items():
        show(f"failed: {model}, {', '.join(cells) if len(cells) < 5 else f'{len(cells)} jobs'}: {cause}")


def conclude(status: "Status", settings: "Settings", json: bool, more: dict[str, Any] | None = None) -> None:
    """Print where a submission stands, and exit with its code."""
    # A home's worker that is only just starting is no cause for a message.
    stalls = () if settings.embedded and more is None else status.stalls
    if json:
        for stall in stalls:
            say(str(stall))
        console.show_json(status.to_dict() | (more or {}))
    else:
        if status.results:
            console.show_sheet(status.report().sheet(published=False), commands=False)
            show()
        counts = Counter(job.state for job in status.jobs)
        show(
            f"submission {status.submission}: " + (", ".join(f"{n} {state}" for state, n in counts.items()) or "no job")
        )
        _show_failures(status.jobs)
        for stall in stalls:
            show(str(stall))
        console.show_unavailable(status.unavailable)
        for url in [url for views in status.links.values() for url in views.values()][:1]:
            show(f"MLflow{'' if settings.mlflow_is_served else ', served by `evalq ui`'}: {url}")
    if status.unpublished:
        say(f"MLflow lags behind ({status.unpublished}).")
        say("Nothing is lost: once it works again, a worker or the next submit catches up.")
    if not status.complete:
        raise Exit(console.INCOMPLETE)


def _show_overview(overview: "Overview") -> None:
    if overview.queues:
        rows = [[queue.name, str(queue.jobs), str(queue.shards), str(queue.running)] for queue in overview.queues]
        console.show_table(["queue", "jobs", "shards left", "running"], rows)
        listed = (f"{name} ({counted(jobs, 'job')})" for name, jobs in overview.open_submissions.items())
        show(f"open submissions: {', '.join(listed)}")
    if overview.workers:
        rows = [
            [
                worker.host,
                worker.device,
                ", ".join(worker.queues) or "all",
                worker.model or "–",
                worker.shard or "–",
                f"{worker.seen_seconds_ago:.0f} s ago" + ("" if worker.alive else ", presumed dead"),
            ]
            for worker in overview.workers
        ]
        console.show_table(["worker's host", "device", "queues", "model", "shard", "last heartbeat"], rows)
    alive, queued = sum(worker.alive for worker in overview.workers), sum(queue.jobs for queue in overview.queues)
    rate = f"{overview.instances_per_second:.1f} instances a second over the last 5 minutes"
    show(f"{counted(alive, 'worker')} alive, {counted(queued, 'job')} unfinished, {rate}")
    for failure in overview.failures:
        show("recent failure: {model}, {benchmark} k={k}: {error}".format_map(failure))
    show()


def status(
    submission: Annotated[str | None, Argument(help="Its id, or the start of it. By default the latest.")] = None,
    wait: Annotated[bool, Option("--wait", help="Wait until it has ended.")] = False,
    json: o.Json = False,
) -> None:
    """Show the queues, the workers and a submission's jobs."""
    from evalq.settings import Settings
    from evalq.submitting.submission import NOTHING_YET, look_up, overview_of

    settings = Settings.load()
    found = look_up(settings, submission)
    state = found and (wait_for(found) if wait else found.status())
    overview = overview_of(settings)
    if not json and submission is None:
        _show_overview(overview)
    if state:
        conclude(state, settings, json, asdict(overview))
    elif json:
        console.show_json({"submission": None, "jobs": [], "unavailable": [], **asdict(overview)})
    else:
        show(NOTHING_YET)


def cancel(submission: Annotated[str, Argument(help="Its id, or the start of it.")], json: o.Json = False) -> None:
    """Withdraw a submission. Its finished shards are kept, and jobs that another submission wants go on."""
    from evalq.submitting.submission import Submission

    found = Submission.find(submission)
    stopped, shared = found.cancel()
    if json:
        console.show_json({"submission": found.id, "stopped": stopped, "shared": shared})
    else:
        show(f"submission {found.id}: {counted(stopped, 'job')} stopped, {shared} kept for other submissions")
