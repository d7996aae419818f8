"""The frozen form of an lm-eval task: its requests, its documents, and what scores them."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml
from pydantic import TypeAdapter

from evalq.tasks.metrics import Metric

SHAPE = "harness"
RequestType = Literal["loglikelihood", "loglikelihood_rolling", "generate_until"]
Aggregation = Literal[
    "mean", "nanmean", "perplexity", "weighted_perplexity", "bits_per_byte", "brier_score", "bleu", "chrf", "ter",
    "f1", "matthews_corrcoef", "given",
]  # fmt: skip
"""lm-eval's name for a function that sums can stand for. Any other is "given": it is called on the whole job."""


@dataclass(frozen=True)
class Request:
    type: RequestType
    context: int
    """A position in the document's contexts. For a rolling log-likelihood it is the text that is scored."""
    continuation: str = ""
    stops: tuple[str, ...] = ()
    max_tokens: int = 0
    beams: int = 1
    repeats: int = 1


@dataclass(frozen=True)
class Document:
    id: str
    task: str
    number: int
    """lm-eval's `doc_id`."""
    row: str
    """What `row_text` made of it."""
    contexts: tuple[str | list[dict[str, str]], ...]
    """Each is a text, or under a chat template a list of messages."""
    requests: tuple[Request, ...]
    shots: int = 0
    answer: str = ""
    """What should follow its first context. It is only shown."""


@dataclass(frozen=True)
class Leaf:
    """One task of a job, with what lm-eval's constructor would learn from its data."""

    config: str
    features: tuple[str, ...]
    first_row: str
    multiple_input: int
    multiple_target: int
    share: float = 1
    """What each of its documents weighs in a mean that counts every task alike."""


@dataclass(frozen=True)
class Measure:
    """One of lm-eval's metrics under one filter, and the metric of evalq that stands for it."""

    source: str
    filter: str
    aggregation: Aggregation
    metric: Metric
    by_size: bool = True
    """In a group, whether a task weighs as much as its documents."""
    classes: int = 0


@dataclass(frozen=True)
class Scorer:
    lm_eval: str
    source: dict[str, dict[str, str]] = field(default_factory=dict)
    """Set if the task is a user's, and so counts as a user's code. Its "files" are those that `shipping` packs."""


@dataclass(frozen=True)
class Definition:
    shape: str
    metric: str
    needs: tuple[str, ...]
    """The capabilities that a back end must have."""
    measures: tuple[Measure, ...]
    """The headline is the first."""
    scorer: Scorer
    grouped: bool = False
    max_length: int | None = None


@dataclass(frozen=True)
class Shard:
    items: tuple[Document, ...]
    tasks: dict[str, Leaf]


_STORED = TypeAdapter(tuple[Definition, Shard])


def read(definition: dict[str, Any], shard: dict[str, Any]) -> tuple[Definition, Shard]:
    return _STORED.validate_python((definition, shard))


def row_text(row: Any) -> str | None:
    """A document as text from which `row_of` gives it back, or None if there is none.

    JSON is quick, and YAML also holds dates, bytes and keys that are numbers.
    """
    for write in (json.dumps, lambda value: "---\n" + yaml.safe_dump(value, sort_keys=False)):
        try:
            back = row_of(text := write(row))
            if back == row or repr(back) == repr(row):  # NaN does not equal itself
                return text
        except (TypeError, ValueError, yaml.YAMLError):
            continue
    return None


def row_of(text: str) -> Any:
    return yaml.safe_load(text) if text.startswith("---") else json.loads(text)
