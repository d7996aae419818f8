"""Freezes an lm-eval task. Loading one runs its Python and its templates, so this runs in a child process."""

import hashlib
import random
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from itertools import groupby, islice
from typing import Any

import numpy as np

from evalq.errors import EvalqError, InputError, UnavailableError, describe
from evalq.tasks.benchmark import Frozen, Shard
from evalq.tasks.conditions import Conditions
from evalq.tasks.harness import loading, requests, shipping
from evalq.tasks.harness.configs import Config, functions_of, to_text, with_functions
from evalq.tasks.harness.definition import SHAPE, Definition, Document, Leaf, Measure, Scorer
from evalq.tasks.harness.groups import Scored
from evalq.tasks.harness.installed import VERSION
from evalq.tasks.harness.measures import Trial, measures_of
from evalq.tasks.packing import Blob, digest, set_fields
from evalq.tasks.prompting.shots import shuffled

_OF_DATA = ("dataset_path", "dataset_kwargs", "custom_dataset", "process_docs", "num_fewshot")
"""Fields that no scorer reads. They are not stored, as they may hold a machine's paths or a token."""
_TRIED = 4
_NEEDS = {"loglikelihood": {"score"}, "loglikelihood_rolling": {"score", "score_text"}, "generate_until": {"generate"}}


@contextmanager
def _explaining(task: str, step: str) -> Iterator[None]:
    try:
        yield
    except EvalqError:
        raise
    except ImportError as error:
        raise InputError(f"{task} needs a package ({describe(error)}). Install it here and for the workers.") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"lm-eval cannot {step} {task} ({describe(error)}). Fix the task.") from None


def _with_data(config: Config) -> loading.Task:
    """Data that is not on this machine may be had later, so a suite goes on without it."""
    is_local = bool({"data_files", "data_dir"} & (config.get("dataset_kwargs") or {}).keys())
    is_local = is_local and "/" not in str(config.get("dataset_path"))

    def download(task: loading.Task, *arguments: Any, **options: Any) -> None:
        try:
            super(type(task), task).download(*arguments, **options)
        except ImportError:
            raise
        except Exception as error:
            problem = f"its data cannot be loaded ({describe(error.__cause__ or error)})"
            if is_local:
                raise InputError(f"{config['task']}: {problem}. Paths start in the working folder.") from None
            raise UnavailableError(problem) from None

    return loading.construct(config, download=download)


def _load(scored: Scored, opened: set[str]) -> dict[str, loading.Task]:
    random.seed(0)  # as lm-eval's `simple_evaluate` does, since some tasks shuffle their options
    np.random.seed(1234)
    tasks = {}
    for name, config in scored.tasks.items():
        folders = {str(file.parent) for file in shipping.users_files(functions_of(config))}
        sys.path += sorted(folders - set(sys.path))
        with _explaining(name, "load"):
            with shipping.recording(opened):
                with_code = loading.with_code(config)
            tasks[name] = _with_data(with_code)
    return tasks


def _rows(data: Any) -> list[Any]:
    return list(data.to_list() if hasattr(data, "to_list") else data)


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _words(each)


def _instance_id(scored: Scored, task: str, number: int) -> str:
    return f"{task}/{number}" if scored.aggregates else str(number)


def _texts(scored: Scored, rows: Mapping[str, Sequence[Any]]) -> dict[str, str]:
    return {
        _instance_id(scored, name, number): "\n".join(_words(row))
        for name, of_task in rows.items()
        for number, row in enumerate(of_task)
    }


def texts(scored: Scored) -> dict[str, str]:
    """By instance id, all the text of its document."""
    with redirect_stdout(sys.stderr):
        return _texts(scored, {name: _rows(task.task_docs) for name, task in _load(scored, set()).items()})


def freeze(scored: Scored, ks: Sequence[int], default_k: int, conditions: Conditions) -> list[Frozen]:
    """At `default_k`, each task of a group keeps its own number of demonstrations."""
    opened: set[str] = set()
    with redirect_stdout(sys.stderr):
        return [_freeze(scored, _load(scored, opened), k, k == default_k, conditions, opened) for k in ks]


def _documents(scored: Scored, name: str, task: loading.Task, k: int | None, conditions: Conditions) -> list[Document]:
    own = task.get_config("num_fewshot")
    task.set_config("num_fewshot", shots := (own or 0) if k is None or own == 0 else k)
    task.set_fewshot_seed(conditions.seed)
    task.build_all_requests(
        limit=None if conditions.rules.shuffled else conditions.limit,
        system_instruction=conditions.system,
        apply_chat_template=conditions.chat_template,
        fewshot_as_multiturn=True,
        chat_template=requests.as_messages if conditions.chat_template else None,
    )
    by_document = {number: list(each) for number, each in groupby(task.instances, lambda each: each.doc_id)}
    return [
        requests.document_of(name, _instance_id(scored, name, number), each, shots, task.doc_to_target(each[0].doc))
        for number, each in by_document.items()
    ]


def _trial(task: loading.Task, documents: Sequence[Document]) -> Trial:
    """Scores made-up responses, to learn the metrics and to find a fault before any model runs."""

    def responses(document: Document) -> list[list[Any]]:
        made_up = {"generate_until": document.answer, "loglikelihood": (-1.0, False), "loglikelihood_rolling": -1.0}
        return [[made_up[request.type]] * request.repeats for request in document.requests]

    tried = documents[:: -(-len(documents) // _TRIED)]
    instances = loading.filtered(task, tried, list(map(responses, tried)))
    return Trial(task, documents, [loading.values_of(task, *each) for each in zip(tried, instances, strict=True)])


def _freeze(
    scored: Scored, tasks: Mapping[str, Any], k: int, is_default: bool, conditions: Conditions, opened: set[str]
) -> Frozen:
    data, rows = hashlib.sha256(), {name: _rows(task.task_docs) for name, task in tasks.items()}
    for name, task in tasks.items():
        for row in (*rows[name], *getattr(getattr(task, "sampler", None), "df", ())):
            data.update(repr(row).encode(errors="backslashreplace"))
    documents, samplings, trials = {}, [], {}
    for name, task in tasks.items():
        with _explaining(name, "build the prompts of"):
            documents[name] = _documents(scored, name, task, None if is_default else k, conditions)
            samplings += requests.sampling_of(name, task.instances)
        task._instances = None
    for name, task in tasks.items():  # only now, as a scorer may draw from the generators that the prompts use
        with _explaining(name, "score"), shipping.recording(opened):
            trials[name] = _trial(task, documents[name])
    if any(each != samplings[0] for each in samplings):
        raise InputError(f"The tasks of {scored.name} sample in different ways. Submit them one by one.")

    configs = {name: _for_scoring(config) for name, config in scored.tasks.items()}
    package = shipping.Package.of([each for config in configs.values() for each in functions_of(config)], opened)
    stored = {name: to_text(with_functions(config, package.relative)) for name, config in configs.items()}
    chosen, measures = _chosen(documents, conditions), measures_of(scored, trials)
    sizes = Counter(document.task for document in chosen)
    alike = not all(measure.by_size for measure in measures)
    leaves = {
        name: Leaf(
            stored[name], tuple(task.features), documents[name][0].row, task.multiple_input, task.multiple_target,
            len(chosen) / len(sizes) / sizes[name] if alike else 1,
        )
        for name, task in tasks.items()
        if name in sizes
    }  # fmt: skip
    scorer = Scorer(VERSION, {"files": package.files} if scored.users else {})
    needs = _needs(chosen)
    definition = Definition(
        SHAPE, measures[0].metric.name, needs, measures, scorer, bool(scored.aggregates), conditions.max_length
    )
    extras = {"decoding": samplings and samplings[0]} | _of_chats(chosen)
    return Frozen(
        k,
        asdict(definition) | {name: value for name, value in extras.items() if value},
        tuple(_shards(chosen, leaves, measures, "generate" in needs, conditions)),
        _notes(chosen, measures),
        rows=digest(_texts(scored, rows)),
        split=_origin(tasks),
        metrics=tuple(measure.metric.name for measure in measures),
        version=digest([VERSION, stored, package.files, repr(scored.aggregates), data.hexdigest()]),
    )


def _for_scoring(config: Config) -> Config:
    dropped = _OF_DATA[bool(config.get("use_prompt")) :]  # a prompt of promptsource is found by its data set
    return {name: value for name, value in config.items() if name not in dropped}


def _origin(tasks: Mapping[str, Any]) -> str:
    task = next(iter(tasks.values()))
    parts = (
        task.DATASET_PATH,
        len(tasks) == 1 and task.DATASET_NAME,
        task.config.test_split or task.config.validation_split,
    )
    return " ".join(str(part) for part in parts if part)


def _chosen(documents: Mapping[str, Sequence[Document]], conditions: Conditions) -> list[Document]:
    """lm-eval's limit has taken the first documents of each task. That of evalq's protocols is a seeded draw."""
    every = [document for of_task in documents.values() for document in of_task]
    if not conditions.rules.shuffled:
        return every
    return [every[at] for at in islice(shuffled(len(every), conditions.seed, "instances"), conditions.limit)]


def _needs(documents: Sequence[Document]) -> tuple[str, ...]:
    kinds = {(request.type, request.beams > 1) for document in documents for request in document.requests}
    return tuple(sorted({need for kind, beams in kinds for need in _NEEDS[kind] | ({"beams"} if beams else set())}))


def _of_chats(documents: Sequence[Document]) -> dict[str, Any]:
    chats = [context for document in documents for context in document.contexts if isinstance(context, list)]
    return {"chat": bool(chats), "prefill": any(messages[-1]["role"] == "assistant" for messages in chats)}


def _shards(
    documents: list[Document],
    leaves: Mapping[str, Leaf],
    measures: Sequence[Measure],
    writes: bool,
    conditions: Conditions,
) -> Iterator[Shard]:
    """A task of a group starts a shard, so that a larger limit finds the responses to a smaller one."""
    rolling = documents[0].requests[0].type == "loglikelihood_rolling"
    size = 8 if rolling else 64 if writes else 256
    runs = [list(run) for _, run in groupby(documents, lambda each: conditions.rules.shuffled or each.task)]
    pieces = [run[start : start + size] for run in runs for start in range(0, len(run), size)]
    for piece in [documents] if any(each.aggregation == "given" for each in measures) else pieces:
        items = [vars(document) | {"requests": list(map(set_fields, document.requests))} for document in piece]
        tasks = {name: set_fields(leaves[name]) for name in {document.task for document in piece}}
        yield Shard(Blob.of({"items": items, "tasks": tasks}), len(piece), f"instances {piece[0].id} to {piece[-1].id}")


def _notes(documents: Sequence[Document], measures: Sequence[Measure]) -> tuple[str, ...]:
    shots = sorted({document.shots for document in documents})
    given = ", ".join(measure.metric.name for measure in measures if measure.aggregation == "given")
    notes = (
        len(shots) > 1 and f"its tasks have their own numbers of demonstrations, from {shots[0]} to {shots[-1]}",
        given and f"computed by lm-eval from all instances at once, so with no interval and no verdict: {given}",
    )
    return tuple(note for note in notes if note)
