"""The options that several commands share, and the reading of their text."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from evalq.errors import InputError

if TYPE_CHECKING:
    from evalq.api.selection import Selectors
    from evalq.scheduler.queue.plan import Selection

_WORK, _CHAT, _MODEL, _RUNNING = "What to evaluate", "Chat and sampling", "The model", "Running"
_MAX_RANGE = 1025


def _option(panel: str, name: str, text: str, metavar: str | None = None) -> Any:
    return Option(name, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


Suites = Annotated[
    list[str] | None, _option(_WORK, "--suite", "all, gpt3, tabular, nightly, smoke, or a YAML list.", "SUITE")
]
Tasks = Annotated[
    list[str] | None,
    _option(_WORK, "--task", "A benchmark, suite/table, openml:ID, file.csv:Target or task.yaml.", "TASK"),
]
Ks = Annotated[list[str] | None, _option(_WORK, "--k", "Numbers of demonstrations, as in 0,1,8 or 0..16.", "K,K")]
Limit = Annotated[int | None, _option(_WORK, "--limit", "Instances of each benchmark, or rows of each table.", "N")]
Seed = Annotated[int | None, _option(_WORK, "--seed", "Picks instances, shots and samples. 1234 by default.", "N")]
ProtocolName = Annotated[str | None, _option(_WORK, "--protocol", "fast (the default), paper or harness.", "NAME")]
MaxLength = Annotated[
    int | None, _option(_WORK, "--max-length", "The context length in tokens, at most the model's.", "N")
]
Encoding = Annotated[str | None, _option(_WORK, "--encoding", "That of data files which are not in Unicode.", "NAME")]
Terminator = Annotated[str | None, _option(_WORK, "--terminator", "What ends a table's label.", "TEXT")]
RankLabels = Annotated[bool, _option(_WORK, "--rank-labels", "On tables, also rank the labels by likelihood.")]
ChatTemplate = Annotated[bool, _option(_CHAT, "--chat-template", "Give demonstrations as turns of a chat.")]
System = Annotated[str | None, _option(_CHAT, "--system", "A system prompt. Implies --chat-template.", "TEXT")]
Thinking = Annotated[
    bool | None, _option(_CHAT, "--thinking/--no-thinking", "Let the model think first. Implies --chat-template.")
]
MaxTokens = Annotated[int | None, _option(_CHAT, "--max-tokens", "The longest output, its thought included.", "N")]
Temperature = Annotated[float | None, _option(_CHAT, "--temperature", "0, the default, is greedy.", "T")]
TopP = Annotated[float | None, _option(_CHAT, "--top-p", "Sample from the likeliest tokens, up to this share.", "P")]
Samples = Annotated[int | None, _option(_CHAT, "--samples", "Outputs an instance, for pass@k and a vote.", "N")]
DtypeName = Annotated[str | None, _option(_MODEL, "--dtype", "float32, float16 or bfloat16.", "DTYPE")]
BackendName = Annotated[str | None, _option(_MODEL, "--backend", "transformers (the default) or vllm.", "NAME")]
BaseUrl = Annotated[
    str | None, _option(_MODEL, "--base-url", "The server of openai:NAME. OPENAI_BASE_URL by default.", "URL")
]
TokenizerName = Annotated[
    str | None, _option(_MODEL, "--tokenizer", "A folder or hub id, if not the model's own.", "SOURCE")
]
Trust = Annotated[bool, _option(_MODEL, "--trust-remote-code", "Run the model's own code, where workers allow it.")]
Series = Annotated[str | None, _option(_MODEL, "--series", "The training run that it belongs to.", "NAME")]
Tags = Annotated[list[str] | None, _option(_MODEL, "--tag", "A tag for its MLflow runs.", "KEY=VALUE")]
Gpus = Annotated[
    str | None, _option(_RUNNING, "--gpus", "all, none, or numbers as in 0,2. By default the idle ones.", "GPUS")
]
QueueName = Annotated[str, _option(_RUNNING, "--queue", "Which workers of a cluster take the jobs.", "NAME")]
Priority = Annotated[int, _option(_RUNNING, "--priority", "A higher one runs first. 0 by default.", "N")]
AllowCode = Annotated[bool, _option(_RUNNING, "--allow-code-execution", "Run code that the model writes, to score it.")]
MaxDrop = Annotated[float, Option(help="The tolerated drop: points of accuracy or BLEU, or percent of perplexity.")]
Detect = Annotated[
    float | None, Option(help="A cell passes once a drop of this size is ruled out. 2.5 by default.", metavar="DROP")
]
Budget = Annotated[int | None, Option(help="The most instances for a model, over all cells together.", metavar="N")]
Json = Annotated[bool, Option("--json", help="Put only JSON on standard output.")]
Output = Annotated[Path | None, Option("--output", "-o", help="Write to this file; its ending can give the format.")]

Given = Mapping[str, Any]
"""A command's arguments by name, as `locals()` has them when it starts."""


def read_ks(texts: list[str] | None) -> tuple[int, ...] | None:
    words, ks = [word.strip() for text in texts or () for word in text.split(",")], list[int]()
    for word in words:
        if not (found := re.fullmatch(r"(-?[0-9]{1,6})(?:\.\.([0-9]{1,6}))?", word)):
            raise InputError(f"--k {','.join(words)} is not a list of whole numbers. Write it as --k 0,1,8 or 0..16.")
        if not 0 < len(values := range(int(found[1]), int(found[2] or found[1]) + 1)) <= _MAX_RANGE:
            raise InputError(f"--k {word} is no range of 1 to {_MAX_RANGE:,} numbers. Write it as --k 0..16.")
        ks += values
    return tuple(ks) or None


def read_seconds(option: str, text: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhd]?)", text.strip())):
        raise InputError(f"{option} {text} is no length of time. Write it as 30s, 10m, 2h or 7d.")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(found[2], 1)


def arguments(given: Given) -> dict[str, Any]:
    """The same options as the Python API takes them."""
    if bad := [tag for tag in given.get("tag") or () if "=" not in tag]:
        raise InputError(f"--tag {bad[0]} has no value. Write it as KEY=VALUE.")
    read = {"k": read_ks(given.get("k")), "tags": dict(tag.split("=", 1) for tag in given.get("tag") or ())}
    return {name: value for name, value in {**given, **read}.items() if value is not None and name != "tag"}


def selection(given: Given) -> "Selection":
    from evalq.submitting.options import selection_of

    return selection_of(arguments(given))


def selectors(given: Given) -> "Selectors":
    return {
        "suite": given.get("suite") or (),
        "task": given["task"] or (),
        "k": read_ks(given["k"]),
        "protocol": given["protocol"],
        "limit": given["limit"],
        "seed": given["seed"],
    }
