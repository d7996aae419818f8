"""The commands that give a report's results again, and the options that select one result among several."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath

from evalq.results.records.scores import NO_DTYPE, Run
from evalq.results.verdicts.verdict import Thresholds
from evalq.tasks.packing import set_fields

Arguments = tuple[str, ...]
_LINE = 180  # characters, up to which a command takes further models


def _option(name: str, value: object) -> Arguments:
    flag = name.replace("_", "-")
    return (f"--{flag}",) if value is True else (f"--no-{flag}",) if value is False else (f"--{flag}", str(value))


def _naming(run: Run) -> tuple[str, str | None, int | None]:
    """The name, series and step that follow from the source alone."""
    folder = PurePath(run.source)
    if folder.is_absolute() and re.fullmatch(rf"(checkpoint|step|global_step)[-_]?0*{run.step}", folder.name):
        return f"{folder.parent.name}/{folder.name}", folder.parent.name, run.step
    return folder.name if folder.is_absolute() else run.source, None, None


def _model(run: Run) -> Arguments:
    return "--model", run.source, *(() if run.model == _naming(run)[0] else ("--name", run.model))


def _settings(run: Run) -> Arguments:
    given: dict[str, object] = {"dtype": run.dtype} if run.dtype != NO_DTYPE else {}
    given |= set_fields(replace(run.conditions, judge=None))  # that is the judge's identity; `flags` has its name
    _, series, step = _naming(run)
    given |= {"series": run.series} if run.series not in (None, series) else {}
    given |= {"step": run.step} if run.step not in (None, step) else {}
    return *run.flags, *(word for name, value in given.items() for word in _option(name, value))


def commands(runs: Iterable[Run]) -> list[str]:
    """Few commands that make these jobs and no others: values of k are joined, then tasks, then models."""
    ks: dict[tuple[Arguments, Arguments, Arguments], set[int]] = defaultdict(set)
    for run in (run for run in runs if not run.imported):
        task = ("--task", run.project_path) if run.project_path else run.selector
        ks[_model(run), _settings(run), task].add(run.k)
    tasks: dict[tuple[Arguments, Arguments], list[str]] = defaultdict(list)
    for (model, settings, task), values in ks.items():
        tasks[model, (*settings, "--k", ",".join(map(str, sorted(values))))] += task
    models: dict[tuple[Arguments, int], list[Arguments]] = defaultdict(list)
    for (model, settings), selected in tasks.items():
        # --name goes with all of a command's models or with none, and --step with one model.
        batches = models[(*settings, *selected), len(model)]
        if batches and "--step" not in settings and len(" ".join([*batches[-1], *model, *settings, *selected])) < _LINE:
            batches[-1] += model
        else:
            batches.append(model)
    lines = (["evalq", "submit", *named, *rest] for (rest, _), batches in models.items() for named in batches)
    return [" ".join(map(quoted, line)) for line in lines]


def comparison_commands(pairs: Mapping[tuple[str, str], Sequence[Run]], thresholds: Thresholds) -> list[str]:
    """The commands that evaluate both sides and then compare them. `pairs` has the runs of each BASE and NEW."""
    changed = (name for name in ("max_drop", "alpha") if getattr(thresholds, name) != getattr(Thresholds(), name))
    options = [word for name in changed for word in _option(name, getattr(thresholds, name))]
    lines = []
    for (base, new), runs in pairs.items():
        ks = {run.benchmark: {other.k for other in runs if other.benchmark == run.benchmark} for run in runs}
        tasks = [word for name in ks for word in ("--task", name)]
        alike = len(set(map(frozenset, ks.values()))) == 1  # --k holds for every task
        values = ["--k", ",".join(map(str, sorted({run.k for run in runs})))] if alike else []
        lines.append(["evalq", "compare", base, new, *tasks, *values, *options])
    return [*commands(run for runs in pairs.values() for run in runs), *(" ".join(map(quoted, line)) for line in lines)]


def quoted(word: str) -> str:
    """For a shell. A tab or a line break is spelled out, since it would not survive being printed and copied."""
    if word.isprintable():
        return shlex.quote(word)
    return (
        "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\x{b:02x}" for b in os.fsencode(word)) + "'"
    )


def selectable(run: Run) -> dict[str, object]:
    """The settings that have an option of their own in `report` and `compare`. --data-hash covers all others."""
    names = ("chat_template", "protocol", "limit", "seed")
    return {name: getattr(run.conditions, name) for name in names} | {"dtype": run.dtype}


def selecting(run: Run, others: Sequence[Run]) -> str:
    """The options of `report` and `compare` that pick `run` from among the same model's `others` in its cell."""
    words: list[str] = []
    for name, value in selectable(run).items():
        if value is not None and len(left := [o for o in others if selectable(o)[name] == value]) < len(others):
            words, others = [*words, *_option(name, value)], left
    return " ".join(words + (["--data-hash", run.data[:8]] if others else []))
