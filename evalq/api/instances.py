"""One job's instances and attempts."""

import os
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from evalq.api.lookup import Lookup, results_ledger
from evalq.api.selection import Filter, grid_of, nothing_matches
from evalq.errors import InputError, suggest
from evalq.options import checked
from evalq.options.evaluation import Selectors
from evalq.options.flags import Ks, Name, Names
from evalq.results.records.scores import Result
from evalq.results.verdicts.pairing import pair
from evalq.results.verdicts.wording import gain_of, matched
from evalq.scheduler.ledger import attempts, records
from evalq.scheduler.ledger.attempts import JobLog
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.queue.jobs import State
from evalq.settings import Settings
from evalq.tasks.records import Instance

if TYPE_CHECKING:
    import pandas


_SHARED = ("id", "row_id", "part", "prompt", "gold", "messages")


def _key_of(ledger: Ledger, lookup: Lookup, job: str) -> tuple[str, State] | None:
    """The job whose key starts with `job`, or None if that names a model."""
    if not re.fullmatch("[0-9a-f]{4,64}", job):
        return None
    if len(keys := records.job_keys(ledger, job)) > 1:
        raise InputError(f'More than one job has a key that starts with "{job}". Give more of it.')
    try:
        return keys.popitem() if keys or not lookup.models(job) else None
    except InputError:
        raise InputError(f'No job has a key that starts with "{job}". `evalq status --json` lists the keys.') from None


def logs(job: Name, *, task: Names = (), k: Ks = None) -> list[JobLog]:
    """The attempts and errors of a job, which is named by its key, or of all jobs of some models."""
    with results_ledger(Settings.load()) as ledger:
        lookup, given, wanted = Lookup(ledger), os.fspath(job), Filter({"task": task, "k": k})
        if found := _key_of(ledger, lookup, given):
            runs = records.runs_of_job(ledger, found[0])
        else:
            runs = records.runs_of(ledger, [alias for model in lookup.models(given) for alias in model.aliases])
        if not (chosen := [run_id for run_id, run in runs.items() if wanted.selects(run)]):
            raise InputError(f"No job of {given} matches. Leave out --task and --k to see them all.")
        return attempts.logs(ledger, chosen)


def find_job(ledger: Ledger, job: str, selectors: Selectors) -> str:
    """The key of the one job that `job` means: the start of a key, or a model."""
    lookup = Lookup(ledger)
    if found := _key_of(ledger, lookup, job):
        key, state = found
        if state != State.DONE:
            raise InputError(f"Job {key[:12]} is not done ({state}). `evalq logs {key[:12]}` says more.")
        return key
    return _one_cell(lookup, [job], selectors)[0].run.key


def _one_cell(lookup: Lookup, names: list[str], selectors: Selectors) -> list[Result]:
    """Each model's result, in the one cell that they share."""
    grid, _ = grid_of(lookup, models := [lookup.model(name) for name in names], selectors)
    shared = {cell: found for cell, found in grid.items() if all(model.label in found for model in models)}
    if not shared:
        raise nothing_matches(names)
    if len(shared) > 1:
        cells = ", ".join(f"{name} k={k}" for name, k in list(shared)[:12]) + (", ..." if len(shared) > 12 else "")
        raise InputError(f"That is {len(shared)} jobs ({cells}). Choose one with --task and --k.")
    results = [by_model[model.label] for by_model in shared.values() for model in models]
    for run in (result.run for result in results):
        if run.imported and not len(records.sample(lookup.ledger, run.key)):
            raise InputError(f"That job was imported without samples. {run.imported} writes them with --log_samples.")
    return results


def _read(ledger: Ledger, key: str, part: str | None) -> Iterator[Instance]:
    if records.is_pruned(ledger, key):
        raise InputError(f"The prompts and outputs of job {key[:12]} were pruned. Submit it again with --rerun.")
    if part is not None and part not in (parts := dict.fromkeys(filter(None, records.sample(ledger, key).parts))):
        raise InputError(
            f'That job has no part "{part}". {suggest(part, parts, "`evalq report --json` lists its parts.")}'
        )
    return (each for each in records.instances(ledger, key) if part in (None, each.part))


def is_model(given: str) -> bool:
    """Whether the ledger has a model of this name, and no benchmark."""
    with results_ledger(Settings.load()) as ledger:
        try:
            return given not in records.benchmarks(ledger) and bool(Lookup(ledger).models(given))
        except InputError:
            return False


def iter_instances(
    job: Name, *, wrong: bool = False, part: str | None = None, **selectors: Unpack[Selectors]
) -> Iterator[Instance]:
    with results_ledger(Settings.load()) as ledger:
        key = find_job(ledger, os.fspath(job), checked(Selectors, selectors))
        yield from (each for each in _read(ledger, key, part) if not wrong or each.correct is False)


def iter_pairs(
    base: Name,
    new: Name,
    *,
    lost: bool = False,
    gained: bool = False,
    wrong: bool = False,
    part: str | None = None,
    **selectors: Unpack[Selectors],
) -> Iterator[tuple[Instance, Instance, str]]:
    """Two models' instances side by side, each pair with "lost", "gained" or "same" on the metric of `compare`."""
    with results_ledger(Settings.load()) as ledger:
        results = _one_cell(Lookup(ledger), [os.fspath(base), os.fspath(new)], checked(Selectors, selectors))
        test, wanted = pair(results[0], results[1], partial(records.sample, ledger)), {"lost"} if lost else set[str]()
        if test.found is None:
            raise InputError(f"The two cannot be compared: {'; '.join(test.cell.notes)}.")
        wanted |= {"gained"} if gained else set()
        for before, after in matched(*(_read(ledger, result.run.key, part) for result in results)):
            gain = gain_of(test.cell, before, after)
            change = "gained" if gain > 0 else "lost" if gain < 0 else "same"
            if (change in wanted or not wanted) and not (wrong and after.correct is not False):
                yield before, after, change


def side_by_side(before: Instance, after: Instance, change: str) -> dict[str, Any]:
    shared = {name: getattr(after, name) for name in _SHARED} | {"change": change}
    sides = {"base": before, "new": after}
    return shared | {
        f"{side}_{name}": value
        for side, each in sides.items()
        for name, value in vars(each).items()
        if name not in _SHARED
    }


def instances(
    job: Name,
    new: Name | None = None,
    *,
    wrong: bool = False,
    lost: bool = False,
    gained: bool = False,
    part: str | None = None,
    **selectors: Unpack[Selectors],
) -> "pandas.DataFrame":
    """One row for each instance of a job, which is named by its key, or by a model with `task` and `k`.

    With a second model, a row has its `change`, and each model's fields as `base_output`, `new_output` and so on.
    """
    import pandas

    if new is not None:
        pairs, blank = (
            iter_pairs(job, new, lost=lost, gained=gained, wrong=wrong, part=part, **selectors),
            Instance("", "", "", None, None, None, 0),
        )
        return pandas.DataFrame([side_by_side(*each) for each in pairs], columns=list(side_by_side(blank, blank, "")))
    if lost or gained:
        raise InputError("Instances are lost or gained between two models. Name BASE and NEW.")
    rows = map(vars, iter_instances(job, wrong=wrong, part=part, **selectors))
    return pandas.DataFrame(list(rows), columns=list(Instance.__annotations__))
