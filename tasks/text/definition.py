"""The frozen form of a text benchmark: rendered examples, and the rules to join and score them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from evalq.errors import InputError
from evalq.tasks.judging.spec import Brief, Judging
from evalq.tasks.scorers.answers import Kind
from evalq.tasks.scorers.custom import CustomScorer
from evalq.tasks.scorers.matching import Match


class Shape(StrEnum):
    """What a task asks of a model. A task file writes the name in lower case, and job keys hold the value."""

    CHOICE = "choice"
    COMPLETION = "completion"
    GENERATION = "answer"
    TRANSLATION = "translation"
    PERPLEXITY = "document"
    STREAM = "stream"

    @property
    def word(self) -> str:
        return self.name.lower()


UNPROMPTED = (Shape.STREAM, Shape.PERPLEXITY)
GENERATING = (Shape.GENERATION, Shape.TRANSLATION)
Demonstration = tuple[str, str]
"""A context, and the answer that follows it."""


@dataclass(frozen=True)
class Example:
    context: str
    targets: tuple[str, ...]
    """The options of a choice, or the accepted answers, each as it follows the context (so with its space)."""
    gold: int = 0
    """The right option, or the main answer."""
    shown: str | None = None
    """What follows the context in a demonstration, if that is not the gold target."""
    group: str | None = None
    """Examples of one group come from one source, and count as one cluster."""
    max_tokens: int | None = None
    words: int = 1
    """What perplexity divides by."""
    contexts: tuple[str, ...] = ()
    """One for each option, where the options differ in their context. `context` is then the right one's."""
    header: str | None = None
    """Takes the place of the definition's."""
    part: str = ""
    plain: str = ""
    """Its own words without the prompt's, to look for in a corpus. Shards leave it out."""
    row: dict[str, Any] | None = None
    """Its row of the data, kept only for a task's scorer."""
    golds: tuple[int, ...] = ()
    """All the right options, where there are several."""
    size: int | None = None
    """The bytes that a text counts for, if not its own."""
    messages: str | None = None
    """A whole conversation in OpenAI's form, as JSON text. `context` is then its transcript."""
    tools: tuple[str, ...] = ()
    system: str | None = None
    calls: str | None = None
    """The accepted tool calls, as JSON text."""
    brief: Brief | None = None

    @property
    def demonstration(self) -> Demonstration:
        if self.shown is None and not self.targets:
            raise InputError('A demonstration needs the field "answer" or "shown". Add one, or use --k 0.')
        return self.context, self.targets[self.gold] if self.shown is None else self.shown


@dataclass(frozen=True)
class TextDefinition:
    shape: Shape
    metric: str
    """The headline. Empty for the first metric that `scorer` gives."""
    header: str = ""
    separator: str = "\n\n"
    gap: str = " "
    """What every target starts with."""
    stops: tuple[str, ...] = ("\n",)
    skip_blank: bool = True
    max_tokens: int = 256
    match: Match | None = None
    """How `accuracy` finds and compares a generated answer. Without it, the whole output must equal one."""
    flexible_match: Match | None = None
    rules: tuple[tuple[str, str], ...] = ()
    """Further metrics of a generated answer, each with its rule in `matching.RULES`."""
    language: str = "en"
    lm_eval_metrics: tuple[str, ...] = ()
    """Metrics that are computed only on request."""
    beams: int = 1
    window: int | None = None
    max_length: int | None = None
    overflow: Literal["drop", "cut"] = "drop"
    chat: bool = False
    scorer: CustomScorer | None = None
    unconditional: str | None = None
    """A bare prompt after which each option is scored too, to discount what is likely whatever the question."""
    pairs: bool = False
    """The options are pairs, and one of each pair is chosen."""
    extract: Kind | None = None
    """The extractor that finds a generated answer, in the place of `match`."""
    extract_revision: int = 0
    judge: Judging | None = None
    tools: bool = False
    """Whether instances may offer tools. `prefill` says the same of a start of the assistant's turn."""
    prefill: bool = False
    full_last_window: bool = False
    """A long text's last window reads as many earlier tokens as fit, as in lm-eval."""


@dataclass(frozen=True)
class TextItem:
    id: str
    example: Example
    shots: tuple[int, ...]
    """Positions in the shard's demonstrations, in the order drawn."""
    cluster: str


@dataclass(frozen=True)
class TextShard:
    """What a shard holds."""

    items: tuple[TextItem, ...]
    demonstrations: tuple[Demonstration, ...] = ()
    before: tuple[str, ...] = ()
    """Of a stream, the passages ahead of this shard."""
