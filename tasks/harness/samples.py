"""Makes an instance, as `evalq show` prints it, of what lm-eval logs for a document."""

import ast
import math
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalq.tasks.records import Instance


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


@dataclass(frozen=True)
class Sample:
    """One document under one filter."""

    arguments: Sequence[Sequence[Any]]
    """Of each request: a text alone, a context and a continuation, or a context and the options to write with."""
    responses: Sequence[Sequence[Any]]
    filtered: Sequence[Any]
    target: str
    values: Mapping[str, Any]

    def instance(self, name: str, part: str, shots: int, headline: str, *, is_share: bool) -> Instance:
        gold, output, answer, logprob = self.target, None, None, None
        if len(self.arguments[0]) == 1:
            gold, logprob = "", float(self.responses[0][0])
        elif isinstance(self.arguments[0][1], dict):
            output, answer = str(self.responses[0][0]).strip(), str(self.filtered[0]).strip()
            with suppress(ValueError, SyntaxError, TypeError):  # several accepted answers
                gold = " | ".join(ast.literal_eval(gold)) if gold.startswith("[") else gold
        else:
            gold, output, logprob = self._choice(per_character=headline == "acc_norm")
        value = self.values.get(headline)
        correct = bool(value) if is_share and is_number(value) and value in (0, 1) else None
        scores = {metric: float(value) for metric, value in self.values.items() if is_number(value)}
        scores.pop("perplexity", None)  # a document's is its log-probability
        prompt, logprob = str(self.arguments[0][0]), logprob if is_number(logprob) else None
        return Instance(
            name, prompt, gold.strip(), output, correct, logprob, shots, scores=scores, answer=answer, part=part
        )

    def _choice(self, *, per_character: bool) -> tuple[str, str, float | None]:
        """The gold option, the likeliest one, and the gold one's log-probability."""
        # Options may be scored a second time with no context, for mutual information.
        asked = [each for each in self.arguments if each[0] or not self.arguments[0][0]]
        # The options differ in their continuations, or as in WinoGrande in their contexts.
        side = int(len({each[0] for each in asked}) == 1)
        options = [str(each[side]).strip() for each in asked]
        logprobs = [float(each[0][0]) for each in self.responses[: len(options)]]
        places = {text: at for at, text in enumerate(options)} | {str(at): at for at in range(len(options))}
        means = [p / max(len(text), 1) ** per_character for p, text in zip(logprobs, options, strict=True)]
        output = options[means.index(max(means))] if len(options) > 1 else ""
        at = places.get(self.target.strip())
        return (self.target, output, None) if at is None else (options[at], output, logprobs[at])
