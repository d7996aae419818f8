"""The options that say what to evaluate and how, and those that select stored results."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal, TypedDict

from evalq.options.flags import Flag, Ks, Name, Names, listed, listed_ks, read_ks, read_tags, split_at_commas
from evalq.tasks.builtin import suite_names

ProtocolName = Literal["fast", "paper", "harness"]
Dtype = Literal["float32", "float16", "bfloat16"]

WORK, CHAT, MODEL, RUNNING = "What to evaluate", "Chat and sampling", "The model", "Running"
_SUITES = f"{', '.join(suite_names())}; one of evalq.toml; or a file or folder."
_TASKS = "A benchmark, suite/table, openml:ID, file.csv:Target or task.yaml. Several go as a,b."


class Configured(TypedDict, total=False):
    config: Annotated[
        Name | None, Flag("The team's file. By default the nearest evalq.toml.", "FILE", WORK, str, clean=os.fspath)
    ]


class Tasks(Configured, total=False):
    """Which benchmarks are meant."""

    suite: Annotated[Names, Flag(_SUITES, "SUITE", WORK, list[str], clean=split_at_commas)]
    task: Annotated[Names, Flag(_TASKS, "TASK", WORK, list[str], clean=split_at_commas)]


class Drawing(TypedDict, total=False):
    """How a benchmark's rows become instances."""

    seed: Annotated[int | None, Flag("Picks instances, shots and samples. 1234 by default.", "N", WORK)]
    protocol: Annotated[ProtocolName | None, Flag("fast (the default), paper or harness.", "NAME", WORK, str)]


class Encoding(TypedDict, total=False):
    encoding: Annotated[str | None, Flag("That of data files which are not in Unicode.", "NAME", WORK)]


class Reading(Drawing, Encoding, total=False):
    """All that a look at a benchmark's data takes."""


class Cells(Tasks, Drawing, total=False):
    k: Annotated[
        Ks, Flag("Numbers of demonstrations, as in 0,1,8 or 0..16.", "K,K", WORK, list[str], read_ks, listed_ks)
    ]
    limit: Annotated[int | None, Flag("Instances of each benchmark, or rows of each table.", "N", WORK)]


class Selectors(Cells, total=False):
    """Which stored results a command reads."""

    chat_template: Annotated[bool | None, Flag("Only results with a chat template, or without.", panel=WORK)]
    dtype: Annotated[str | None, Flag("Only results in this dtype.", "DTYPE", WORK)]
    data_hash: Annotated[
        Names, Flag("Only this version of a task, as a report names it.", "HASH", WORK, list[str], clean=listed)
    ]


class Devices(TypedDict, total=False):
    gpus: Annotated[str | None, Flag("all, none, or numbers as in 0,2. By default the idle ones.", "GPUS", RUNNING)]


class Evaluation(Cells, Encoding, Devices, total=False):
    """The options of every command that queues jobs."""

    max_length: Annotated[int | None, Flag("The context length in tokens, at most the model's.", "N", WORK)]
    terminator: Annotated[str | None, Flag("What ends a table's label.", "TEXT", WORK)]
    rank_labels: Annotated[bool, Flag("On tables, also rank the labels by likelihood.", panel=WORK)]

    chat_template: Annotated[bool, Flag("Give demonstrations as turns of a chat.", panel=CHAT)]
    system: Annotated[str | None, Flag("A system prompt. Implies --chat-template.", "TEXT", CHAT)]
    thinking: Annotated[bool | None, Flag("Let the model think first. Implies --chat-template.", panel=CHAT)]
    max_tokens: Annotated[int | None, Flag("The longest output, its thought included.", "N", CHAT)]
    temperature: Annotated[float | None, Flag("0, the default, is greedy.", "T", CHAT)]
    top_p: Annotated[float | None, Flag("InstanceStats from the likeliest tokens, up to this share.", "P", CHAT)]
    top_k: Annotated[int | None, Flag("Sample from this many of the likeliest tokens.", "N", CHAT)]
    presence_penalty: Annotated[float | None, Flag("Taken from the logits of tokens already written.", "P", CHAT)]
    reasoning_effort: Annotated[str | None, Flag("none, low, medium, high and so on. Implies a chat.", "EFFORT", CHAT)]
    sampling: Annotated[str | None, Flag("`model`: as each generation_config.json recommends.", "model", CHAT)]
    samples: Annotated[int | None, Flag("Outputs an instance, for pass@k and a vote.", "N", CHAT)]

    judge: Annotated[Name | None, Flag("The model that grades judged tasks.", "MODEL", MODEL, str, clean=os.fspath)]
    judge_base_url: Annotated[str | None, Flag("Its server, if not that of --base-url.", "URL", MODEL)]
    backend: Annotated[str, Flag("transformers (the default) or vllm.", "NAME", MODEL)]
    base_url: Annotated[str | None, Flag("The server of openai:NAME. OPENAI_BASE_URL by default.", "URL", MODEL)]
    dtype: Annotated[Dtype | None, Flag("float32, float16 or bfloat16.", "DTYPE", MODEL, str)]
    tokenizer: Annotated[
        Name | None, Flag("A folder or hub id, if not the model's own.", "SOURCE", MODEL, str, clean=os.fspath)
    ]
    trust_remote_code: Annotated[bool, Flag("Run the model's own code, where workers allow it.", panel=MODEL)]
    series: Annotated[str | None, Flag("The training run that it belongs to.", "NAME", MODEL)]
    tags: Annotated[
        Mapping[str, str] | None,
        Flag("A tag for its MLflow runs.", "KEY=VALUE", MODEL, list[str], read_tags, dict, "--tag"),
    ]

    queue: Annotated[str, Flag("Which workers of a cluster take the jobs.", "NAME", RUNNING)]
    priority: Annotated[int, Flag("A higher one runs first. 0 by default.", "N", RUNNING)]
    allow_code_execution: Annotated[bool, Flag("Run code that the model writes, to score it.", panel=RUNNING)]


class Rerun(TypedDict, total=False):
    rerun: Annotated[bool, Flag("Compute finished jobs again.", panel=RUNNING)]


class SubmitOptions(Evaluation, Rerun, total=False):
    name: Annotated[Names, Flag("A name for each --model.", "NAME", MODEL, list[str], clean=listed)]
    step: Annotated[int | None, Flag("Its training step.", "N", MODEL)]
