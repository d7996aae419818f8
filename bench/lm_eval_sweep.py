"""Does the bridge give lm-eval's requests and scores? Both run each task with one scripted model, and no network.

    python -m bench.lm_eval_sweep real DATA [--part 1/4]   every task whose rows are in the folder DATA
    python -m bench.lm_eval_sweep written [--each 3]       some tasks of every folder, on model-written rows
    python -m bench.lm_eval_sweep groups                   the members and settings of every group and tag

A task runs as its file has it, and again with two demonstrations in a chat. It exits 1 if any differs.
"""

import argparse
import io
import logging
import os
import signal
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from bench import lm_eval_rows
from evalq.errors import EvalqError, describe
from evalq.tasks.harness import finding, index
from evalq.tasks.harness.configs import Config, Function, Reader, with_functions
from evalq.tasks.harness.installed import PREFIX, tasks_folder
from tests.support import lm_eval_oracle as oracle

_WAYS: tuple[dict[str, Any], ...] = ({}, {"k": 2, "chat": True})
_SECONDS = 30


def _isolate() -> None:
    """Some of lm-eval's tasks download a model or start a program when they are imported."""
    os.environ |= {"HF_HUB_OFFLINE": "1", "TQDM_DISABLE": "1", "DISABLE_MULTIPROC": "1"}
    import lm_eval.evaluator  # noqa: F401
    import sklearn.metrics  # noqa: F401

    def refuse(event: str, arguments: object) -> None:
        if event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "os.system"):
            raise OSError("the sweep allows no network and no programs")

    def give_up(*_: object) -> None:
        raise TimeoutError(f"over {_SECONDS} seconds")

    sys.addaudithook(refuse)
    signal.signal(signal.SIGALRM, give_up)
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")


def _manager() -> Any:
    from lm_eval.tasks import TaskManager

    manager = TaskManager()
    ours = {name: entry.file for name, entry in index.built_in().items()}
    assert ours == {name: str(entry.yaml_path or "") for name, entry in manager.task_index.items()}
    return manager


def _splits(config: Config, test: lm_eval_rows.Rows, pool: lm_eval_rows.Rows) -> Any:
    import datasets

    drawn = config.get("training_split"), config.get("fewshot_split"), (config.get("fewshot_config") or {}).get("split")
    splits = dict.fromkeys(filter(None, ("train", config.get("validation_split"), *drawn)), pool)
    splits[config.get("test_split") or config.get("validation_split") or "validation"] = test
    return datasets.DatasetDict({name: datasets.Dataset.from_list(rows) for name, rows in splits.items()})


def _compare(manager: Any, name: str, config: Config, candidates: Iterable[Any]) -> tuple[str, str]:
    """How the task fared, and why. The first of the `candidates` rows on which lm-eval runs are used."""
    works, cause = finding.named(PREFIX + name), "no rows"
    if refusal := works[0].benchmark.refusal:  # type: ignore[attr-defined]
        return "refused", refusal
    for rows in candidates:
        ran = 0
        with mock.patch("datasets.load_dataset", lambda *_, rows=rows, **__: _splits(config, *rows)):
            for way in _WAYS:
                model = oracle.Model()
                try:
                    theirs = oracle.in_lm_eval(manager, name, model, **way)
                except (ImportError, OSError) as error:
                    return "lm-eval fails", describe(error)
                except (Exception, SystemExit) as error:
                    cause = describe(error)
                    break
                try:
                    found, _ = oracle.differences(works, model, *theirs, **way)
                except EvalqError as error:
                    return "refused", describe(error)
                if found:
                    return "DIFFERS", f"{way}: {found[0]}"
                ran += 1
        if ran:
            return "equal", "" if ran == len(_WAYS) else f"lm-eval fails at k = 2 in a chat: {cause}"
    return "lm-eval fails", cause


def _folder(entry: index.Entry) -> str:
    return Path(entry.file).relative_to(tasks_folder()).parts[0]


def sweep(options: argparse.Namespace) -> bool:
    read, by_folder = Reader(), defaultdict(list)
    for name, entry in index.built_in().items():
        if entry.kind == "task":
            has_rows = options.data and lm_eval_rows.real(options.data, read(Path(entry.file)))
            by_folder[_folder(entry)] += [name] if has_rows or options.mode == "written" else []
    each = options.each if options.mode == "written" else 10**6
    names = [name for found in by_folder.values() for name in found[:: -(-len(found) // each) or 1]]
    part, parts = map(int, options.part.split("/"))
    manager, tally, folders = _manager(), Counter[str](), set()
    for name in names[part - 1 :: parts]:
        config = read(Path((entry := index.built_in()[name]).file))
        rows = [lm_eval_rows.real(options.data, config)] if options.data else lm_eval_rows.written(config)
        signal.alarm(_SECONDS)
        with oracle.in_this_process(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            verdict, why = _compare(manager, name, config, rows)
        signal.alarm(0)
        tally[verdict] += 1
        folders |= {_folder(entry)} if verdict == "equal" else set()
        print(verdict, _folder(entry), name, why[:200], sep="\t", flush=True)
    print(f"{dict(tally)}; the equal ones are in {len(folders)} folders")
    return "DIFFERS" not in tally


def groups() -> bool:
    """lm-eval's factory is given tasks that only keep their config, so nothing is imported or loaded."""
    from lm_eval.api.task import Task
    from lm_eval.tasks import _factory, _yaml_loader

    class Kept(SimpleNamespace):
        def __init__(self, config: Config) -> None:
            super().__init__(config=config, task_name=config["task"])

    def plain(config: Config) -> Config:
        named: Config = with_functions(config, lambda function: function.name)
        return {key: value for key, value in named.items() if key not in ("metadata", "tag", "group", "task_list")}

    Task.register(Kept)
    manager, tally = _manager(), Counter[str]()
    with (
        mock.patch.object(_factory, "ConfigurableTask", Kept),
        mock.patch.object(_factory, "_ctor_accepts_config", lambda kind: True),
        mock.patch.object(_yaml_loader, "_import_func_in_yml", lambda name, _: Function("", name.rpartition(".")[2])),
        mock.patch.object(Function, "__call__", lambda self, config: Kept(config), create=True),
    ):
        for name in (name for name, entry in index.built_in().items() if entry.kind != "task"):
            try:
                ours = {k: v for work in finding.named(PREFIX + name) for k, v in work.benchmark.scored.tasks.items()}  # type: ignore[attr-defined]
                theirs = {key: plain(task.config) for key, task in manager.load([name])["tasks"].items()}
                verdict, why = "equal" if theirs == {k: plain(v) for k, v in ours.items()} else "DIFFERS", ""
                if any(index.built_in()[key].kind != "task" for key in theirs.keys() & index.built_in().keys()):
                    verdict, why = "lm-eval fails", "it gives a group's tasks the group's name, and keeps only the last"
            except EvalqError as error:
                verdict, why = "refused", describe(error)
            except TypeError as error:
                verdict, why = "lm-eval fails", describe(error)
            tally[verdict] += 1
            print(verdict, name, why[:200], sep="\t", flush=True)
    print(dict(tally))
    return "DIFFERS" not in tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=("real", "written", "groups"))
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--each", type=int, default=3, help="tasks of each folder")
    parser.add_argument("--part", default="1/1", help="run only this share of the tasks")
    options = parser.parse_args()
    if (options.mode == "real") != bool(options.data):
        parser.error("a data folder goes with `real`, and only with that")
    _isolate()
    sys.exit(not (groups() if options.mode == "groups" else sweep(options)))


if __name__ == "__main__":
    main()
