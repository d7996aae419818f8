"""The three ways to run a benchmark. Code reads their fields and never their names."""

from dataclasses import dataclass, replace
from typing import Literal

from evalq.errors import InputError

Prompts = Literal["papers", "lm-eval"]

LM_EVAL_SHARES = ("acc", "acc_norm", "exact_match")
"""Metrics that exist only where they were asked for: by the protocol `harness`, or by a task's file."""


@dataclass(frozen=True)
class Protocol:
    prompts: Prompts
    text_block: int
    """Instances that share one draw of demonstrations."""
    table_block: int
    sampler: Literal["block", "lm-eval"]
    shuffled: bool
    """Whether `--limit` takes the start of a seeded shuffle, or of the file."""
    beams: int
    text_window: int | None
    overflow: Literal["drop", "cut"]
    """A long prompt drops whole demonstrations, or is cut from the left as lm-eval cuts it."""
    authors_loader: bool
    """Table cells pass through pandas' type inference and float32, as in TabuLa-8B's code."""
    stop_past_labels: bool


_PAPER = Protocol(
    prompts="papers",
    text_block=1,
    table_block=1,
    sampler="block",
    shuffled=True,
    beams=4,
    text_window=2048,
    overflow="drop",
    authors_loader=True,
    stop_past_labels=False,
)
PROTOCOLS = {
    "fast": replace(
        _PAPER, text_block=32, table_block=16, beams=1, text_window=None, authors_loader=False, stop_past_labels=True
    ),
    "paper": _PAPER,
    "harness": replace(
        _PAPER, prompts="lm-eval", sampler="lm-eval", shuffled=False, beams=1, text_window=None, overflow="cut"
    ),
}
DEFAULT_SEED = 1234  # lm-eval's, so that `harness` draws the same demonstrations with no option


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f'There is no protocol "{name}". Choose one of {", ".join(PROTOCOLS)}.')
    return PROTOCOLS[name]
