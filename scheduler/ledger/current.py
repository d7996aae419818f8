"""The current result of every model in every cell, as a report on all models shows them."""

import sqlalchemy as sa

from evalq.results.records.choose import Grid, choose
from evalq.results.records.scores import Result
from evalq.scheduler.ledger import inventory, records
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.models import names


def current_grid(ledger: Ledger, among: sa.ColumnElement[bool] | None = None) -> Grid:
    """The results of each name's latest weights, as `choose` picks them. `among` is a condition on `runs`."""
    models = names.current(inventory.known(ledger))
    by_model: dict[str, list[Result]] = {model.name: [] for model in models}
    for result in records.results_of(ledger, models, among=among).values():
        by_model[result.run.model].append(result)
    return choose(by_model, in_common=False)
