"""`evalq watch`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.compare import exit_code
from evalq.cli.console import say
from evalq.errors import InputError
from evalq.results.display import counted


def watch(
    run: Annotated[
        str, Argument(metavar="FOLDER", help="Where a trainer writes its checkpoints: a folder, or s3://bucket/run.")
    ],
    once: Annotated[bool, Option("--once", help="Make one pass, and exit as compare does.")] = False,
    every: Annotated[str, Option(help="The time between passes.", metavar="TIME")] = "10m",
    latest: Annotated[bool, Option("--latest", help="Skip a backlog, and judge only its newest checkpoint.")] = False,
    baseline: Annotated[str | None, Option(help="A fixed model to compare with.", metavar="MODEL")] = None,
    accept: Annotated[str | None, Option(help="Make this checkpoint the baseline.", metavar="CHECKPOINT")] = None,
    max_drop: o.MaxDrop = 1.0,
    alpha: Annotated[
        float | None, Option(help="The accepted chance of a false alarm a checkpoint: 0.005, adaptive 0.003.")
    ] = None,
    adaptive: Annotated[
        bool, Option("--adaptive", help="Evaluate each cell until it is decided, as gate does.")
    ] = False,
    detect: o.Detect = None,
    budget: o.Budget = None,
    webhook: Annotated[str | None, Option(help="Post alerts here. Also EVALQ_WEBHOOK.", metavar="URL")] = None,
    notify: Annotated[
        list[str] | None,
        Option(help="Send alerts through Apprise: Discord, Teams, mail. Also EVALQ_NOTIFY.", metavar="URL"),
    ] = None,
    expect_every: Annotated[
        str | None, Option(help="Alert if no checkpoint is written for this long.", metavar="TIME")
    ] = None,
    stage: Annotated[Path | None, Option(help="Hold checkpoints as copies in this folder, not as hard links.")] = None,
    patience: Annotated[
        str, Option(help="How long an incomplete checkpoint may lie unchanged.", metavar="TIME")
    ] = "10m",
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
    dtype: o.DtypeName = None,
    tokenizer: o.TokenizerName = None,
    trust_remote_code: o.Trust = False,
    series: o.Series = None,
    tag: o.Tags = None,
    gpus: o.Gpus = None,
    queue: o.QueueName = "default",
    priority: o.Priority = 0,
    allow_code_execution: o.AllowCode = False,
    json: Annotated[bool, Option("--json", help="With --once one JSON object, else one a line per verdict.")] = False,
) -> None:
    """Evaluate each new checkpoint, compare it with the baseline, and record the verdict."""
    given = dict(locals())
    from evalq.home import ledger_of
    from evalq.nightly import baselines
    from evalq.nightly.gating import DEFAULT_DETECT, SequentialSubmitter
    from evalq.nightly.watch import Policy, Watch, series_id
    from evalq.results.verdicts.compare import Gate, worst
    from evalq.results.verdicts.sequential import NIGHTLY_ALPHA
    from evalq.results.verdicts.wording import sheet
    from evalq.scheduler.models.buckets import is_url
    from evalq.settings import Settings
    from evalq.submitting.submitter import Submitter

    settings, pause, verdicts = Settings.load(), o.read_seconds("--every", every), []
    if not adaptive and (detect is not None or budget is not None):
        raise InputError("--detect and --budget go with --adaptive. Add it, or leave them out.")
    gate = Gate(max_drop, (NIGHTLY_ALPHA if adaptive else 0.005) if alpha is None else alpha)
    policy = Policy(
        replace(gate, detect=DEFAULT_DETECT if detect is None else detect) if adaptive else gate,
        baseline,
        latest,
        stage,
        o.read_seconds("--patience", patience),
        webhook or settings.webhook,
        notify or (settings.notify or "").split(),
        None if expect_every is None else o.read_seconds("--expect-every", expect_every),
    )
    folder = run.rstrip("/") if is_url(run) else Path(run)
    if isinstance(folder, Path) and not folder.is_dir():
        if once or accept or folder.exists():
            raise InputError(f"There is no folder {folder}. Give the one that holds checkpoint-500 and its like.")
        say(f"{folder} does not exist yet")
    if accept and baseline:
        raise InputError("--accept moves the baseline that --baseline fixes. Give one of them.")
    with ledger_of(settings) as ledger:
        if accept:
            cells = baselines.accept(ledger, series_id(settings.experiment, folder, series), folder, accept)
            say(f"{accept} is now the baseline in {counted(cells, 'cell')}")
        if accept and not (suite or task):
            return
        options = o.arguments(given)
        submitter = SequentialSubmitter.within(budget, options, say) if adaptive else Submitter.of(options, say)
        watching = Watch(folder, submitter, ledger, policy, say)
        try:
            for comparison in watching.run(None if once else max(pause, 0.1)):
                verdicts += [comparison] if once else []
                if not json:
                    console.show_sheet(sheet(comparison))
                    console.show()
                elif not once:
                    console.show_json(comparison.to_dict())
        except KeyboardInterrupt:
            say("Stopped. Checkpoints that are queued go on, and the next watch judges them.")
            raise Exit(console.INTERRUPTED) from None
    if json:
        overall = worst(
            [*(comparison.verdict for comparison in verdicts), "missing" if watching.is_silent else "passed"]
        )
        console.show_json({"verdict": overall, "checkpoints": [comparison.to_dict() for comparison in verdicts]})
    elif not verdicts:
        console.show(f"no new checkpoint to judge in {folder}")
    raise Exit(exit_code(verdicts) or (console.INCOMPLETE if watching.is_silent else 0))
