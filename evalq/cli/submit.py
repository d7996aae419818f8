"""`evalq submit`."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.console import messages_of_the_api, say, show
from evalq.cli.status import conclude, wait_for
from evalq.errors import InputError
from evalq.options.evaluation import SubmitOptions
from evalq.results.display import counted

if TYPE_CHECKING:
    from evalq.scheduler.queue.plan import Unavailable
    from evalq.submitting.dry_run import Planned


def _folders(words: Sequence[str]) -> Sequence[str]:
    """The shell makes `--model run7/checkpoint-*` into one option and further words."""
    if stray := [word for word in words if not os.path.isdir(word)]:  # noqa: PTH112
        raise InputError(f"{stray[0]} belongs to no option. Repeat its option, or put a --model pattern in quotes.")
    return words


def submit(
    model: Annotated[
        list[str],
        Option(
            help="A hub id[@revision], folder, run's folder, pattern, openai:NAME or baseline:NAME. Repeatable.",
            metavar="SOURCE",
        ),
    ],
    options: SubmitOptions,
    expanded: Annotated[list[str] | None, Argument(hidden=True, metavar="FOLDER")] = None,
    detach: Annotated[bool, Option("--detach", help="Return at once, and leave the workers working.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the jobs and their tokens, and queue nothing.")] = False,
    json: o.Json = False,
) -> None:
    """Evaluate models, wait, and print their scores. The same command resumes, and finished work costs nothing."""
    models = [*model, *_folders(expanded or ())]
    from evalq.settings import Settings
    from evalq.submitting import submitter

    with messages_of_the_api():
        if dry_run:
            from evalq.submitting.dry_run import dry_run as plan_only

            return _show_plan(*plan_only(models, **options), json)
        submission, settings = submitter.submit(models, **options), Settings.load()
    try:
        status = submission.status()
        reused = sum(job.reused for job in status.jobs)
        say(f"submission {submission.id}: {counted(len(status.jobs), 'job')}, {reused} reused")
        if detach:
            submission.detach()
            if not all(job.state.ended for job in status.jobs):
                say(f"`evalq status {submission.id} --wait` follows it")
        else:
            status = wait_for(submission)
    except KeyboardInterrupt:
        if settings.embedded:
            submission.cancel()
            say("Stopped. Finished shards are kept, and the same command resumes.")
        else:
            say(f"The jobs go on. `evalq status {submission.id} --wait` follows them, and `evalq cancel` stops them.")
        raise Exit(console.INTERRUPTED) from None
    return conclude(status, settings, json)


def _show_plan(jobs: list["Planned"], missing: list["Unavailable"], json: bool) -> None:
    if json:
        console.show_json(
            {"submission": None, "jobs": list(map(asdict, jobs)), "unavailable": list(map(asdict, missing))}
        )
    else:
        rows = [
            [job.model, job.benchmark, str(job.k), f"{job.n:,}"]
            + (["reused", ""] if job.reused else [f"{job.prompt_tokens:,}", f"{job.computed_tokens:,}"])
            for job in jobs
        ]
        console.show_table(["model", "benchmark", "k", "n", "prompt tokens", "to compute"], rows)
        reused, tokens = sum(job.reused for job in jobs), sum(job.computed_tokens for job in jobs)
        work = f"{counted(len(jobs), 'job')}, {reused} reused; {tokens:,} tokens to compute"
        work += f", and at most {most:,} to write" if (most := sum(job.max_output_tokens for job in jobs)) else ""
        show(f"\n{work}. Nothing was queued.")
        console.show_unavailable(missing)
    if not all(each.skipped for each in missing):
        raise Exit(console.INCOMPLETE)
