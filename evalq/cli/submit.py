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
    expanded: Annotated[list[str] | None, Argument(hidden=True, metavar="FOLDER")] = None,
    suite: o.Suites = None,
    task: o.Tasks = None,
    k: o.Ks = None,
    limit: o.Limit = None,
    seed: o.Seed = None,
    protocol: o.ProtocolName = None,
    max_length: o.MaxLength = None,
    terminator: o.Terminator = None,
    rank_labels: o.RankLabels = False,
    encoding: o.Encoding = None,
    chat_template: o.ChatTemplate = False,
    system: o.System = None,
    thinking: o.Thinking = None,
    max_tokens: o.MaxTokens = None,
    temperature: o.Temperature = None,
    top_p: o.TopP = None,
    samples: o.Samples = None,
    backend: o.BackendName = None,
    base_url: o.BaseUrl = None,
    dtype: o.DtypeName = None,
    tokenizer: o.TokenizerName = None,
    trust_remote_code: o.Trust = False,
    name: Annotated[list[str] | None, Option(help="A name for each --model.", rich_help_panel="The model")] = None,
    series: o.Series = None,
    step: Annotated[int | None, Option(help="Its training step.", rich_help_panel="The model")] = None,
    tag: o.Tags = None,
    gpus: o.Gpus = None,
    queue: o.QueueName = "default",
    priority: o.Priority = 0,
    allow_code_execution: o.AllowCode = False,
    rerun: Annotated[bool, Option("--rerun", help="Compute finished jobs again.")] = False,
    detach: Annotated[bool, Option("--detach", help="Return at once, and leave the workers working.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the jobs and their tokens, and queue nothing.")] = False,
    json: o.Json = False,
) -> None:
    """Evaluate models, wait, and print their scores. The same command resumes, and finished work costs nothing."""
    given = o.arguments({name: value for name, value in locals().items() if name not in ("detach", "dry_run", "json")})
    given["model"] = [*model, *_folders(given.pop("expanded", ()))]
    from evalq.settings import Settings
    from evalq.submitting import submitter

    with messages_of_the_api():
        if dry_run:
            from evalq.submitting.dry_run import dry_run as plan_only

            return _show_plan(*plan_only(**given), json)
        submission, settings = submitter.submit(**given), Settings.load()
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
