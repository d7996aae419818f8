"""Judges a checkpoint against its series' baselines, and moves them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evalq.api.lookup import Lookup, baseline_results
from evalq.errors import InputError
from evalq.nightly import contests
from evalq.nightly.contests import Contest, SequentialSubmitter, Wait
from evalq.nightly.history import pasts
from evalq.results.records.scores import Result, Run
from evalq.results.verdicts.verdict import Cell, Comparison, Test, Thresholds, judge
from evalq.scheduler.ledger import progress, records, series
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.progress import Entry
from evalq.scheduler.ledger.series import Seen
from evalq.scheduler.models.checkpoints import Holder, inside
from evalq.scheduler.models.refs import ResolvedModel
from evalq.scheduler.models.repositories import bucket_folder
from evalq.scheduler.models.uploads import Uploads
from evalq.submitting.submitter import Submitter
from evalq.tasks.conditions import Conditions
from evalq.tasks.packing import digest


@dataclass(frozen=True)
class _Baseline:
    result: Result | None
    """None if it has none on tonight's data."""
    run_id: str | None = None
    note: str | None = None
    """What became of it after a change of the data."""


def _cell_id(run: Run) -> str:
    return digest([run.benchmark, run.k, run.data])[:32]


def _within(folder: Path | str, ledger: Ledger, given: str) -> str:
    """A checkpoint may be named without its folder, also after it is deleted."""
    place = inside(folder, given)
    with suppress(InputError):
        there = bucket_folder(place)[1] if isinstance(folder, str) else Path(place).is_dir()
        if there or Lookup(ledger, hidden=True).model(place):
            return place
    return given


def accept(ledger: Ledger, series_id: str, folder: Path | str, checkpoint: str) -> int:
    """Make a checkpoint the baseline in every cell in which it has a result. Gives their number."""
    results = baseline_results(ledger, _within(folder, ledger, checkpoint))
    if not results:
        raise InputError(f"{checkpoint} has no finished job, so it cannot be the baseline.")
    moved = {_cell_id(result.run): run for run, result in results.items()}
    series.move_baselines(ledger, series_id, moved)
    return len(moved)


def unusable(name: str, problem: str, thresholds: Thresholds) -> Comparison:
    return Comparison("its baseline", name, (), thresholds, (problem,))


class Judge:
    def __init__(
        self,
        submitter: Submitter,
        ledger: Ledger,
        series_id: str,
        thresholds: Thresholds,
        baseline: str | None,
        folder: Path | str,
        holder: Holder | Uploads,
    ) -> None:
        self._submitter, self._ledger, self._series, self._thresholds = submitter, ledger, series_id, thresholds
        self._fixed, self._holder = baseline and _within(folder, ledger, baseline), holder

        self._submitted: dict[tuple[object, ...], str | None] = {}
        if self._fixed:
            contests.model_named(submitter, ledger, self._fixed)  # a mistake in its name shows before any night

    def weights_to_keep(self) -> set[str]:
        """Those of the baselines that a sequential comparison may have to evaluate on more instances."""
        if self._fixed or not isinstance(self._submitter, SequentialSubmitter):
            return set()
        return {run.fingerprint for _, run in series.baselines_of(self._ledger, self._series).values()}

    def _standing(self, entries: Sequence[Entry]) -> dict[str, tuple[str, Run]]:
        """By entry, the series' baseline in its cell. If the data has changed, the latest on the earlier data."""
        stored, found = series.baselines_of(self._ledger, self._series), {}
        for entry in entries:
            alike = [
                (run_id, run)
                for run_id, run in stored.values()
                if run.cell == entry.run.cell and self._asked(run) == self._asked(entry.run)
            ]
            if base := stored.get(_cell_id(entry.run)) or max(alike, key=lambda each: each[1].step or 0, default=None):
                found[entry.id] = base
        return found

    def _asked(self, run: Run) -> Conditions:
        """The limit of a first analysis is not the user's choice, so a baseline outlasts a change of it."""
        return replace(run.conditions, limit=None) if self._thresholds.detect else run.conditions

    def _model_of(self, run: Run) -> ResolvedModel:
        return contests.model_behind(self._submitter, self._ledger, run, self._holder.files_of(Path(run.source).name))

    def _outdated(self, run: Run, entry: Entry) -> str | None:
        """Why the baseline's result cannot serve for `entry`, if it cannot."""
        if run.data != entry.run.data:
            return f"the {'data' if run.conditions == entry.run.conditions else 'limit'} has changed"
        return "a fault has been fixed that made its result wrong" if records.flawed(self._ledger, [run.key]) else None

    def baseline_entries(self, entries: Sequence[Entry]) -> list[Entry]:
        """The jobs that the baselines have to run for `entries` to be judged. The first call submits them."""
        standing = {} if self._fixed else self._standing(entries)
        stale = [standing[e.id][1] for e in entries if e.id in standing and self._outdated(standing[e.id][1], e)]
        found = []
        for run in [None] if self._fixed else stale:
            asked = (run and (run.fingerprint, run.cell), *(entry.run.data for entry in entries))
            if asked not in self._submitted:
                self._submitted[asked] = self._submit_baseline(run)
            if submission := self._submitted[asked]:
                found += progress.entries_of(self._ledger, submission, scores=False)
        return found

    def _submit_baseline(self, run: Run | None) -> str | None:
        """In the cell of `run`, or the fixed baseline in every cell. None if it can answer nothing."""
        submitter, ledger = self._submitter, self._ledger
        model = self._model_of(run) if run else contests.model_named(submitter, ledger, str(self._fixed))
        tasks = [task for task in submitter.frozen[0] if run is None or (task.benchmark, task.frozen.k) == run.cell]
        tasks = [task for task in tasks if contests.answerable(submitter, ledger, model, task)]
        return submitter.submit(ledger, [model], tasks).id if tasks else None

    def _baselines(self, entries: Sequence[Entry]) -> dict[str, _Baseline]:
        """By entry. A cell that has never had a baseline is left out."""
        ledger, evaluated = self._ledger, self.baseline_entries(entries)
        results = records.results_in(ledger, "id", [entry.id for entry in evaluated])
        if self._fixed:
            results = results if evaluated else baseline_results(ledger, self._fixed)
            by_cell = {_cell_id(result.run): result for result in results.values()}
            return {entry.id: _Baseline(by_cell.get(_cell_id(entry.run))) for entry in entries}
        standing, found = self._standing(entries), {}
        by_weights = {(each.run.fingerprint, _cell_id(each.run)): name for name, each in results.items()}
        results |= records.results_in(ledger, "id", [run_id for run_id, _ in standing.values()], hidden=True)
        for entry in (entry for entry in entries if entry.id in standing):
            run_id, run = standing[entry.id]
            why = self._outdated(run, entry)
            changed = f"{why}, and the baseline"
            if why is None:
                found[entry.id] = _Baseline(results.get(run_id), run_id)
            elif again := by_weights.get((run.fingerprint, _cell_id(entry.run))):
                found[entry.id] = _Baseline(results[again], again, f"{changed} was evaluated again")
            else:
                advice = f"`evalq watch FOLDER --accept {Path(entry.run.source).name}` makes this one the baseline"
                found[entry.id] = _Baseline(None, note=f"{changed} cannot be evaluated again ({run.model}); {advice}")
        return found

    def judge(self, seen: Seen, entries: Sequence[Entry], channels: Sequence[str], wait: Wait) -> Comparison | None:
        """None if another watcher was first."""
        ledger, earlier = self._ledger, series.comparison_of(self._ledger, seen)
        settled = {(cell.benchmark, cell.k): cell for cell in (earlier.cells if earlier else ())}
        due = [entry for entry in entries if entry.run.cell not in settled]
        results, bases = records.results_in(ledger, "id", [entry.id for entry in due]), self._baselines(due)
        cells, pairs = {}, {}
        for entry in due:
            new, base = results.get(entry.id), bases.get(entry.id)
            if cell := self._untested(entry, new, base):
                headline = (new.metric(), new.summary.headline.value) if new and new.summary.headline else None
                (cells[entry.id],) = judge([Test(cell, headline=headline)], self._thresholds)
            elif new and base and base.result:
                pairs[entry.id] = base.result, new
        cells |= zip(pairs, self._compare(seen, list(pairs.values()), wait), strict=True)

        moved = {}
        for entry in due:
            base, cell = bases.get(entry.id), cells[entry.id]
            if base and base.result and cell.verdict == "regressed" and self._is_older(entry.run, base.result.run):
                cell = cells[entry.id] = replace(
                    cell.noting(f"it is older than {base.result.run.model}"), verdict="inconclusive"
                )
            if entry.id in results and (base is None or cell.improved):
                moved[_cell_id(entry.run)] = entry.id
            elif base and base.note and base.run_id:
                moved[_cell_id(entry.run)] = base.run_id
            settled[entry.run.cell] = replace(cell, notes=(*cell.notes, base.note)) if base and base.note else cell

        lacking = progress.unavailable_in(ledger, str(seen.submission))
        unavailable = contests.missing_cells(lacking, self._thresholds, "it is judged when the data is back")
        alarming = any(cell.verdict in ("regressed", "missing") for cell in cells.values())
        judged = (*(settled[entry.run.cell] for entry in entries), *unavailable)
        against = {cell.base_model for cell in judged} - {""}
        name = entries[0].run.model if entries else seen.name
        comparison = Comparison(against.pop() if len(against) == 1 else "its baselines", name, judged, self._thresholds)
        channels = channels if alarming or (unavailable and not earlier) else ()
        first = series.judge(ledger, seen, comparison, self._series, {} if self._fixed else moved, channels)
        return comparison if first else None

    def _is_older(self, run: Run, baseline: Run) -> bool:
        """A checkpoint that is judged late may become the baseline, but is no regression from a later one."""
        return not self._fixed and baseline.series == run.series and (baseline.step or 0) > (run.step or 0)

    def _compare(self, seen: Seen, pairs: Sequence[tuple[Result, Result]], wait: Wait) -> Sequence[Cell]:
        submitter, ledger, load = self._submitter, self._ledger, partial(records.sample, self._ledger)
        known = list(zip(pairs, pasts(ledger, seen, pairs, fixed=bool(self._fixed)), strict=True))
        if not (isinstance(submitter, SequentialSubmitter) and submitter.has_data(new.run.cell for _, new in pairs)):
            return judge([contests.paired(base, new, load, past) for (base, new), past in known], self._thresholds)
        runs = {(each.run.model, each.run.fingerprint): each.run for both in pairs for each in both}
        models = {name: self._model_of(run) for name, run in runs.items()}
        each_cell = []
        for (base, new), past in known:
            before, after = (models[each.run.model, each.run.fingerprint] for each in (base, new))
            each_cell.append(Contest(new.run.cell, before, after, past, follow_gains=not self._fixed))
        return contests.compare_sequentially(submitter, ledger, each_cell, self._thresholds, wait)

    def standing(self, seen: Seen, comparison: Comparison) -> Comparison:
        """A stored verdict as it stands today. A checkpoint that was accepted as the baseline has not regressed."""
        baselines = series.baselines_of(self._ledger, self._series).values()
        accepted = {run.cell for _, run in baselines if run.fingerprint == seen.fingerprint and not self._fixed}
        cells = [
            replace(cell.noting("it has been accepted as the baseline"), verdict="passed")
            if (cell.benchmark, cell.k) in accepted and cell.verdict != "passed" and cell.base_model
            else cell
            for cell in comparison.cells
        ]
        cells = [replace(cell, blocking=self._thresholds.rule(cell.benchmark).blocking) for cell in cells]
        return replace(comparison, cells=tuple(cells), gate=replace(comparison.gate, strict=self._thresholds.strict))

    def _untested(self, entry: Entry, new: Result | None, baseline: _Baseline | None) -> Cell | None:
        """The cell, if it takes no test."""
        run, base = entry.run, baseline.result if baseline else None
        if new is None:
            return contests.unjudged(entry, base.summary.metric if base else "accuracy")
        score = new.summary.headline.value if new.summary.headline else None
        cell = Cell(run.benchmark, run.k, new.summary.metric, "missing", new=score, n=new.summary.n, new_key=run.key)
        if baseline is None:
            return replace(cell, verdict="passed", notes=("the first result, so it is the baseline",))
        if base is None:
            return replace(cell, notes=() if baseline.note else ("the baseline has no result under these conditions",))

        return None
