"""What the earlier checkpoints of a training run say about each cell: its noise, and its baseline's level."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, partial

from evalq.results.records.scores import Result, measure_of
from evalq.results.verdicts.noise import HISTORY, LEVEL, Past, noise_of, steps_of
from evalq.results.verdicts.pairing import pair
from evalq.results.verdicts.verdict import Cell, Comparison
from evalq.scheduler.ledger import records, series
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.series import Seen


def pasts(ledger: Ledger, seen: Seen, pairs: Sequence[tuple[Result, Result]], *, fixed: bool) -> list[dict[str, Past]]:
    """For each pair of a baseline and tonight's result, its past by the name of the metric that decides.

    A `fixed` baseline is one model, and has no level.
    """
    load, recent = (
        cache(partial(records.sample, ledger)),
        series.verdicts_before(ledger, seen.watch, seen.step, HISTORY),
    )
    after = cache(lambda step: series.verdicts_after(ledger, seen.watch, step, seen.step, LEVEL))

    def cells_like(new: Result, verdicts: Iterable[Comparison]) -> list[Cell]:
        """Those on the same version of the task. A result may have been forgotten since."""
        cells = [c for each in verdicts for c in each.cells if (c.benchmark, c.k) == new.run.cell and c.new_key]
        runs = {
            r.run.key: r.run
            for r in records.results_in(ledger, "job", [str(c.new_key) for c in cells], hidden=True).values()
        }
        return [cell for cell in cells if cell.new_key in runs and runs[cell.new_key].has_version_of(new.run)]

    by_metric = defaultdict(list)
    for at, (base, new) in enumerate(pairs):
        if (test := pair(base, new, load)).found:
            by_metric[measure_of(test.cell.metric, [base, new])].append(at)
    found: list[dict[str, Past]] = [{} for _ in pairs]
    for metric, alike in by_metric.items():
        histories = [[str(cell.new_key) for cell in cells_like(pairs[at][1], reversed(recent))] for at in alike]
        noises = noise_of(metric, [steps_of(metric, list(map(load, keys))) for keys in histories])
        for at, keys, noise in zip(alike, histories, noises, strict=True):
            base, new = pairs[at]
            follows = noise.sd and not fixed and base.run.series == new.run.series and base.run.step is not None
            since = cells_like(new, after(base.run.step)) if follows else []
            level = [c.new_key for c in since if c.new_key != keys[-1] and not (c.verdict == "regressed" and c.noise)]
            found[at][metric.name] = Past(noise, list(map(load, level[: LEVEL - 1])), load(keys[-1]) if since else None)
    return found
