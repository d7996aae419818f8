"""Has lm-eval score a shard's responses, and makes summable records of its values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from typing import Any

from lm_eval.api.registry import get_aggregation

from evalq.errors import EvalqError, ScorerError, describe
from evalq.tasks.harness import loading, shipping, sums
from evalq.tasks.harness.asking import responses_of
from evalq.tasks.harness.definition import Definition, Document, Measure, Shard, row_of
from evalq.tasks.harness.loading import Task, Values
from evalq.tasks.harness.samples import Sample
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Exchange, Instance, Outcome, Record, Statistics
from evalq.tasks.scorers.recording import aligned, count_outputs, instance_record, with_lengths


@contextmanager
def _explaining(task: str) -> Iterator[None]:
    try:
        yield
    except EvalqError:
        raise
    except (Exception, SystemExit) as error:
        raise ScorerError(f"lm-eval's scoring of {task} raised {describe(error)}") from error


def score(
    job: Definition, shard: Shard, exchanges: Sequence[Exchange], decoding: Decoding, on_instance: Callable[[str], None]
) -> Outcome:
    root, headline = shipping.unpack(job.scorer.source.get("files", {})), job.measures[0]
    of_document = dict(zip((document.id for document in shard.items), exchanges, strict=True))
    tasks: dict[str, Task] = {}
    values: dict[str, list[Values]] = {name: [] for name in shard.tasks}
    records: dict[str, Record] = {}
    for name, leaf in shard.tasks.items():
        documents = [document for document in shard.items if document.task == name]
        with _explaining(name):
            task = tasks[name] = loading.without_data(leaf, root)
            responses = [responses_of(document, of_document[document.id], decoding) for document in documents]
            for document, instances in zip(documents, loading.filtered(task, documents, responses), strict=True):
                on_instance(document.id)
                values[name].append(own := loading.values_of(task, document, instances))
                exchange = of_document[document.id]
                instance = _instance(job, task, document, exchange, instances, own)
                record = Record(instance, _statistics(job, task, own, leaf.share), document.id, instance.part)
                first = replace(exchange, generated=exchange.generated[:1])  # a filter has made one of the repeats
                records[document.id] = instance_record(first, [record], headline.metric.name, Decoding())
    for measure in (each for each in job.measures if each.aggregation == "given"):
        value = _whole(measure, tasks, values)
        for record in records.values():
            record.statistics.update(zip(measure.metric.needs, (value, 1.0), strict=True))
    ordered = [records[document.id] for document in shard.items]
    has_lengths = "generate" in job.needs and headline.by_size  # a mean length weighs every instance alike
    return Outcome(
        aligned(with_lengths(ordered, exchanges) if has_lengths else ordered),
        counts=count_outputs(exchanges, decoding),
        metrics=tuple(measure.metric for measure in job.measures),
    )


def _statistics(job: Definition, task: Task, values: Values, share: float) -> Statistics:
    known = {(measure.source, measure.filter) for measure in job.measures}
    for metric, _ in () if job.grouped else values.keys() - known:
        if metric not in task.aggregation():
            raise ScorerError(f"it gives {metric} for some documents only. List that in the task's metric_list")
    statistics: Statistics = {}
    for measure in (each for each in job.measures if each.aggregation != "given"):
        if (key := (measure.source, measure.filter)) in values:
            statistics |= sums.statistics(measure, values[key], 1 if measure.by_size else share)
        elif job.grouped and measure.source in task.aggregation() and any(name == key[1] for _, name in values):
            raise ScorerError(f"it gives {measure.source} for some documents only. Submit the group's tasks apart")
        else:
            statistics |= sums.of_no_value(measure)
    return statistics | {"weight": 1 if job.measures[0].by_size else share}


def _whole(measure: Measure, tasks: Mapping[str, Task], values: Mapping[str, Sequence[Values]]) -> float:
    """A metric by the task's own aggregation. A group's is the mean of its tasks' scores, as in lm-eval."""
    key, scores, sizes = (measure.source, measure.filter), [], []
    for name, task in tasks.items():
        if items := [each[key] for each in values[name] if key in each]:
            with _explaining(f"{measure.source} in {name}"):
                scores.append(float(task.aggregation().get(measure.source, get_aggregation("mean"))(items)))
            keys = {key for each in values[name] for key in each}
            sizes.append(max(sum(key in each for each in values[name]) for key in keys))
    return fmean(scores, sizes if measure.by_size else None) if scores else float("nan")


def _instance(
    job: Definition, task: Task, document: Document, exchange: Exchange, instances: Sequence[Any], values: Values
) -> Instance:
    headline, filters = job.measures[0], instances[0].filtered_resps
    applied = headline.filter if headline.filter in filters else next(iter(filters))
    arguments = []
    for request in document.requests:
        context = document.contexts[request.context]
        rest: Any = {"loglikelihood": [request.continuation], "generate_until": [{}]}.get(request.type, [])
        arguments.append([context if isinstance(context, str) else context[-1]["content"], *rest])
    sample = Sample(
        arguments,
        [instance.resps for instance in instances],
        [instance.filtered_resps[applied] for instance in instances],
        str(task.doc_to_target(row_of(document.row))),
        {metric: value for (metric, name), value in values.items() if name == applied},
    )
    part, is_share = document.task * job.grouped, headline.metric.higher_is_better is True
    instance = sample.instance(document.id, part, document.shots, headline.source, is_share=is_share)
    scores = {
        measure.metric.name: float(values[measure.source, measure.filter])
        for measure in job.measures
        if measure.aggregation == "mean" and (measure.source, measure.filter) in values
    }
    first, outputs = next(iter(exchange.generated), None), [output.text.strip() for output in exchange.generated]
    return replace(
        instance,
        prompt=exchange.prompt,
        correct=instance.correct if headline.metric.name in scores else None,
        scores=scores,
        truncated=exchange.truncated,
        finish_reason=first.finish_reason if first else None,
        thought=first.thought if first else None,
        outputs=outputs if len(outputs) > 1 else None,
    )
