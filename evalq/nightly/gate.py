"""`gate`: one verdict on two models, from as few instances as it needs."""

from typing import Unpack

import evalq.api.verdicts  # noqa: F401 (a notebook then shows a comparison as its page)
from evalq.errors import InputError
from evalq.home import ledger_of
from evalq.nightly import contests
from evalq.nightly.contests import DEFAULT_DETECT, Contest, SequentialSubmitter
from evalq.options import checked
from evalq.options.flags import Name, listed
from evalq.options.verdicts import GateOptions
from evalq.results.verdicts.verdict import Comparison
from evalq.submitting.waiting import OnProgress


def gate(
    base: Name, new: Name, *, on_progress: OnProgress = lambda entries: None, **options: Unpack[GateOptions]
) -> Comparison:
    """Evaluate both models until every cell is decided. The keyword arguments are the options of `evalq gate`."""
    options, names = checked(GateOptions, options), listed([base, new])
    submitter = SequentialSubmitter.within(options.get("budget"), options)
    thresholds = submitter.thresholds(options, detect=DEFAULT_DETECT)
    with ledger_of(submitter.settings) as ledger, contests.waiting(submitter, ledger, on_progress) as wait:
        try:
            before, after = submitter.named(names, ledger=ledger, last=True)  # together, so that their names differ
        except InputError:
            before, after = (contests.model_named(submitter, ledger, name) for name in names)
        shared, unavailable = contests.common_cells(submitter, [before, after])
        each = [Contest(cell, before, after) for cell in shared]
        cells = contests.compare_sequentially(submitter, ledger, each, thresholds, wait)
    skipped = tuple(f"skipped: {each.benchmark}: {each.reason}" for each in unavailable if each.skipped)
    return Comparison(
        names[0], names[1], (*cells, *contests.missing_cells(unavailable, thresholds)), thresholds, skipped
    )
