"""The table of a model card: benchmarks in rows, models in columns, and the settings in one footnote."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

from evalq.results.display import APART, LOWER, label, number
from evalq.results.records.scores import NO_DTYPE, Estimate, Result
from evalq.results.reports.lines import ReportRow, output_length
from evalq.results.reports.published import is_built_in
from evalq.results.reports.report import Report
from evalq.results.verdicts.verdict import Thresholds
from evalq.tasks.builtin.catalogue import BENCHMARKS
from evalq.tasks.packing import digest, set_fields
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.text.definition import GENERATING

LOSSY, MANY_LOST = "‡", 0.05
"""The mark of a score, and the share of outputs that were cut off or otherwise lost from which it is given."""
_TOLD_APART = Thresholds(max_drop=0, alpha=0.025)  # the best is picked after the fact, so the test is two-sided
_OWN_TASKS = "other tasks"


@dataclass(frozen=True)
class Entry:
    """One model's score in one row."""

    score: Estimate | None
    text: str
    bold: bool = False


@dataclass(frozen=True)
class CardRow:
    group: str
    line: ReportRow
    setup: str
    """Its k, metric and samples, and its size if that is not the whole benchmark's."""
    entries: dict[str, Entry]


def is_whole(result: Result) -> bool:
    """Whether it covers all of its benchmark."""
    limit = result.run.conditions.limit
    return not (result.run.partial or result.summary.left_out or (limit and result.summary.n >= limit))


@dataclass(frozen=True)
class Card:
    report: Report
    models: tuple[str, ...]
    """In the order of the columns."""
    definitions: Mapping[str, Mapping[str, Any]]
    """Each job's frozen definition, by its key. That of an imported job may be empty."""

    def decoding(self, result: Result) -> Decoding:
        return Decoding(**self.definitions.get(result.run.key, {}).get("decoding", {}))

    def knows_losses(self, result: Result) -> bool:
        """Whether its lost outputs were counted. Imports have no count, nor have earlier releases' written outputs."""
        writes = self.definitions.get(result.run.key, {}).get("shape") in (*GENERATING, "table")
        return not result.run.imported and (not writes or output_length(result) is not None)

    @cached_property
    def rows(self) -> list[CardRow]:
        """Those of one group together. Each has the line on which a report ranks its cell."""
        groups = defaultdict(list)
        for line in (line for line in self.report.lines if line.decides):
            results = self.report.grid[line.benchmark, line.k]
            built_in = line.benchmark in BENCHMARKS and all(is_built_in(result.run) for result in results.values())
            group, bold = BENCHMARKS[line.benchmark].topic if built_in else _OWN_TASKS, self._level_with_best(line)
            entries = {model: _entry(line, model, results.get(model), model in bold) for model in self.models}
            groups[group].append(CardRow(group, line, self._setup(line, results.values()), entries))
        return [row for group in sorted(groups, key=lambda group: group == _OWN_TASKS) for row in groups[group]]

    def _level_with_best(self, line: ReportRow) -> set[str]:
        """The best model and those that a paired test cannot tell from it. Without such a test, intervals decide."""
        merits, results = line.merits, self.report.grid[line.benchmark, line.k]
        if len(merits) < 2:
            return set()
        best = max(merits, key=merits.__getitem__)
        rivals = [model for model in merits if merits[model] < merits[best]]
        worse = {model for model in rivals if _disjoint(line.scores[best], line.scores[model])}
        if self.report.paired_test and not line.subset:
            cells = self.report.paired_test([(results[best], results[model]) for model in rivals], _TOLD_APART)
            # Near zero, `compare` tests the gold answer's likelihood, which is not the score in the table.
            tested = {m: c for m, c in zip(rivals, cells, strict=True) if c.p is not None and c.metric == line.metric}
            worse = (worse - tested.keys()) | {model for model, cell in tested.items() if cell.verdict == "regressed"}
        return merits.keys() - worse

    def _setup(self, line: ReportRow, results: Collection[Result]) -> str:
        samples = sorted({self.decoding(result).samples for result in results})
        words = [f"{line.k}-shot", label(line.measure), line.subset]
        words += [f"{' or '.join(map(str, samples))} samples"] if samples != [1] else []
        words += ["judged"] if any(result.run.conditions.judge for result in results) else []
        if not all(map(is_whole, results)):
            words.append("n = " + " or ".join(f"{n:,}" for n in sorted(set(line.n.values()), reverse=True)))
        return ", ".join(filter(None, words))

    def settings(self, result: Result) -> Iterator[str]:
        """All that decides a score besides the model, the benchmark and k, in a few words each."""
        run, decoding, conditions = result.run, self.decoding(result), result.run.conditions
        if run.imported:
            yield f"measured by {run.imported}"
            return
        yield from (f"protocol {conditions.protocol}", f"seed {conditions.seed}")
        yield from [] if run.computed_with == NO_DTYPE else [run.computed_with]
        yield from ["chat template"] if self.definitions.get(run.key, {}).get("chat") else []
        yield from [f"context length {conditions.max_length:,}"] if conditions.max_length else []
        yield from [f"judge {conditions.judge}"] if conditions.judge else []
        yield from [f"fewer than {run.k} shots"] if result.summary.n and result.summary.shots < run.k else []
        for name, value in set_fields(decoding).items():
            if name == "system":
                yield f"system prompt {digest(value)[:6]}"
            elif name not in ("seed", "samples"):
                yield name if value is True else f"{name.replace('_', '-')} {value}"

    @cached_property
    def footnote(self) -> str:
        where: dict[str, set[tuple[str, str]]] = defaultdict(set)
        for model, result in self.report.results:
            for setting in self.settings(result):
                where[setting].add((model, result.run.benchmark))
        every = {(model, result.run.benchmark) for model, result in self.report.results}
        alike = defaultdict(list)
        for setting, pairs in where.items():
            alike[frozenset(pairs)].append(setting)
        clauses = [
            ", ".join(alike[pairs]) + self._scope(pairs, every) for pairs in sorted(alike, key=len, reverse=True)
        ]
        sentences = [f"evalq {version('evalq')}: {'; '.join(clauses)}."]
        if any(output_length(result) and not self.decoding(result).temperature for _, result in self.report.results):
            sentences.append("Decoding is greedy where no temperature is given.")
        return " ".join([*sentences, *self._legend()])

    def _scope(self, pairs: Collection[tuple[str, str]], every: Collection[tuple[str, str]]) -> str:
        """The models and benchmarks that a setting holds for, unless that is all."""
        order = list(dict.fromkeys(row.line.benchmark for row in self.rows))
        by_benchmarks: dict[str, list[str]] = defaultdict(list)
        for model in self.models:
            if has := [name for name in order if (model, name) in pairs]:
                others = [name for name in order if (model, name) in every and name not in has]
                by_benchmarks[_some_of(has, others)].append(model)
        scopes = [
            ("" if len(models) == len(self.models) else f" for {', '.join(models)}") + benchmarks
            for benchmarks, models in by_benchmarks.items()
        ]
        return " and".join(scopes)

    def _legend(self) -> Iterator[str]:
        entries = [entry for row in self.rows for entry in row.entries.values()]
        if any(entry.bold for entry in entries):
            yield "Bold: the best score, and all that cannot be told from it (paired test, 5%)."
        if any("n = " in row.setup for row in self.rows):
            yield "Where n is given, the score is on a part of the benchmark."
        if any(row.line.is_loss for row in self.rows):
            yield f"{LOWER} Lower is better."
        if any(APART in entry.text for entry in entries):
            yield f"{APART} On other instances than the rest of its row."
        if any(LOSSY in entry.text for entry in entries):
            yield f"{LOSSY} At least {MANY_LOST:.0%} of outputs were cut off, blocked, or had no answer to score."


def _some_of(has: Sequence[str], others: Sequence[str]) -> str:
    if not others:
        return ""
    return f" on {', '.join(has)}" if len(has) <= len(others) + 1 else f" on all but {', '.join(others)}"


def _disjoint(one: Estimate | None, other: Estimate | None) -> bool:
    """Whether two scores' intervals leave a gap. A score without an interval is a point."""
    assert one and other
    lower, upper = sorted((one, other), key=lambda score: score.value)
    return (lower.value if lower.high is None else lower.high) < (upper.value if upper.low is None else upper.low)


def _entry(line: ReportRow, model: str, result: Result | None, bold: bool) -> Entry:
    if not (result and (score := line.scores.get(model))):
        return Entry(None, "–")
    marks = APART * (model in line.apart) + LOSSY * (sum(result.summary.causes.values()) >= MANY_LOST)
    length = output_length(result) if result.run.conditions.judge else None
    beside = f" ({result.summary.scores[length].value:,.0f} {length.removeprefix('output_')})" if length else ""
    return Entry(score, number(line.measure, score.value) + marks + beside, bold)
