"""Watches a training run's folder: submits each new checkpoint, and judges them in step order."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Self

from evalq.errors import InputError, ServiceError, UnavailableError
from evalq.home import Say
from evalq.nightly import contests
from evalq.nightly.alerts import Alerts
from evalq.nightly.baselines import Judge, unusable
from evalq.options import origin, part
from evalq.options.flags import read_seconds
from evalq.options.verdicts import Sequential, WatchOptions
from evalq.results.display import listing
from evalq.results.verdicts.sequential import NIGHTLY_ALPHA
from evalq.results.verdicts.verdict import Comparison, Thresholds
from evalq.scheduler import upkeep
from evalq.scheduler.ledger import progress, records, series, submissions
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.progress import Entry
from evalq.scheduler.ledger.series import Seen
from evalq.scheduler.models import conversion
from evalq.scheduler.models.checkpoints import SETTLE_SECONDS, Checkpoint, Holder, inside
from evalq.scheduler.models.folders import strays_in
from evalq.scheduler.models.inspection import HOLDS, step_of
from evalq.scheduler.models.refs import DEFAULT_BACKEND, Naming, ResolvedModel
from evalq.scheduler.models.uploads import Uploads
from evalq.scheduler.queue.jobs import State
from evalq.scheduler.queue.run_ids import RunIds
from evalq.submitting.local_services import LocalServices
from evalq.submitting.submitter import Submitter
from evalq.submitting.waiting import polls
from evalq.tasks.packing import digest, set_fields

_HOLD_SECONDS = 1.0
_HELD_FOR_DATA = 3
"""Checkpoints that stay held while they wait for data. With no bound, data that never comes would fill the disk."""


@dataclass(frozen=True)
class Policy:
    thresholds: Thresholds
    baseline: str | None
    latest: bool
    stage: Path | None
    patience: float
    """Seconds for which an incomplete checkpoint may lie unchanged before it counts as failed."""
    webhook: str | None
    notify: Sequence[str] = ()
    expect_every: float | None = None
    """Seconds without a new checkpoint, after which the run counts as silent."""
    convert: str | None = None

    @classmethod
    def of(cls, options: WatchOptions, submitter: Submitter) -> Self:
        adaptive, expect_every, settings = options.get("adaptive"), options.get("expect_every"), submitter.settings
        if not adaptive and part(Sequential, options).keys() & origin(options).explicit:
            raise InputError("--detect and --budget go with --adaptive. Add it, or leave them out.")
        if convert := options.get("convert"):
            conversion.words_of(convert)
        thresholds = submitter.thresholds(options, alpha=NIGHTLY_ALPHA, detect=contests.DEFAULT_DETECT)
        return cls(
            thresholds if adaptive else replace(thresholds, detect=None),
            options.get("baseline"),
            options.get("latest", False),
            options.get("stage"),
            read_seconds("--patience", options.get("patience", "10m")),
            options.get("webhook") or settings.webhook,
            options.get("notify") or (settings.notify or "").split(),
            None if expect_every is None else read_seconds("--expect-every", expect_every),
            convert,
        )


def _resolved(folder: Path | str) -> str:
    return str(folder.resolve()) if isinstance(folder, Path) else folder


def series_id(experiment: str, folder: Path | str, name: str | None) -> str:
    """A `folder` that is a string is a bucket's URL, here and below."""
    return digest([experiment, _resolved(folder), name])[:32]


class Watch:
    def __init__(self, folder: Path | str, submitter: Submitter, ledger: Ledger, policy: Policy, say: Say) -> None:
        self._folder, self._submitter, self._ledger, self._policy, self._say = folder, submitter, ledger, policy, say
        handling, series_key = (
            submitter.handling,
            series_id(submitter.settings.experiment, folder, submitter.handling.series),
        )
        work = sorted((each.benchmark.name, each.ks, each.limit) for each in submitter.work)
        options = [set_fields(submitter.selection.conditions), handling.dtype, handling.tokenizer]
        backend = [handling.backend] if handling.backend != DEFAULT_BACKEND else []
        adaptive = ["adaptive"] if policy.thresholds.detect else []
        self._id = digest([series_key, work, *options, handling.trust_remote_code, *backend, *adaptive])[:16]
        self._alerts = Alerts(submitter.settings, self._id, policy.webhook, policy.notify)
        self._run = _resolved(folder).rpartition("/")[2]
        self._holder: Holder | Uploads
        self._holds: Path | None = None
        if isinstance(folder, Path):
            holds, copy = (policy.stage or folder / HOLDS).absolute() / self._id, bool(policy.stage)
            self._holds = holds
            self._holder = Holder(folder, holds, tokenizer=handling.tokenizer, copy=copy, latest=policy.latest)
        else:
            if policy.convert:
                raise InputError(
                    "--convert needs a folder on this machine. Mount the bucket, or convert before the upload."
                )
            self._holder = Uploads(folder, handling.tokenizer)
        self._judge = Judge(submitter, ledger, series_key, policy.thresholds, policy.baseline, folder, self._holder)
        self._started, self.is_silent = time.time(), False
        self._known: set[tuple[str, str]] = set()
        self._said: set[str] = set()

    def run(self, every: float | None) -> Iterator[Comparison]:
        """Gives each verdict that this watcher reaches. Without `every` it makes one pass."""
        self._known = {(seen.name, seen.signature) for seen in series.seen_by(self._ledger, self._id)}
        with self._holding(every is not None):
            while True:
                try:
                    yield from self._pass(every)
                except (ServiceError, UnavailableError) as error:
                    if every is None:
                        raise
                    self._say(f"{error} The next pass tries again.")
                if every is None:
                    return
                time.sleep(every)

    @contextmanager
    def _holding(self, polling: bool) -> Iterator[None]:
        """Rotation does not wait for the next pass, so new checkpoints are held in between."""
        done = threading.Event()

        def keep_holding() -> None:
            while not done.wait(_HOLD_SECONDS):
                with suppress(OSError):
                    self._holder.scan(self._known, quick=True)

        if polling:
            threading.Thread(target=keep_holding, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _pass(self, every: float | None) -> Iterator[Comparison]:
        ledger, settings = self._ledger, self._submitter.settings
        self._queue_again()
        yield from self._admit()
        with LocalServices(settings, ledger, self._submitter.devices, self._say) as services:
            admitted, judged = time.monotonic(), False
            wait = partial(contests.wait_for, ledger, services, lambda entries: None)
            while self._oldest_unjudged():
                for _ in polls(services, self._awaited):
                    if every is not None and time.monotonic() - admitted > every:
                        yield from self._admit()
                        admitted = time.monotonic()
                if self._awaited() or not (oldest := self._oldest_unjudged()):
                    continue  # an earlier checkpoint has just come in, or another watcher has judged this one
                entries = progress.entries_of(ledger, str(oldest.submission), scores=False)
                if any(entry.state == State.CANCELLED for entry in entries) and self._holder.files_of(oldest.name):
                    note = "Its jobs were cancelled. The next pass submits them again, and later checkpoints wait."
                    yield unusable(self._naming(oldest).name, note, self._policy.thresholds)
                    break
                if comparison := self._judge.judge(oldest, entries, self._alerts.channels, wait):
                    judged = True
                    self._release()
                    yield comparison
                    if error := services.publish({entry.leaderboard for entry in entries}):
                        self._say(f"MLflow lags behind ({error}); a later pass catches up")
                    self._deliver()
            services.publish(None if settings.embedded else ())
            if judged:
                services.see_workers_out()
        self._deliver()

    def _oldest_unjudged(self) -> Seen | None:
        return next((seen for seen in series.seen_by(self._ledger, self._id) if seen.judged is None), None)

    def latest_verdict(self) -> Comparison | None:
        """That on the checkpoint with the highest step, if any has been judged."""
        judged = [seen for seen in series.seen_by(self._ledger, self._id) if seen.judged]
        for seen in sorted(judged, key=lambda seen: (seen.step, seen.judged or 0), reverse=True):
            if comparison := series.comparison_of(self._ledger, seen):
                return self._judge.standing(seen, comparison)
        return None

    def _queue_again(self) -> None:
        """Submit the checkpoints whose jobs were cancelled, or have finished after a verdict of `missing`."""
        ledger = self._ledger
        waiting = (seen for seen in series.seen_by(ledger, self._id) if seen.judged is None)
        cancelled = [
            seen
            for seen in waiting
            if any(
                each.state == State.CANCELLED
                for each in progress.entries_of(ledger, str(seen.submission), scores=False)
            )
        ]
        for seen in (*cancelled, *series.judged_too_soon(ledger, self._id)):
            self._reopen(seen)

    def _awaited(self) -> list[Entry]:
        """The unfinished jobs that the next verdict needs."""
        oldest = self._oldest_unjudged()
        entries = progress.entries_of(self._ledger, str(oldest.submission), scores=False) if oldest else []
        needed = (*self._judge.baseline_entries(entries), *entries) if oldest else ()
        return [entry for entry in needed if not entry.state.ended]

    def _deliver(self) -> None:
        for error in self._alerts.deliver(self._ledger):
            self._say(f"an alert was not delivered ({error}); the next pass sends it again")

    def _notice_silence(self, seen: Sequence[Seen], expected: float) -> None:
        """One alert for each silence. Where every checkpoint is deleted, it counts from the last verdict."""
        judged = max(((each.judged, each.name) for each in seen if each.judged), default=None)
        made = (
            self._folder.stat().st_mtime if isinstance(self._folder, Path) and self._folder.is_dir() else self._started
        )
        since, last = self._holder.last_written() or judged or (made, "")
        self.is_silent = time.time() - since > expected
        if self.is_silent:
            run, spent = self._run, timedelta(seconds=round(time.time() - since))
            note = f"It has written no checkpoint for {spent}" + (f", since {last}." if last else ".")
            about = Seen(self._id, last, "silence", step_of(last, bare=True) or 0)
            verdict = unusable(run, note, self._policy.thresholds)
            series.alert(self._ledger, about, verdict, self._alerts.channels, title="has gone silent")
            self._say_once(f"{run} has gone silent" + (f" since {last}" if last else ""))
            self._deliver()

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._say(message)

    def _admit(self) -> Iterator[Comparison]:
        """Submit the checkpoints that are new and whole. Gives a verdict on each that never will be."""
        if self._holds:
            upkeep.note_holds(self._submitter.settings, self._holds)
        upkeep.sweep_if_due(self._submitter.settings, self._ledger)
        seen = series.seen_by(self._ledger, self._id)
        self._known = {(each.name, each.signature) for each in seen}
        self._release()
        if self._policy.expect_every is not None:
            self._notice_silence(seen, self._policy.expect_every)
        arrivals = self._holder.scan(self._known)
        if fresh := [each.quiet for each in arrivals if each.problem is None and each.quiet < SETTLE_SECONDS]:
            time.sleep(SETTLE_SECONDS - max(min(fresh), 0))
            arrivals = self._holder.scan(self._known)
        if isinstance(self._holder, Holder) and isinstance(self._folder, Path):
            if self._policy.convert:
                skipped = len(arrivals) - 1 if self._policy.latest else 0
                arrivals[skipped:] = [self._holder.converted(each, self._policy.convert) for each in arrivals[skipped:]]
            if strays := strays_in(self._folder):
                self._say_once(
                    f"not judged, as no step is in the name: {listing(strays, 8)}; name them as checkpoint-500"
                )
        if self._holder.unheld:
            self._say_once(f"checkpoints cannot be held ({self._holder.unheld}), so rotation may take one; try --stage")
        lacking = {
            each: names
            for each, names in series.lacking_data(self._ledger, self._id).items()
            if self._holder.files_of(each.name)
        }
        if arrivals or lacking:
            self._read_data(arrivals[-1] if arrivals else list(lacking)[-1], has_worked=bool(seen))
        for each in list(lacking)[-1:] if self._policy.latest else lacking:
            if lacking[each] - {missing.benchmark for missing in self._submitter.frozen[1]}:
                self._reopen(each)

        ready = [each for each in arrivals if each.problem is None and each.quiet >= SETTLE_SECONDS]
        for arrival in arrivals:
            row = Seen(self._id, arrival.name, arrival.signature, arrival.step)
            if self._policy.latest and ready and arrival.step < ready[-1].step:
                series.note(self._ledger, replace(row, judged=time.time()))
                self._holder.release(arrival.name, arrival.signature)
                self._say(f"{arrival.name} is skipped, as {ready[-1].name} is newer")
                continue
            problem = self._submit(arrival, row, seen) if arrival in ready else arrival.problem
            if problem and (arrival in ready or arrival.quiet >= self._policy.patience):
                verdict = unusable(self._naming(arrival).name, problem, self._policy.thresholds)
                if series.refuse(self._ledger, row, verdict, self._alerts.channels):
                    yield verdict
            elif arrival not in ready:
                self._say_once(f"{arrival.name} waits: {problem or 'it is still being written'}")

    def _release(self) -> None:
        """Let go of the checkpoints that are judged, but for baselines to extend and the latest that wait for data."""
        judged = [each for each in series.seen_by(self._ledger, self._id) if each.judged]
        weights = self._judge.weights_to_keep()
        baselines = {each.fingerprint: each for each in judged if each.submission and each.fingerprint in weights}
        kept = [*baselines.values(), *list(series.lacking_data(self._ledger, self._id))[-_HELD_FOR_DATA:]]
        for name in {(each.name, each.signature) for each in judged if each not in kept} & set(self._holder.held()):
            self._holder.release(*name)
        for each in baselines.values():
            self._holder.keep(each.name, each.signature)

    def _read_data(self, waiting: Checkpoint | Seen, *, has_worked: bool) -> None:
        """Data that could be read on an earlier night is an outage when it cannot, and not a mistake in the command."""
        try:
            self._submitter.retry_missing_data()
            _ = self._submitter.frozen
        except InputError as error:
            if not has_worked:
                raise
            verdict = unusable(
                self._naming(waiting).name, f"{error} It is judged when that is fixed.", self._policy.thresholds
            )
            series.alert(
                self._ledger, Seen(self._id, waiting.name, "data", waiting.step), verdict, self._alerts.channels
            )
            self._deliver()
            raise UnavailableError(str(error)) from None

    def _reopen(self, seen: Seen) -> None:
        """Submit a checkpoint again, to judge what could not be. Cells whose jobs are the same keep their verdict."""
        submitter, ledger, fingerprint = self._submitter, self._ledger, str(seen.fingerprint)
        entries, earlier = (
            progress.entries_of(ledger, str(seen.submission), scores=False),
            series.comparison_of(ledger, seen),
        )
        model = contests.model_in(submitter, self._holder.files_of(seen.name), self._naming(seen), fingerprint)
        if model is None and entries and len(records.results_in(ledger, "id", [e.id for e in entries])) == len(entries):
            model = contests.model_behind(submitter, ledger, entries[0].run)
        if model and all(contests.answerable(submitter, ledger, model, task) for task in submitter.frozen[0]):
            same = {
                job.run.cell for job in submitter.jobs(model) if job.run.key in {entry.run.key for entry in entries}
            }
            cells = [
                c for c in (earlier.cells if earlier else ()) if (c.benchmark, c.k) in same and c.verdict != "missing"
            ]
            submission, summary = self._queue(model)
            if not series.reopen(ledger, seen, submission, summary, earlier and replace(earlier, cells=tuple(cells))):
                submissions.cancel(ledger, submission)

    def _queue(self, model: ResolvedModel) -> tuple[str, str | None]:
        """Gives the submission, and the summary run that is to show the verdict."""
        submission, experiment = self._submitter.submit(self._ledger, [model]).id, self._submitter.settings.experiment
        entries = progress.entries_of(self._ledger, submission, scores=False)
        return submission, RunIds.of(experiment, entries[0].run).summary if entries else None

    def _naming(self, arrival: Checkpoint | Seen) -> Naming:
        return Naming(f"{self._run}/{arrival.name}", inside(self._folder, arrival.name), self._run, arrival.step)

    def _submit(self, arrival: Checkpoint, row: Seen, seen: list[Seen]) -> str | None:
        """Gives the reason if the checkpoint cannot be submitted."""
        submitter, ledger = self._submitter, self._ledger
        try:
            model = submitter.model(str(arrival.path), self._naming(arrival))
        except InputError as error:
            if (arrival.name, arrival.signature) in {(s.name, s.signature) for s in series.seen_by(ledger, self._id)}:
                return None  # another watcher has judged it, and let go of it
            gone = not self._holder.files_of(arrival.name)
            return "It is gone: it was deleted before it could be submitted." if gone else str(error)
        row = replace(row, fingerprint=model.ref.fingerprint)
        if any((each.name, each.fingerprint) == (row.name, row.fingerprint) for each in seen):  # only touched or copied
            series.note(ledger, replace(row, judged=time.time()))
            return None
        submission, summary = self._queue(model)
        if not series.note(ledger, replace(row, submission=submission, summary=summary)):
            submissions.cancel(ledger, submission)
        self._known = self._known | {(row.name, row.signature)}
        return None
