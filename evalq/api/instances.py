"""One job's instances and attempts."""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Unpack

from evalq.api.lookup import Lookup, results_ledger
from evalq.api.selection import Filter, grid_of, nothing_matches
from evalq.errors import InputError
from evalq.options import checked
from evalq.options.evaluation import Selectors
from evalq.options.flags import Ks, Name, Names
from evalq.scheduler.ledger import attempts, records
from evalq.scheduler.ledger.attempts import JobLog
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.queue.jobs import State
from evalq.settings import Settings
from evalq.tasks.records import Instance

if TYPE_CHECKING:
    import pandas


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
    grid, _ = grid_of(lookup, [model := lookup.model(job)], selectors)
    if not grid:
        raise nothing_matches([job])
    if len(grid) > 1:
        cells = ", ".join(f"{name} k={k}" for name, k in list(grid)[:12]) + (", ..." if len(grid) > 12 else "")
        raise InputError(f"That is {len(grid)} jobs ({cells}). Choose one with --task and --k.")
    run = next(iter(grid.values()))[model.label].run
    if run.imported and not len(records.sample(ledger, run.key)):
        raise InputError(f"That job was imported without samples. {run.imported} writes them with --log_samples.")
    return run.key


def iter_instances(job: Name, *, wrong: bool = False, **selectors: Unpack[Selectors]) -> Iterator[Instance]:
    with results_ledger(Settings.load()) as ledger:
        key = find_job(ledger, os.fspath(job), checked(Selectors, selectors))
        if records.is_pruned(ledger, key):
            raise InputError(f"The prompts and outputs of job {key[:12]} were pruned. Submit it again with --rerun.")
        yield from (each for each in records.instances(ledger, key) if not wrong or each.correct is False)


def instances(job: Name, *, wrong: bool = False, **selectors: Unpack[Selectors]) -> "pandas.DataFrame":
    """One row for each instance of a job, which is named by its key, or by a model with `task` and `k`."""
    import pandas

    rows = map(vars, iter_instances(job, wrong=wrong, **selectors))
    return pandas.DataFrame(list(rows), columns=list(Instance.__annotations__))
