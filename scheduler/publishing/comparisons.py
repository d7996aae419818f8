"""A comparison's page, with what the ledger adds to it: the instances that changed, and the runs behind it."""

from collections.abc import Iterator
from dataclasses import replace

from evalq.results.records.scores import Run
from evalq.results.reports.html.pages import comparison_page
from evalq.results.reports.reproduce import comparison_commands
from evalq.results.reports.transcripts import as_turns
from evalq.results.verdicts import wording
from evalq.results.verdicts.recipes import RecipeComparison
from evalq.results.verdicts.verdict import Comparison
from evalq.scheduler.ledger import current, records
from evalq.scheduler.ledger.database import Ledger
from evalq.tasks.records import Instance


def comparison_html(ledger: Ledger, comparison: Comparison) -> str:
    flips, private = [], []
    for cell in comparison.cells:
        if cell.base_key and cell.new_key and cell.interval and cell.base_key != cell.new_key:
            if records.is_private(ledger, cell.base_key) or records.is_private(ledger, cell.new_key):
                private.append(cell.benchmark)
            else:
                flips.append(wording.flips(cell, _instances(ledger, cell.base_key), _instances(ledger, cell.new_key)))
    return comparison_page(comparison, flips, _commands(ledger, comparison), private)


def _instances(ledger: Ledger, key: str) -> Iterator[Instance]:
    """A conversation's turns take the place of the prompt that a chat template made of them."""
    for each in records.instances(ledger, key):
        yield replace(each, prompt=as_turns(each.messages)) if each.messages else each


def _run(ledger: Ledger, key: str | None, model: str) -> Run | None:
    """The job's run under this name, or else under any."""
    found = records.runs_of_job(ledger, key).values() if key else ()
    return max(found, key=lambda run: run.model == model, default=None)


def _commands(ledger: Ledger, comparison: Comparison) -> list[str]:
    if isinstance(comparison, RecipeComparison):
        grid, models = current.current_grid(ledger), {*comparison.base_models, *comparison.new_models}
        cells = (grid.get((cell.benchmark, cell.k), {}) for cell in comparison.cells)
        runs = [result.run for by_model in cells for model, result in by_model.items() if model in models]
        return comparison_commands({(comparison.base, comparison.new): runs}, comparison.gate)
    pairs: dict[tuple[str, str], list[Run]] = {}
    for cell in comparison.cells:
        base, new = _run(ledger, cell.base_key, cell.base_model), _run(ledger, cell.new_key, comparison.new)
        if base and new:
            pairs.setdefault((base.model, new.model), []).extend([base, new])
    return comparison_commands(pairs, comparison.gate)
