"""The process that scores stored responses, on the CPU. A user's scorer runs here, and never beside a model."""

from collections.abc import Callable

from evalq.results.records import storage
from evalq.results.records.exchanges import exchanges_for, unpack_output
from evalq.tasks.evaluation import question_keys, score
from evalq.tasks.packing import unpack
from evalq.workers.children.channel import Channel
from evalq.workers.children.messages import Progress, RunScorer


def run_scorer(order: RunScorer, on_instance: Callable[[str], None]) -> storage.Stored:
    shard, judgments = unpack(order.blob), {key: unpack_output(data) for key, data in order.judgments.items()}
    exchanges = exchanges_for(question_keys(order.definition, shard), order.batches)
    return storage.store(score(order.definition, shard, exchanges, on_instance, judgments))


if __name__ == "__main__":
    channel = Channel()
    channel.serve(lambda order, tell: run_scorer(order, lambda name: tell(Progress(instance=name))))
