"""`bisect`: finds a training run's first bad checkpoint, by the tests of `gate` on the cells that regressed."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Unpack

from evalq.errors import InputError, suggest
from evalq.home import ledger_of, log
from evalq.nightly import contests
from evalq.nightly.contests import DEFAULT_DETECT, CellName, Contest, SequentialSubmitter
from evalq.options import checked, origin
from evalq.options.flags import Name
from evalq.options.verdicts import BisectOptions
from evalq.results.display import Sheet, cells_named, listing
from evalq.results.records.choose import current
from evalq.results.verdicts.verdict import Cell
from evalq.results.verdicts.wording import where_lost
from evalq.scheduler.ledger import inventory, records, series
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.models import conversion, names
from evalq.scheduler.models.folders import checkpoints_in
from evalq.scheduler.models.inspection import HOLDS
from evalq.scheduler.models.refs import Naming, ResolvedModel
from evalq.settings import Settings
from evalq.submitting.waiting import OnProgress
from evalq.tasks.packing import set_fields

Outcome = Literal["good", "bad", "open"]
_MOST_OPEN = 4  # checkpoints inside the last stretch that cannot be placed, before it gives up


@dataclass(frozen=True)
class Trial:
    """One checkpoint that was evaluated."""

    checkpoint: str
    step: int
    outcome: Outcome
    cells: tuple[Cell, ...] = ()
    """Against the good checkpoint that the search began with."""
    note: str = ""


@dataclass(frozen=True)
class Bisection:
    last_good: str | None
    first_bad: str | None
    """Both are None if the two ends show no regression."""
    between: tuple[str, ...]
    """The checkpoints between these two that noise, or missing files, leave open."""
    trials: tuple[Trial, ...]

    def to_dict(self) -> dict[str, Any]:
        steps = {trial.checkpoint: trial.step for trial in self.trials}
        return asdict(self) | {f"{end}_step": steps.get(getattr(self, end)) for end in ("last_good", "first_bad")}

    def sheet(self) -> Sheet:
        good, bad, *_ = self.trials
        regressed = [
            cell
            for trial in self.trials
            if trial.checkpoint == self.first_bad
            for cell in trial.cells
            if cell.verdict == "regressed"
        ]
        where = cells_named(cells := [(cell.benchmark, cell.k) for cell in regressed], cells)
        if self.first_bad is None:
            answer = f"{bad.checkpoint} is not shown to be worse than {good.checkpoint}. Try --good and --bad."
        elif self.between:
            answer = (
                f"{where} regressed after {self.last_good}, and by {self.first_bad}. "
                f"Noise, or missing files, leave it open for {listing(self.between, 8)}."
            )
        else:
            answer = f"{self.first_bad} is the first bad checkpoint, in {where}. The last good one is {self.last_good}."
        rows = [
            [
                each.checkpoint,
                each.outcome,
                "; ".join(f"{c.benchmark} k={c.k} {c.verdict}" for c in each.cells) or each.note,
            ]
            for each in sorted(self.trials, key=lambda each: each.step)
        ]
        notes = [f"{cell.benchmark} k={cell.k}: {text}" for cell in regressed for text in where_lost(cell, 0.05)]
        return Sheet(
            "Checkpoints that were evaluated",
            ["checkpoint", "is", f"against {good.checkpoint}"],
            rows,
            notes,
            answer=answer,
        )


def search(count: int, place: Callable[[int], Outcome]) -> tuple[int, int]:
    """The last good and the first bad of `count` checkpoints, of which the first is good and the last is bad."""
    good, bad, unplaced = 0, count - 1, set[int]()
    while untried := [at for at in range(good + 1, bad) if at not in unplaced]:
        inside = sorted(at for at in unplaced if good < at < bad)
        if len(inside) >= _MOST_OPEN:
            break
        # Around checkpoints that cannot be placed, the longest stretch that is left is halved.
        low, high = max(zip([good, *inside], [*inside, bad], strict=True), key=lambda ends: ends[1] - ends[0])
        middle = min(untried, key=lambda at: abs(2 * at - low - high))
        match place(middle):
            case "good":
                good = middle
            case "bad":
                bad = middle
            case "open":
                unplaced.add(middle)
    return good, bad


def _checkpoints(ledger: Ledger, run: str) -> list[Naming]:
    """In step order: those in the run's folder, and those that are gone but have results."""
    known, folder = names.current(inventory.known(ledger)), Path(os.path.normpath(Path(run).expanduser().absolute()))
    stored = [each for each in known if Path(each.source).parent == folder] or (
        [] if folder.is_dir() else names.group(known, run)
    )
    found = {
        step: Naming(f"{folder.name}/{path.name}", str(path), folder.name, step)
        for path, step in checkpoints_in(folder, bare=True).items()
    }
    found |= {
        each.step: Naming(each.name, each.source, each.series, each.step) for each in stored if each.step is not None
    }
    if len(found) < 2:
        raise InputError(f"{run} has {len(found)} checkpoints. Give a training run's folder, or its series.")
    return [found[step] for step in sorted(found)]


def _position(checkpoints: Sequence[Naming], given: str) -> int:
    for at, each in enumerate(checkpoints):
        if given.rstrip("/") in (each.name, Path(each.source).name, str(each.step)) or Path(given).absolute() == Path(
            each.source
        ):
            return at
    advice = suggest(given, [Path(each.source).name for each in checkpoints], "Give its folder's name, or its step.")
    raise InputError(f'The run has no checkpoint "{given}". {advice}')


def _as_last_evaluated(ledger: Ledger, checkpoints: Sequence[Naming]) -> tuple[dict[str, Any], list[Cell]]:
    """The options of the latest checkpoint that has results, and the cells in which `watch` found it regressed."""
    known = inventory.known(ledger)
    for naming in reversed(checkpoints):
        if results := records.results_of(ledger, [each for each in known if each.name == naming.name]):
            runs = [result.run for result in current(list(results.values())) if result.run.selector]
            verdict = series.verdict_of_runs(ledger, list(results))
            regressed = [cell for cell in (verdict.cells if verdict else ()) if cell.verdict == "regressed"]
            runs = [run for run in runs if run.cell in {(cell.benchmark, cell.k) for cell in regressed}] or runs
            if runs:
                options = set_fields(runs[-1].conditions)
                if limits := runs[-1].limits:  # the limit of one of `gate`'s steps is not the user's
                    options["limit"] = None if limits.startswith("step") else runs[-1].conditions.limit
                options.pop("judge", None)
                tasks = list(dict.fromkeys(run.selector[1] for run in runs))
                return options | {"task": tasks, "k": sorted({run.k for run in runs})}, regressed
    return {}, []


def bisect(run: Name, *, on_progress: OnProgress = lambda entries: None, **options: Unpack[BisectOptions]) -> Bisection:
    """Find the first bad checkpoint. Without `task` or `suite`, it takes what the run was last evaluated on."""
    with ledger_of(Settings.load()) as ledger, ExitStack() as stack:
        found = _checkpoints(ledger, os.fspath(run))
        found = found[: _position(found, options["bad"]) + 1] if options.get("bad") else found
        usual, regressed = _as_last_evaluated(ledger, found)
        given = checked(BisectOptions, options)
        if not (given.get("task") or given.get("suite")):
            given = checked(BisectOptions, usual | {name: dict(given)[name] for name in origin(given).explicit})
        baseline = next((each.name for cell in regressed for each in found[:-1] if each.name == cell.base_model), None)
        found = found[_position(found, good) :] if (good := given.get("good") or baseline) else found
        if len(found) < 2:
            raise InputError("--good names a checkpoint before that of --bad. Exchange them.")
        submitter = SequentialSubmitter.within(given.get("budget"), given)
        wait = stack.enter_context(contests.waiting(submitter, ledger, on_progress))
        return _Search(submitter, ledger, found, given, wait, stack).run()


class _Search:
    def __init__(
        self,
        submitter: SequentialSubmitter,
        ledger: Ledger,
        checkpoints: Sequence[Naming],
        options: Mapping[str, Any],
        wait: contests.Wait,
        stack: ExitStack,
    ) -> None:
        self._submitter, self._ledger, self._checkpoints, self._wait = submitter, ledger, checkpoints, wait
        self._options, self._stack, self._model = options, stack, cache(self._resolved)
        self._thresholds = submitter.thresholds(options, detect=DEFAULT_DETECT)
        self._trials: list[Trial] = []

    def _resolved(self, at: int) -> ResolvedModel:
        naming = self._checkpoints[at]
        folder, command = Path(naming.source), self._options.get("convert")
        if not folder.is_dir():
            return replace(self._submitter.named([naming.source], ledger=self._ledger)[0], naming=naming)
        if command and conversion.is_raw(folder):
            target = (
                Path(self._options.get("stage") or folder.parent / HOLDS).absolute()
                / f"{folder.name}@bisect{os.getpid()}"
            )
            self._stack.callback(shutil.rmtree, target, ignore_errors=True)
            conversion.convert(command, folder, target)
            folder = target
        return self._submitter.model(str(folder), naming)

    def _compare(self, base: int, new: int, cells: Sequence[CellName]) -> list[Cell]:
        each = [Contest(cell, self._model(base), self._model(new)) for cell in cells]
        return contests.compare_sequentially(self._submitter, self._ledger, each, self._thresholds, self._wait)

    def _note(self, at: int, outcome: Outcome, cells: Sequence[Cell] = (), note: str = "") -> Outcome:
        naming = self._checkpoints[at]
        self._trials.append(Trial(naming.name, naming.step or 0, outcome, tuple(cells), note))
        log(f"{naming.name}: {outcome}")
        return outcome

    def _place(self, at: int, cells: Sequence[CellName]) -> Outcome:
        """One that is not shown to be worse than the good end is good if it passes, or if the bad end is worse."""
        try:
            found = self._compare(0, at, cells)
        except InputError as error:
            return self._note(at, "open", note=str(error))
        if any(cell.verdict == "regressed" for cell in found):
            return self._note(at, "bad", found)
        unsure = [(cell.benchmark, cell.k) for cell in found if cell.verdict != "passed"]
        later = self._compare(at, len(self._checkpoints) - 1, unsure) if unsure else []
        return self._note(at, "good" if all(cell.verdict == "regressed" for cell in later) else "open", found)

    def run(self) -> Bisection:
        last = len(self._checkpoints) - 1
        ends = self._compare(0, last, contests.common_cells(self._submitter, [self._model(0), self._model(last)])[0])
        cells = [(cell.benchmark, cell.k) for cell in ends if cell.verdict == "regressed"]
        self._note(0, "good")
        if self._note(last, "bad" if cells else "open", ends) == "open":
            return Bisection(None, None, (), tuple(self._trials))
        good, bad = search(last + 1, lambda at: self._place(at, cells))
        listed = [each.name for each in self._checkpoints]
        return Bisection(listed[good], listed[bad], tuple(listed[good + 1 : bad]), tuple(self._trials))
