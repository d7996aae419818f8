"""Makes lm-eval's task objects of configs: with their data to build requests, and without it to score."""

import inspect
import logging
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.task import ConfigurableTask
from lm_eval.tasks._yaml_loader import _load_module_with_cache

from evalq.errors import InputError
from evalq.tasks.harness import shipping
from evalq.tasks.harness.configs import Config, Function, from_text, with_functions
from evalq.tasks.harness.definition import Document, Leaf, row_of

Task = Any
Values = dict[tuple[str, str], Any]
"""What lm-eval gives for one document, by metric and filter."""

logging.getLogger("lm_eval").setLevel(logging.ERROR)


def _imported(function: Function) -> Any:
    path = Path(function.module)
    return getattr(_load_module_with_cache(path) if function.in_file else import_module(function.module), function.name)


def with_code(config: Config) -> Config:
    """A copy of the config that lm-eval can take. This runs the files that it names."""
    resolved: Config = with_functions(config, _imported)
    metadata = resolved.get("metadata", {})
    return resolved | {"metadata": metadata if isinstance(metadata, dict) else {"_metadata": metadata}}


def construct(config: Config, **overridden: Any) -> Task:
    """The task of a config from `with_code`. `overridden` take the place of its class's attributes."""
    kind = config.get("class", ConfigurableTask)
    if not (isinstance(kind, type) and issubclass(kind, ConfigurableTask)):
        raise InputError(f"The class of {config['task']} is no ConfigurableTask. Derive it from that one.")
    takes_config = "config" in inspect.signature(kind).parameters
    task = type(kind.__name__, (kind,), overridden)(**{"config": config} if takes_config else {})
    task.config.task = config["task"]
    return task


class _FirstRow(list[Any]):
    """As much of a data set as lm-eval's constructor looks at."""

    features: dict[str, None]


def without_data(leaf: Leaf, root: Path) -> Task:
    """A task that can score. `root` is where the job's own files lie."""
    rows = _FirstRow([row_of(leaf.first_row)])
    rows.features = dict.fromkeys(leaf.features)
    config = with_code(with_functions(from_text(leaf.config), lambda function: shipping.absolute(function, root)))
    task = construct(config, download=lambda *_: None, fewshot_docs=lambda _: None, eval_docs=rows)
    task.multiple_input, task.multiple_target = leaf.multiple_input, leaf.multiple_target
    return task


def filtered(task: Task, documents: Sequence[Document], responses: Sequence[Sequence[list[Any]]]) -> list[list[Any]]:
    """For each document, its requests as lm-eval's instances, with their responses under every filter."""
    instances = [
        [
            Instance(request.type, row_of(document.row), (), at, (document.task, document.number, request.repeats), got)
            for at, (request, got) in enumerate(zip(document.requests, of_document, strict=True))
        ]
        for document, of_document in zip(documents, responses, strict=True)
    ]
    task._instances = [instance for of_document in instances for instance in of_document]
    task.apply_filters()
    return instances


def values_of(task: Task, document: Document, instances: Sequence[Any]) -> Values:
    """Scores the frozen document, never a second reading of the data, which may be shuffled anew."""
    return {
        (metric, name): value
        for name in instances[0].filtered_resps
        for metric, value in task.process_results(
            row_of(document.row), [instance.filtered_resps[name] for instance in instances]
        ).items()
    }
