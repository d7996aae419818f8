"""One model on one benchmark, asked in two layouts of shards and compared with itself. `bench.engine_flips` uses it."""

from dataclasses import dataclass

from evalq.results.records.instance_stats import InstanceStats
from evalq.results.records.scores import Cost, Result, Run
from evalq.results.records.storage import store
from evalq.results.records.summarize import summarize
from evalq.results.verdicts.pairing import compare
from evalq.results.verdicts.verdict import Cell, Thresholds
from evalq.tasks.conditions import Conditions
from evalq.tasks.evaluation import ask, score
from evalq.tasks.packing import unpack


@dataclass(frozen=True)
class Layout:
    """The records of a job that was asked in one way."""

    records: list
    statistics: list


def asked(frozen, model, pieces):
    """Each shard is dealt out into `pieces` calls of the model."""
    outcomes = []
    for shard in (unpack(each.blob.data) for each in frozen.shards):
        positions, exchanges = range(len(shard["items"])), {}
        for piece in range(min(pieces, len(positions))):
            exchanges |= ask(frozen.definition, shard, positions[piece::pieces], model)
        outcomes.append(score(frozen.definition, shard, [exchanges[at] for at in positions]))
    records = [record for outcome in outcomes for record in outcome.records]
    return Layout(records, [unpack(store(outcome).statistics) for outcome in outcomes])


def verdict(base, new, metric="accuracy") -> Cell:
    """What `evalq compare` says of two layouts, at its default thresholds."""
    sides = {"base": base.statistics, "new": new.statistics}
    runs = {name: Run(name, name, name, "task", 0, Conditions(), "bfloat16", "data") for name in sides}
    results = tuple(Result(runs[name], summarize(metric, 0, sides[name], Cost(), {}), 0) for name in sides)
    return compare([results], lambda key: InstanceStats.of(sides[key]), Thresholds())[0]
