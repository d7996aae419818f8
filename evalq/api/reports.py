"""`report`, its card, and `scores`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from evalq.api.lookup import Lookup, results_ledger
from evalq.api.selection import nothing_matches, selected
from evalq.errors import InputError
from evalq.home import ledger_of
from evalq.options import checked
from evalq.options.evaluation import Selectors
from evalq.options.flags import Name, listed
from evalq.results.records.choose import choose, not_chosen, passed_over
from evalq.results.reports.card.claims import read_claims
from evalq.results.reports.card.formats import CardOutput
from evalq.results.reports.card.gaps import gaps_of
from evalq.results.reports.card.table import Card
from evalq.results.reports.frame import scores_frame
from evalq.results.reports.report import Report
from evalq.results.verdicts.pairing import Pair
from evalq.results.verdicts.pairing import compare as compare_pairs
from evalq.results.verdicts.verdict import Cell, Thresholds
from evalq.scheduler.ledger import records
from evalq.settings import Settings

if TYPE_CHECKING:
    import pandas


def report(*models: Name, **selectors: Unpack[Selectors]) -> Report:
    """Each of `models` is a name, folder, hub id or fingerprint, a series, or a pattern. With none, all are reported.

    Models that are named show the largest runs that they have in common. Otherwise each shows its own largest.
    """
    selectors = checked(Selectors, selectors)
    with results_ledger(settings := Settings.load()) as ledger:
        lookup = Lookup(ledger)
        if not (named := lookup.all_of(listed(models))):
            raise InputError("No job has finished yet. Start with `evalq submit`.")
        results, notes = selected(lookup, named, selectors)
        if not (grid := choose(results, in_common=bool(models))):
            raise nothing_matches(listed(models) or list(results))
        grid = {
            cell: {model: records.with_clean(ledger, r) for model, r in by_model.items()}
            for cell, by_model in grid.items()
        }
    shown = [label for label, found in results.items() if found or label in listed(models)]
    others = tuple(not_chosen(results, grid))
    return Report(tuple(shown), grid, (*notes, *passed_over(results, grid)), others, partial(_paired_test, settings))


def card(*models: Name, published: Path | None = None, **selectors: Unpack[Selectors]) -> CardOutput:
    """The table of a model card, with the named models in their order, or all by rank. `published` is a table too."""
    claims, found = read_claims(published) if published else None, report(*models, **selectors)
    with ledger_of(Settings.load()) as ledger:
        definitions = records.definitions(ledger, {result.run.key for _, result in found.results})
    table = Card(found, found.models if models else tuple(found.ranking), definitions)
    return CardOutput(table, None if claims is None else gaps_of(table, claims))


def _paired_test(settings: Settings, pairs: Sequence[Pair], gate: Thresholds) -> tuple[Cell, ...]:
    with ledger_of(settings) as ledger:
        return compare_pairs(pairs, partial(records.sample, ledger), gate)


def scores(*models: Name, parts: bool = False, **selectors: Unpack[Selectors]) -> "pandas.DataFrame":
    """One row for each model, benchmark, k and metric, with the columns of the SQL view `scores`.

    With `parts`, a row for each subject, table or language follows.
    """
    return scores_frame(report(*models, **selectors), parts=parts)
