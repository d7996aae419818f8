"""From what a user names to the models in the ledger and their results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from evalq.errors import InputError
from evalq.home import ledger_of
from evalq.results.display import listing
from evalq.results.records.scores import Result
from evalq.scheduler.ledger import inventory, records
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.models import names
from evalq.scheduler.models.names import KnownModel
from evalq.scheduler.publishing.deletions import hide_deleted
from evalq.settings import Settings


@contextmanager
def results_ledger(settings: Settings) -> Iterator[Ledger]:
    """The ledger, with those results hidden whose runs were deleted in MLflow."""
    with ledger_of(settings) as ledger:
        hide_deleted(settings, ledger)
        yield ledger


@dataclass(frozen=True)
class Named:
    """A model as a command shows it. A folder or a fingerprint may have gone by several names."""

    label: str
    aliases: Sequence[KnownModel]
    note: str | None = None


class Lookup:
    def __init__(self, ledger: Ledger, *, hidden: bool = False) -> None:
        self.ledger, self._hidden = ledger, hidden
        self.known = inventory.known(ledger, hidden=hidden)

    def meant(self, given: str) -> tuple[list[KnownModel], bool]:
        try:
            return names.meant(self.known, given)
        except InputError:
            if self._hidden:
                raise
            names.meant(inventory.known(self.ledger, hidden=True), given)
            raise InputError(
                f"{given} was forgotten, or its runs were deleted in MLflow. Submit it again to have it back."
            ) from None

    def models(self, given: str) -> list[Named]:
        """One model keeps the label that it was given. Those of a series or a pattern have their names."""
        found, is_group = self.meant(given)
        if is_group:
            return [Named(model.name, [model]) for model in found]
        count, latest = len({model.fingerprint for model in found}), found[-1].fingerprint
        note = f"{given} has had {count} sets of weights; this is the latest, {latest[:12]}." if count > 1 else None
        return [Named(given, [model for model in found if model.fingerprint == latest], note)]

    def all_of(self, given: Sequence[str]) -> list[Named]:
        """Each model once. With none given, every model that has a result, the earliest first."""
        if given:
            return list({model.label: model for text in given for model in self.models(text)}.values())
        by_name = defaultdict(list)
        for model in self.known:
            by_name[model.name].append(model)
        return [
            self.models(name)[0] if len(found) > 1 else Named(name, found)
            for name, found in by_name.items()
            if any(model.results for model in found)
        ]

    def model(self, given: str) -> Named:
        first, *others = found = self.models(given)
        if others:
            raise InputError(f"{given} is {len(found)} models ({listing(m.label for m in found)}). Name one of them.")
        return first

    def seeds(self, given: Sequence[str]) -> list[list[Named]]:
        """For each side of a comparison, one model of each training run."""
        sides = [{model.aliases[-1].name: model for model in self.models(text)} for text in given]
        chosen = names.seeds(*([model.aliases[-1] for model in side.values()] for side in sides))
        weights = [model.fingerprint for side in chosen for model in side]
        twice = [model.name for side in chosen for model in side if weights.count(model.fingerprint) > 1]
        if twice and len(weights) > 2:
            raise InputError(f"Both sides have the weights of {listing(twice)}. Give each side seeds of its own.")
        return [[side[model.name] for model in models] for side, models in zip(sides, chosen, strict=True)]

    def results(self, models: Sequence[Named]) -> dict[str, dict[str, Result]]:
        """By label, then by run id."""
        labels = defaultdict(list)
        for model in models:
            for alias in model.aliases:
                labels[alias.name, alias.fingerprint].append(model.label)
        aliases = [alias for model in models for alias in model.aliases]
        found: dict[str, dict[str, Result]] = {model.label: {} for model in models}
        pending = {(e.run.model, e.run.fingerprint, e.run.cell): e for e in records.unfinished_of(self.ledger, aliases)}
        for run_id, result in records.results_of(self.ledger, aliases, hidden=self._hidden).items():
            later = pending.get((result.run.model, result.run.fingerprint, result.run.cell))
            if later and later.submitted > result.submitted and not later.run.has_version_of(result.run):
                why = f"this is of an earlier version of the task; the job of the last one is {later.state}"
                result = replace(result, outdated=why)
            for label in labels[result.run.model, result.run.fingerprint]:
                found[label][run_id] = result
        return found


def baseline_results(ledger: Ledger, given: str) -> dict[str, Result]:
    """By run id, those of one model, hidden or not."""
    lookup = Lookup(ledger, hidden=True)
    model = lookup.model(given)
    return lookup.results([model])[model.label]
