"""Who leads, by how much, and whether that is more than noise."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from evalq.results.display import counted, number, scaled
from evalq.results.records.choose import Grid
from evalq.results.reports.lines import ReportRow
from evalq.results.verdicts.pairing import Pair
from evalq.results.verdicts.verdict import Cell, Thresholds

PairedTest = Callable[[Sequence[Pair], Thresholds], Sequence[Cell]]
_EITHER_SIDE = Thresholds(alpha=0.025)  # the leader is picked after the fact, so the test is two-sided


def contested(lines: Sequence[ReportRow]) -> list[ReportRow]:
    """The cells that models are ranked on. One that only a few have run would reward them for running it."""
    sizes = [(line, len(line.merits)) for line in lines if line.decides]
    most = max((size for _, size in sizes), default=0)
    return [line for line, size in sizes if size > max(most / 2, 1)]


def are_percentages(cells: Sequence[ReportRow]) -> bool:
    return all(line.measure.kind == "share" and not line.is_loss for line in cells)


def in_tie_order(grid: Grid, models: Sequence[str]) -> list[str]:
    """The order of models whose scores are equal: the later training step first, and then by name."""
    steps = {model: result.run.step for by_model in grid.values() for model, result in by_model.items()}
    return sorted(models, key=lambda model: (-(steps.get(model) or 0), model))


def standings(lines: Sequence[ReportRow], models: Sequence[str]) -> dict[str, float]:
    """Each model's mean over the cells, the best first. A cell that it lacks counts as 0.

    Metrics of different kinds cannot be averaged. The share of the other models that it beats then takes their place.
    """
    means, cells = dict.fromkeys(models, 0.0), contested(lines)
    averaged = are_percentages(cells)
    for line in cells:
        ordered = sorted(line.merits.values())
        for model, merit in line.merits.items():
            beaten = (bisect_left(ordered, merit) + bisect_right(ordered, merit) - 1) / 2  # a tie is half a win
            means[model] += (merit if averaged else beaten / (len(ordered) - 1)) / len(cells)
    return dict(sorted(((model, round(mean, 9)) for model, mean in means.items()), key=lambda pair: -pair[1]))


def deciding_suite(suites: Sequence[ReportRow], lines: Sequence[ReportRow]) -> ReportRow | None:
    """The first suite that most of the ranked models have. Its score takes the place of the mean over cells."""
    most = max((len(line.merits) for line in contested(lines)), default=math.inf)
    return next((suite for suite in suites if len(suite.merits) > max(most / 2, 1)), None)


@dataclass(frozen=True)
class Place:
    """Where a model stands. Equal scores share a rank."""

    rank: int
    score: float
    """The suite's, or else the model's figure in `standings`."""


def places(lines: Sequence[ReportRow], suite: ReportRow | None, models: Sequence[str]) -> dict[str, Place]:
    """The places of the models that have all that is ranked on."""
    cells, scores = contested(lines), suite.merits if suite else standings(lines, models)
    whole = [model for model in scores if suite or (cells and all(model in line.merits for line in cells))]
    return {model: Place(1 + sum(scores[other] > scores[model] for other in whole), scores[model]) for model in whole}


def who_leads(
    lines: Sequence[ReportRow], suite: ReportRow | None, grid: Grid, order: Sequence[str], test: PairedTest | None
) -> str:
    """The first model of `order` against the second, in words."""
    cells = contested(lines)
    if not cells:
        return (
            "No two of these models have a score under the same settings, so none is ranked." if len(order) > 1 else ""
        )
    first = next(model for model in order if any(model in line.merits for line in cells))
    rivals = {model for line in cells if first in line.merits for model in line.merits} - {first}
    second = next(model for model in order if model in rivals)
    shared = [line for line in cells if {first, second} <= line.merits.keys()]
    gaps = [line.merits[first] - line.merits[second] for line in shared]
    if not any(gaps):
        return f"{first} and {second} are level: their scores are the same."
    if len(cells) == 1:
        margin = _on(shared[0], f"{shared[0].benchmark} at k = {shared[0].k}", first, second)
    elif suite and {first, second} <= suite.merits.keys() and suite.merits[first] > suite.merits[second]:
        margin = f"{_on(suite, f'the {suite.benchmark}', first, second)} {_in_cells(shared, gaps)}"
    elif len(shared) == len(cells):
        margin = f"{first} leads, and {second} is next. {_in_cells(shared, gaps)}"
    else:
        margin = (
            f"Not every model has every cell. {first} is listed first, and {second} next. {_in_cells(shared, gaps)}"
        )
    if test is None:
        return f"{margin} `evalq compare` tests whether that is more than noise."
    results = [grid[line.benchmark, line.k] for line in shared]
    tested = test([(by_model[second], by_model[first]) for by_model in results], _EITHER_SIDE)
    return f"{margin} {_noise([cell for cell in tested if cell.p is not None and cell.detectable], shared)}"


def _on(line: ReportRow, where: str, first: str, second: str) -> str:
    metric = line.measure
    ahead, behind = (-line.merits[m] if line.is_loss else line.merits[m] for m in (first, second))
    if line.is_loss and line.measure.kind not in ("perplexity", "loss"):
        margin = f"{number(metric, behind - ahead)} lower"
    elif line.is_loss:
        margin = f"{100 * (1 - ahead / behind):.1f}% lower"
    else:
        margin = f"{number(metric, ahead - behind)} {'more' if metric.kind == 'score' else 'points higher'}"
    scores = f"{number(metric, ahead)} against {number(metric, behind)}"
    return f"{first} leads {second} on {where}: its {metric.name} is {margin}, {scores}."


def _in_cells(shared: list[ReportRow], gaps: list[float]) -> str:
    ahead, behind = sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps)
    points = [scaled(line.measure, gap) for line, gap in zip(shared, gaps, strict=True) if line.measure.kind == "share"]
    mean = f", {fmean(points):+.1f} points on average" if points else ""
    mean += f" in the {len(points)} that are percentages" if 0 < len(points) < len(gaps) else ""
    margin = f"ahead in {ahead}{f', level in {gaps.count(0)}' if 0 in gaps else ''} and behind in {behind}{mean}"
    return f"Of their {counted(len(shared), 'cell')} (a benchmark at one k), the first is {margin}."


def _noise(tested: list[Cell], shared: list[ReportRow]) -> str:
    # Where accuracy is near zero, `compare` tests another metric than the one that was ranked.
    headlines = {(line.benchmark, line.k, line.metric) for line in shared}
    tested = [cell for cell in tested if (cell.benchmark, cell.k, cell.metric) in headlines]
    if not tested:
        return "That is not tested against noise; `evalq compare` says why."
    better, worse = sum(c.improved for c in tested), sum((c.p or 0) <= _EITHER_SIDE.alpha for c in tested)
    untested = (
        f" ({counted(len(shared) - len(tested), 'cell')} could not be tested)" if len(tested) < len(shared) else ""
    )
    if len(shared) == 1:
        return f"In a paired test that is {'more than' if better else 'within'} noise."
    if not better and not worse:
        return f"In a paired test, each cell's difference is within noise{untested}."
    return f"In a paired test it is better beyond noise in {better}, and worse in {worse or 'none'}{untested}."
