"""Open-vocabulary accuracy on one table: only the label, followed by the terminator, is right."""

import math
from collections.abc import Sequence

from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Exchange, Instance, Outcome, Record, Statistics
from evalq.tasks.scorers.recording import aligned, count_outputs, each_sample, first_record, instance_record
from evalq.tasks.scorers.score import Score
from evalq.tasks.tables.definition import TableDefinition, TableItem, TableShard, instance_id


def _rank_credit(exchange: Exchange, label: str) -> float:
    """Whether the gold label, which is scored first, is the likeliest. Labels that tie share the point."""
    if not exchange.scored:  # a classifier's answer is its likeliest label
        return exchange.generated[0].text == label
    best = max(each.logprob for each in exchange.scored)
    tied = [math.isclose(each.logprob, best) for each in exchange.scored]
    return tied[0] / sum(tied)


def _score(definition: TableDefinition, shard: TableShard, label: str, exchange: Exchange) -> Score:
    output, labels = exchange.generated[0], shard.question.labels
    correct = output.stop is not None and output.text == label
    counts = {
        "weight": 1,
        "accuracy": correct,
        "no_terminator": output.stop is None,
        "no_label": output.text not in labels,
        "random": 1 / len(labels),
        "majority": label == shard.majority,
    }
    balanced = len(shard.items) / len(shard.class_sizes) / shard.class_sizes[label]  # each class weighs the same
    counts |= {"balanced_accuracy": correct * balanced, "balanced_weight": balanced}
    ranked = {"rank_accuracy": float(_rank_credit(exchange, label))} if definition.rank_labels else {}
    for gold in exchange.scored[:1]:
        counts |= {"gold_logprob": gold.logprob, "logprob": gold.logprob, "tokens": gold.tokens}
        counts["gold_bytes"] = len(label.encode()) + 1  # the terminator counts as one, as its spelling is the model's
    # Every table weighs the same in its suite, however many rows it has.
    sums: Statistics = {name: value / len(shard.items) for name, value in (counts | ranked).items()}
    answered = output.stop is not None and output.text in labels
    vote = output.text if output.stop else None
    return Score(ranked, output.text, correct=correct, cause=None if answered else "no_answer", vote=vote, sums=sums)


def _record(definition: TableDefinition, shard: TableShard, item: TableItem, exchange: Exchange) -> Record:
    output, label = exchange.generated[0], item.row.label
    instance = Instance(
        instance_id(shard.table, item.row), exchange.prompt, label, output.text + (output.stop or ""), None,
        exchange.scored[0].logprob if exchange.scored else None, exchange.shots, finish_reason=output.finish_reason,
        part=shard.table, thought=output.thought,
    )  # fmt: skip
    return first_record(instance, _score(definition, shard, label, exchange), item.cluster)


def score(definition: TableDefinition, shard: TableShard, exchanges: Sequence[Exchange], decoding: Decoding) -> Outcome:
    if reason := next((exchange.left_out for exchange in exchanges if exchange.left_out), None):
        return Outcome([], shard.table, left_out=reason)
    records = []
    for item, exchange in zip(shard.items, exchanges, strict=True):
        samples = [_record(definition, shard, item, sample) for sample in each_sample(exchange)]
        records.append(instance_record(exchange, samples, "accuracy", decoding, cut_on_purpose=True))
    return Outcome(aligned(records), shard.table, counts=count_outputs(exchanges, decoding))
