"""The process that scores stored responses, on the CPU. A user's scorer runs here, and never beside a model."""

from collections.abc import Callable

from evalq.results.records import storage
from evalq.tasks.evaluation import question_keys, score
from evalq.tasks.packing import unpack
from evalq.workers.children.channel import Channel
from evalq.workers.children.messages import Progress, RunScorer


def run_scorer(order: RunScorer, on_instance: Callable[[str], None]) -> storage.Stored:
    shard = unpack(order.blob)
    known = {key: exchange for batch in reversed(order.batches) for key, exchange in batch.read().items()}
    exchanges = [known[key] for key in question_keys(order.definition, shard) if key in known]
    return storage.store(score(order.definition, shard, exchanges, on_instance))


if __name__ == "__main__":
    channel = Channel()
    channel.serve(lambda order: run_scorer(order, lambda name: channel.send(Progress(instance=name))))
