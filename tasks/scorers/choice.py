"""Scores a choice among options by their likelihoods."""

import math
from collections.abc import Sequence

from evalq.tasks.records import Statistics
from evalq.tasks.requests import Scored
from evalq.tasks.scorers.score import Score
from evalq.tasks.text.definition import Example, TextDefinition


def _ranks(texts: Sequence[str], scored: Sequence[Scored]) -> dict[str, list[float]]:
    """By metric, the value by which it ranks each option. Unconditional likelihoods come after the others."""
    options, alone = scored[: len(texts)], scored[len(texts) :]
    ranks = {
        "accuracy": [option.logprob / max(option.tokens, 1) for option in options],
        "acc": [option.logprob for option in options],
        "acc_norm": [option.logprob / max(len(text), 1) for option, text in zip(options, texts, strict=True)],
    }
    if alone:
        ranks["acc_uncond"] = [option.logprob - prior.logprob for option, prior in zip(options, alone, strict=True)]
    return ranks


def pick(definition: TextDefinition, example: Example, scored: Sequence[Scored]) -> Score:
    """Its answer is what the model chose, by the rule of the headline metric."""
    texts = example.contexts or [target.removeprefix(definition.gap) for target in example.targets]
    ranks, golds = _ranks(texts, scored), example.golds or (example.gold,)
    decisions = [range(at, at + 2) for at in range(0, len(texts), 2)] if definition.pairs else [range(len(texts))]

    def shares(values: Sequence[float]) -> list[float]:
        """Each option's part in being chosen. Those that tie share the point, so their order counts for nothing."""
        parts: list[float] = []
        for among in decisions:
            best = max(values[at] for at in among)
            tied = {texts[at]: at for at in among if math.isclose(values[at], best)}
            parts += [(at in tied.values()) / len(tied) for at in among]
        return parts

    def credit(parts: Sequence[float]) -> float:
        right = ({texts[at] for at in among if at in golds} for among in decisions)
        pairs = zip(decisions, right, strict=True)
        return math.prod(sum(parts[at] for at in among if texts[at] in accepted) for among, accepted in pairs)

    asked = definition.lm_eval_metrics
    chosen = shares(ranks.get(definition.metric, ranks["accuracy"]))
    scores = {name: credit(shares(ranks[name])) for name in asked if name in ranks}
    if "gold_probability" in asked:
        weights = [math.exp(logprob - max(ranks["acc"])) for logprob in ranks["acc"]]
        scores["gold_probability"] = sum(weights[at] for at in golds) / sum(weights)
    statistics: Statistics = {"accuracy": credit(shares(ranks["accuracy"]))}
    hits = [part * (at in golds) for at, part in enumerate(chosen)]
    claims = [part + (at in golds) for at, part in enumerate(chosen)]
    if "macro_f1" in asked:
        statistics["macro_f1"] = hits + claims
    if "f1a" in asked:
        statistics["f1a"] = [sum(hits[1::2]), sum(claims[1::2])]
    if definition.metric in ranks:
        statistics["random"] = math.prod(sum(at in golds for at in among) / len(among) for among in decisions)
    picks = [text.strip() for text, part in zip(texts, chosen, strict=True) if part]
    output = "\n".join(picks) if definition.pairs else " | ".join(sorted(picks))
    return Score(scores, output, correct=credit(chosen) == 1, sums=statistics)
