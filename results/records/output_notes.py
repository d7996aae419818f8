"""Notes on how a job's outputs ended, and on thoughts. Each names the flag that changes what it reports."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evalq.tasks.records import CAUSES


def output_notes(shards: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    counts = sum((Counter(shard.get("counts", {})) for shard in shards), Counter[str]())

    def share(name: str) -> str:
        return f"{counts[name]:,} of {counts['outputs']:,} outputs ({counts[name] / counts['outputs']:.1%})"

    if counts["cut"] and shards[0]["table"] is None:  # a table's output is cut as soon as it can be no label
        yield f"{share('cut')} were cut at the limit of tokens; --max-tokens raises it"
    if counts["unfinished"]:
        yield f"{share('unfinished')} ended inside the thought, with no answer; --max-tokens gives more room"
    if counts["forced"] and not counts["outputs"]:
        yield "the chat template always opens a thought; it was closed empty, as --thinking is for generation only"
    elif counts["forced"] and not counts["thinking"]:
        yield "the chat template always opens a thought; --thinking gives it room"
    elif counts["thoughts"] and not counts["thinking"]:
        yield f"{share('thoughts')} have a thought that was not asked for; --thinking gives it room"
    elif counts["thinking"] and not counts["thoughts"]:
        yield "--thinking was given, but no thought was found in any output"


def cause_notes(causes: Mapping[str, float]) -> Iterator[str]:
    """The shares of the outputs that earned nothing without being wrong. Those cut off have a note of their own."""
    for cause, words in CAUSES.items():
        if cause in causes and cause != "cut_off":
            yield f"{causes[cause]:.1%} of outputs count as wrong: {words}"
