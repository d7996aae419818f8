"""`compare` and `best`."""

from dataclasses import replace
from functools import partial
from typing import Unpack

from evalq.api.lookup import Lookup, results_ledger
from evalq.api.selection import grid_of, nothing_matches, untested
from evalq.home import ledger_of
from evalq.options import checked, part
from evalq.options.evaluation import Selectors
from evalq.options.flags import Name, listed
from evalq.options.verdicts import BestOptions, CompareOptions, Significance
from evalq.results.display import listing
from evalq.results.verdicts.best import Best, choose_best
from evalq.results.verdicts.pairing import compare as compare_pairs
from evalq.results.verdicts.recipes import WITH_SEEDS, WITHOUT_SEEDS, RecipeComparison, compare_recipes
from evalq.results.verdicts.verdict import Comparison, Test, Thresholds, judge
from evalq.scheduler.ledger import records
from evalq.settings import Settings
from evalq.submitting.options import thresholds_of


def best(series: Name, *more: Name, **options: Unpack[BestOptions]) -> Best:
    """The best checkpoint of a series, or the best of any models, and those that cannot be told from it."""
    options = checked(BestOptions, options)
    given, alpha = listed([series, *more]), Thresholds(**part(Significance, options)).alpha
    with results_ledger(Settings.load()) as ledger:
        lookup = Lookup(ledger)
        grid, notes = grid_of(lookup, models := lookup.all_of(given), part(Selectors, options))
        if not grid:
            raise nothing_matches(given)
        found = choose_best(grid, [model.label for model in models], partial(records.sample, ledger), alpha)
    return replace(found, notes=(*found.notes, *notes))


def compare(base: Name, new: Name, **options: Unpack[CompareOptions]) -> Comparison:
    """Test `new` against `base` in every cell that `base` has. A regression is a verdict, not an exception.

    A series stands for its last checkpoint. A pattern that matches several training runs stands for their recipe.
    """
    options = checked(CompareOptions, options)
    selectors, given = part(Selectors, options), listed([base, new])
    with results_ledger(Settings.load()) as ledger:
        lookup, load = Lookup(ledger), partial(records.sample, ledger)
        thresholds, sides = thresholds_of(options, records.benchmarks(ledger)), lookup.seeds(given)
        grid, notes = grid_of(lookup, [model for side in sides for model in side], selectors)
        bases, news = (tuple(model.label for model in side) for side in sides)
        lacking = judge([Test(cell) for cell in untested(lookup, sides[0], grid, selectors)], thresholds)
        if not lacking and not any(model in by_model for model in bases for by_model in grid.values()):
            raise nothing_matches(given[:1])
        if len(bases) + len(news) > 2:
            listings = [f"{side} is the mean of {listing(of, 8)}." for side, of in (("BASE", bases), ("NEW", news))]
            cells = *compare_recipes(grid, bases, news, load, thresholds), *lacking
            return RecipeComparison(given[0], given[1], cells, thresholds, (*listings, WITH_SEEDS, *notes), bases, news)
        pairs = [(by_model[bases[0]], by_model.get(news[0])) for by_model in grid.values() if bases[0] in by_model]
        cells = *compare_pairs(pairs, load, thresholds), *lacking
        return Comparison(bases[0], news[0], cells, thresholds, (*notes, WITHOUT_SEEDS))


def comparison_html(comparison: Comparison) -> str:
    from evalq.scheduler.publishing import comparisons

    with ledger_of(Settings.load()) as ledger:
        return comparisons.comparison_html(ledger, comparison)


def _for_notebooks(comparison: Comparison) -> str:
    from evalq.results.reports.html.pages import framed

    return framed(comparison_html(comparison))


Comparison.as_html = _for_notebooks
