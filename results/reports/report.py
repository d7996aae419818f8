"""Benchmarks × k × models, with everything that a reader must know to trust the numbers."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from evalq.results.display import APART, BEST, LOWER, Sheet, cells_named, listing
from evalq.results.records.choose import Grid
from evalq.results.records.scores import NO_DTYPE, Estimate, Result, Run
from evalq.results.reports import reproduce, sheets
from evalq.results.reports.lines import ReportRow, lines_of, suite_lines, terms
from evalq.results.reports.published import references
from evalq.results.reports.ranking import PairedTest, deciding_suite, in_tie_order, standings, who_leads
from evalq.results.statistics.headlines import SuiteScore, suite_scores
from evalq.tasks.protocols import PROTOCOLS

_FRAMING = "from k = 1 the prompt is a fill-in-the-blank, which lowers small models' scores"
_CONTAMINATED = {"lambada": "43%", "triviaqa": "17%"}
_FEW_MODELS = 3
_MARKS = {
    "wins %": "wins %: the share of the other models that a model beats, as a mean over the cells.",
    BEST: f"{BEST} the best score of its column. Brackets hold 95% intervals.",
    APART: f"{APART} evaluated on other instances or prompts than the rest of its column, so not ranked there.",
    LOWER: f"{LOWER} lower is better.",
    "over steps": "over steps: all percentages share one scale, from 0. Each other metric has its own.",
    sheets.LOST: f"{sheets.LOST}: the share of outputs that earned nothing without being wrong, as the notes explain.",
}


@dataclass(frozen=True)
class Report:
    models: tuple[str, ...]
    grid: Grid
    remarks: tuple[str, ...] = ()
    """On how the models and runs were chosen."""
    others: tuple[tuple[str, Result], ...] = ()
    """The models' results under other settings than those in the grid."""
    paired_test: PairedTest | None = field(default=None, compare=False, repr=False)
    """Tells the leader's margin from noise. It reads instances' statistics, so it runs only when it is needed."""

    @property
    def results(self) -> list[tuple[str, Result]]:
        return [pair for by_model in self.grid.values() for pair in by_model.items()]

    @cached_property
    def lines(self) -> list[ReportRow]:
        return lines_of(self.grid)

    @cached_property
    def suites(self) -> dict[str, list[SuiteScore]]:
        """By model."""
        cells = self.grid.values()
        return {model: suite_scores(cell[model] for cell in cells if model in cell) for model in self.models}

    @cached_property
    def suite_lines(self) -> list[ReportRow]:
        return suite_lines(self.suites, self.lines)

    @cached_property
    def deciding_suite(self) -> ReportRow | None:
        return deciding_suite(self.suite_lines, self.lines)

    @cached_property
    def ranking(self) -> list[str]:
        """The models, the best first."""
        merits = self.deciding_suite.merits if self.deciding_suite else {}
        return sorted(
            standings(self.lines, in_tie_order(self.grid, self.models)), key=lambda model: -merits.get(model, -math.inf)
        )

    @cached_property
    def answer(self) -> str:
        """Who leads, by how much, and whether that is more than noise."""
        return who_leads(self.lines, self.deciding_suite, self.grid, self.ranking, self.paired_test)

    @property
    def notes(self) -> list[str]:
        """Each note once, with the cells and models that it is about."""
        about: dict[str, list[tuple[str, Run]]] = defaultdict(list)
        apart = {(line.benchmark, line.k, model) for line in self.lines if line.decides for model in line.apart}
        for model, result in self.results:
            run, notes = result.run, [*result.notes, *_cautions(result)]
            if (*run.cell, model) in apart:
                notes.append(f"not the same prompts as the other models ({run.conditions})")
            for note in notes:
                about[note].append((model, run))
        few_shot = {(model, result.run.cell) for model, result in self.results if result.run.k and result.summary.n}
        suites = dict.fromkeys(_about(each) for scores in self.suites.values() for each in scores)
        unranked = dict.fromkeys(line.why_unranked for line in self.lines if line.decides and line.why_unranked)
        return [
            *self.remarks,
            *unranked,
            *suites,
            *(f"{self._where(runs, few_shot)}: {note}" for note, runs in about.items()),
        ]

    def _where(self, runs: list[tuple[str, Run]], few_shot: set[tuple[str, tuple[str, int]]]) -> str:
        if len({run.benchmark for _, run in runs}) > 3 and {(model, run.cell) for model, run in runs} == few_shot:
            return "every few-shot score"
        models = dict.fromkeys(model for model, _ in runs)
        return cells_named([run.cell for _, run in runs], self.grid) + (
            f" ({listing(models)})" if len(models) < len(self.models) else ""
        )

    @property
    def provenance(self) -> list[str]:
        """For each model: its weights, and the conditions, dtype and device that it ran under."""
        cells: dict[str, list[str]] = defaultdict(list)
        for model, result in self.results:
            cells[f"{model} ({result.run.fingerprint[:12]}): {_settings(result)}"].append(result.run.benchmark)
        if len(cells) == len(self.models):
            return list(cells)
        return [f"{line}, for {', '.join(dict.fromkeys(names))}" for line, names in cells.items()]

    def _short_provenance(self) -> list[str]:
        groups: dict[str, list[Run]] = defaultdict(list)
        for _, result in self.results:
            groups[_settings(result)].append(result.run)
        if len(groups) == 1:
            return [f"all {len(self.models)} models: {settings}" for settings in groups]
        return [
            f"{listing(run.model for run in runs)}: {settings}, for {listing(run.benchmark for run in runs)}"
            for settings, runs in groups.items()
        ]

    @property
    def commands(self) -> list[str]:
        return reproduce.commands(result.run for _, result in self.results)

    def sheet(self, *, published: bool = True) -> Sheet:
        """Without `published`, only tables get their references."""
        lines, order = self.lines, self.ranking
        if not published:
            tabular = {line.benchmark for line in lines if any(each.name == "majority" for each in line.references)}
            lines = [line if line.benchmark in tabular else replace(line, references=()) for line in lines]
        more = []
        if len(order) == 1:
            first = sheets.one_model([*self.suite_lines, *lines], order[0])
        else:
            first = Sheet("Scores with 95% intervals", (), ())
            more += [] if self.deciding_suite else [sheets.ranking(lines, order)]
            more += [sheets.by_suite(self.suite_lines, order), sheets.training(lines, self.grid)]
            for _, group in groupby(lines, lambda line: line.benchmark):
                of_benchmark = list(group)
                more += [
                    sheets.benchmark(of_benchmark, self.grid, order),
                    *sheets.head_to_head(of_benchmark, self.grid, order),
                ]
        sheet = replace(first, more=[*more, sheets.other_settings(self.others, self.grid)])

        text = "".join(cell for table in sheet.tables for row in (table.header, *table.rows) for cell in row)
        notes = [" ".join(meaning for mark, meaning in _MARKS.items() if mark in text)]
        notes += [*(self.provenance if len(order) <= _FEW_MODELS else self._short_provenance()), *self.notes]
        causes = {cause for line in lines for each in line.references for cause in each.differs.split(", ") if cause}
        notes += [f"* Published, but not like for like: {'; '.join(sorted(causes))}."] if causes else []
        return replace(
            sheet, notes=list(filter(None, notes)), commands=self.commands, answer=self.answer, terms=terms(lines)
        )

    def figure(self, file_format: str = "png") -> bytes:
        """Scores against k and against the training step, as the contents of a `png`, `pdf` or `svg` file."""
        from evalq.results.reports.figures import paper_figure

        return paper_figure(self, file_format)

    def _repr_html_(self) -> str:
        """For notebooks."""
        from evalq.results.reports.html.pages import framed, report_page

        return framed(report_page(self))

    def rows(self) -> list[dict[str, Any]]:
        """One row for each model, cell and metric."""
        rows: list[dict[str, Any]] = []
        for model, result in self.results:
            run, summary = result.run, result.summary
            scores = [(name, "", summary.n, score) for name, score in summary.scores.items()]
            scores += [
                (line.metric, line.subset, line.n[model], score)
                for line in self.lines
                if line.subset and (line.benchmark, line.k) == run.cell and (score := line.scores.get(model))
            ]
            for metric, subset, n, score in scores or [(summary.metric, "", 0, Estimate(math.nan))]:
                values = asdict(score) if n else dict.fromkeys(vars(score))
                rows.append(
                    {"model": model, "benchmark": run.benchmark, "k": run.k, "metric": metric, "subset": subset}
                    | {"headline": metric == summary.metric and not subset, **values, "n": n, "partial": run.partial}
                    | {**vars(run.conditions), "dtype": run.dtype, "device": summary.environment.get("device")}
                    | {"series": run.series, "step": run.step, "key": run.key, "notes": "; ".join(result.notes)}
                )
        return rows

    def to_dict(self) -> dict[str, Any]:
        subsets = [asdict(line) for line in self.lines if line.subset]
        notes = [*self.provenance, *self.notes]
        return {
            "models": self.models,
            "results": [_as_dict(*pair) for pair in self.results],
            "subsets": subsets,
            "notes": notes,
            "commands": self.commands,
            "ranking": self.ranking,
            "suites": [{"model": model, **asdict(each)} for model, scores in self.suites.items() for each in scores],
            "other_settings": [_as_dict(*pair) for pair in self.others],
        }


def _as_dict(model: str, result: Result) -> dict[str, Any]:
    fields = {**asdict(result.run), "model": model, **asdict(result.summary), "notes": result.notes}
    fields |= {"metrics": result.summary.numbers(), "clean": result.clean and asdict(result.clean)}
    return fields | {"references": [asdict(each) for each in references(result)]}


def _about(suite: SuiteScore) -> str:
    lacking = f", without {listing(suite.lacks)}" if suite.lacks else ""
    return f"suite {suite.suite}: {suite.about}{lacking}{', on a part of the data' if suite.partial else ''}"


def _settings(result: Result) -> str:
    run, environment = result.run, result.summary.environment
    if "server" in environment:
        return f"{run.conditions}, served at {environment['server']}"
    computed = "" if run.computed_with == NO_DTYPE else f"{run.computed_with} "
    return f"{run.conditions}, {computed}on {environment.get('device', 'unknown')}"


def _cautions(result: Result) -> list[str]:
    run, notes = result.run, []
    if run.benchmark == "lambada" and run.k and PROTOCOLS[run.conditions.protocol].prompts == "papers":
        notes.append(_FRAMING)
    if run.benchmark in _CONTAMINATED:
        notes.append(f"GPT-3's authors found {_CONTAMINATED[run.benchmark]} of it in their training data")
    if clean := result.clean:
        incomplete = "" if clean.complete else "; the check is incomplete, as some files could not be read"
        notes.append(f"the clean score leaves out {clean.dirty:,} instances found in {clean.corpus}{incomplete}")
    return notes
