"""`evalq gate`."""

from typing import Annotated

from typer import Argument, Exit, Option

from evalq.cli import console
from evalq.cli import options as o
from evalq.cli.compare import conclude_comparison
from evalq.cli.console import messages_of_the_api
from evalq.cli.formats import Format, chosen_format


def gate(
    base: Annotated[str, Argument(help="The model to hold NEW against: a hub id, a folder, or a name that it has.")],
    new: Annotated[str, Argument(help="The model that is judged.")],
    detect: o.Detect = None,
    budget: o.Budget = None,
    max_drop: o.MaxDrop = 1.0,
    alpha: Annotated[float, Option(help="The accepted chance of a false alarm, over all cells and looks.")] = 0.05,
    suite: o.Suites = None,
    task: o.Tasks = None,
    k: o.Ks = None,
    limit: o.Limit = None,
    seed: o.Seed = None,
    encoding: o.Encoding = None,
    protocol: o.ProtocolName = None,
    max_length: o.MaxLength = None,
    terminator: o.Terminator = None,
    rank_labels: o.RankLabels = False,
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
    tag: o.Tags = None,
    gpus: o.Gpus = None,
    queue: o.QueueName = "default",
    priority: o.Priority = 0,
    allow_code_execution: o.AllowCode = False,
    format: Format = None,
    output: o.Output = None,
    json: o.Json = False,
) -> None:
    """Evaluate BASE and NEW in growing steps, until each cell is decided. Prints and exits as compare does."""
    given = dict(locals())
    from evalq.cli.progress import Meter
    from evalq.nightly import gating

    chosen_format(given)  # a mistake in it shows before the work
    options = o.arguments({name: value for name, value in given.items() if name not in ("format", "output", "json")})
    try:
        with messages_of_the_api(), Meter() as meter:
            found = gating.gate(**options, on_progress=meter.jobs)
    except KeyboardInterrupt:
        console.say("Stopped. Finished shards are kept, and the same command resumes.")
        raise Exit(console.INTERRUPTED) from None
    conclude_comparison(given, found)
