"""The models in the ledger: listing, renaming and forgetting them."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from fnmatch import fnmatchcase

from evalq.api.lookup import Lookup, results_ledger
from evalq.errors import InputError
from evalq.home import Say, log
from evalq.options.flags import Name, listed
from evalq.scheduler.ledger import inventory
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.inventory import Forgotten
from evalq.scheduler.models import names
from evalq.scheduler.models.names import KnownModel
from evalq.settings import Settings
from evalq.submitting.local_services import LocalServices


def models(
    *given: Name,
    series: str | None = None,
    tags: Mapping[str, str] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[KnownModel]:
    """The models that are named, or all, by series and step. A series and a tag's value may be patterns.

    `since` and `until` bound the time of a model's latest submission.
    """
    with results_ledger(Settings.load()) as ledger:
        lookup = Lookup(ledger)
        wanted = {model.name for text in listed(given) for model in lookup.meant(text)[0]}
    merged: dict[tuple[str, str], KnownModel] = {}
    for model in lookup.known:  # it may have been submitted from several copies
        earlier = merged.pop((model.name, model.fingerprint), replace(model, results=0))
        both = replace(model, tags=earlier.tags | model.tags, results=earlier.results + model.results)
        merged[model.name, model.fingerprint] = both

    def matches(text: object, pattern: str) -> bool:
        return text is not None and (text == pattern or fnmatchcase(str(text), pattern))

    return [
        model
        for model in sorted(names.current(list(merged.values())), key=names.in_training_order)
        if (not given or model.name in wanted)
        and (series is None or matches(model.series, series))
        and all(matches(model.tags.get(name), value) for name, value in (tags or {}).items())
        and (since is None or model.submitted >= since.timestamp())
        and (until is None or model.submitted < until.timestamp())
    ]


def update_mlflow(settings: Settings, ledger: Ledger, say: Say) -> None:
    with LocalServices(settings, ledger, ()) as services:
        if error := services.publish(None):
            say(f"MLflow lags behind ({error}). A worker or the next submit catches up.")


def _new_names(found: Sequence[KnownModel], old: str, new: str) -> list[tuple[KnownModel, str, str | None]]:
    """The checkpoints of a series keep their last part, and `new` takes the place of the series."""
    series = {model.series for model in found}
    if len(series) > 1 or None in series:
        raise InputError(f"{old} is {len(found)} models that are not of one series. Rename one model or one series.")
    return [
        (model, new + rest if (rest := model.name.removeprefix(str(model.series))).startswith("/") else model.name, new)
        for model in found
    ]


def rename(old: Name, new: str, *, say: Say = log) -> dict[str, str]:
    """Rename a model, or a series with its checkpoints, in the ledger and in MLflow. Returns each name's new one."""
    names.check_name(new)
    with results_ledger(settings := Settings.load()) as ledger:
        lookup, given = Lookup(ledger), os.fspath(old)
        found, is_group = lookup.meant(given)
        if is_group and (len(found) > 1 or not names.is_pattern(given)):
            found = [model for model in lookup.known if model.name in {each.name for each in found}]
            changes = _new_names(found, given, new.rstrip("/"))
        else:
            changes = [(model, new, model.series) for model in lookup.models(given)[0].aliases]
        weights = defaultdict(set)
        for model, name, _ in changes:
            names.check_name(name)
            weights[name].add(model.fingerprint)
        for other in names.current(lookup.known):
            if other.name in weights and other.fingerprint not in weights[other.name]:
                raise InputError(
                    f"{other.name} is another model, from {other.source}. Rename or forget that one first."
                )
        inventory.rename(ledger, changes)
        update_mlflow(settings, ledger, say)
    return {model.name: name for model, name, _ in changes}


def _to_forget(ledger: Ledger, given: str) -> list[KnownModel]:
    """The models that `given` stands for. Hidden ones count only if it stands for none that is listed."""
    try:
        found = Lookup(ledger).models(given)
    except InputError:
        found = Lookup(ledger, hidden=True).models(given)
    return [alias for each in found for alias in each.aliases]


def forget(model: Name, *more: Name, dry_run: bool = False, say: Say = log) -> Forgotten:
    """Delete models' results from the ledger and from MLflow, but for what other models and `watch` need.

    A name means the weights that `models` lists under it. With `dry_run`, only say what would go.
    """
    with results_ledger(settings := Settings.load()) as ledger:
        doomed = [each for given in listed([model, *more]) for each in _to_forget(ledger, given)]
        forgotten = inventory.forget(ledger, sorted(doomed, key=names.in_training_order), dry_run=dry_run)
        if not dry_run:
            update_mlflow(settings, ledger, say)
    return forgotten
