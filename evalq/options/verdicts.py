"""The options of the commands that give a verdict."""

from pathlib import Path
from typing import Annotated, TypedDict

from evalq.options.evaluation import Evaluation, Rerun, Selectors, SubmitOptions
from evalq.options.flags import Flag

VERDICT, WATCHING, ALERTS = "The verdict", "Watching", "Alerts"
_ALPHA = "The accepted chance of a false alarm, over all cells: 0.05, and in watch 0.003 for each checkpoint."


class Significance(TypedDict, total=False):
    alpha: Annotated[float, Flag(_ALPHA, "P", VERDICT)]


class Tolerance(Significance, total=False):
    max_drop: Annotated[
        float, Flag("The tolerated drop: points of a score, or percent of perplexity. 1 by default.", "DROP", VERDICT)
    ]
    strict: Annotated[bool, Flag("Exit 3 if a cell is inconclusive.", panel=VERDICT)]


class Sequential(TypedDict, total=False):
    detect: Annotated[
        float, Flag("A cell passes once a drop of this size is ruled out. 2.5 by default.", "DROP", VERDICT)
    ]
    budget: Annotated[int | None, Flag("The most instances for a model, over all cells together.", "N", VERDICT)]


class BestOptions(Significance, Selectors, total=False):
    pass


class CompareOptions(Tolerance, Selectors, total=False):
    pass


class GateOptions(Tolerance, Sequential, Evaluation, Rerun, total=False):
    pass


class Converting(TypedDict, total=False):
    stage: Annotated[Path, Flag("Hold checkpoints as copies in this folder, not as hard links.", "FOLDER", WATCHING)]
    convert: Annotated[
        str, Flag("Makes a raw checkpoint loadable, as in 'to-hf {checkpoint} {output}'.", "COMMAND", WATCHING)
    ]


class BisectOptions(Tolerance, Sequential, Evaluation, Converting, total=False):
    good: Annotated[str, Flag("A checkpoint that is known to be good. By default the first.", "CHECKPOINT", VERDICT)]
    bad: Annotated[str, Flag("A later one that has regressed. By default the last.", "CHECKPOINT", VERDICT)]


class WatchOptions(Tolerance, Sequential, Evaluation, Converting, total=False):
    adaptive: Annotated[bool, Flag("Evaluate each cell until it is decided, as gate does.", panel=VERDICT)]
    baseline: Annotated[str, Flag("A fixed model to compare with.", "MODEL", VERDICT)]

    every: Annotated[str, Flag("The time between passes. 10m by default.", "TIME", WATCHING)]
    latest: Annotated[bool, Flag("Skip a backlog, and judge only its newest checkpoint.", panel=WATCHING)]
    patience: Annotated[
        str, Flag("How long an incomplete checkpoint may lie unchanged. 10m by default.", "TIME", WATCHING)
    ]

    webhook: Annotated[str, Flag("Post alerts here. Also EVALQ_WEBHOOK.", "URL", ALERTS)]
    notify: Annotated[
        list[str], Flag("Send alerts through Apprise: Discord, Teams, mail. Also EVALQ_NOTIFY.", "URL", ALERTS)
    ]
    expect_every: Annotated[str, Flag("Alert if no checkpoint is written for this long.", "TIME", ALERTS)]


class EveryOption(WatchOptions, SubmitOptions, total=False):
    """Those of which `evalq.toml` may hold a default."""
