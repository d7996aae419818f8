"""What unfinished jobs wait for, since when, and what to do about it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from evalq.disk import full_disk
from evalq.home import Say
from evalq.locks import suspects
from evalq.results.display import counted, duration
from evalq.scheduler.ledger import progress
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.progress import NO_WORKER, Entry
from evalq.scheduler.queue.jobs import State
from evalq.settings import Settings
from evalq.workers.gpus.devices import any_worker

STARTING = "a worker is starting"
_POLL_SECONDS, _BRIEF_SECONDS, _LONG_SECONDS, _REPEAT_SECONDS = 2, 10, 120, 600


@dataclass(frozen=True)
class Stall:
    cause: str
    """The cause, and the next step."""
    seconds: float
    jobs: str = ""
    """The jobs that it holds up. Empty if that is all of them."""

    def __str__(self) -> str:
        since = datetime.fromtimestamp(time.time() - self.seconds)
        clock = f"{since:%H:%M:%S}" if since.date() == datetime.now().date() else f"{since:%Y-%m-%d %H:%M}"
        return f"waiting since {clock} ({duration(self.seconds)}){self.jobs and f', {self.jobs}'}: {self.cause}"


def _named(entries: Sequence[Entry]) -> str:
    run = entries[0].run
    return f"{run.model} {run.benchmark} k={run.k}" + (
        f" and {counted(len(entries) - 1, 'more job')}" * bool(entries[1:])
    )


def _without_worker(settings: Settings) -> str:
    if not settings.embedded:
        return f"{NO_WORKER}. Start one with `evalq worker`."
    if any_worker(settings):
        return f"{STARTING}. Its log is in {settings.home / 'logs'}."
    return f"{NO_WORKER}. Add --wait to start one."


def stalls(settings: Settings, ledger: Ledger, entries: Sequence[Entry], moved: float | None = None) -> list[Stall]:
    """What the unfinished jobs wait for. `moved` is the seconds since the caller saw progress inside a shard."""
    if not (left := [entry for entry in entries if not entry.state.ended]):
        return []
    seconds = progress.seconds_still(ledger, [entry.run.key for entry in entries])
    seconds = seconds if moved is None else min(seconds, moved)
    running = [entry for entry in left if entry.state == State.RUNNING]
    if ledger.file and (full := full_disk(ledger.file.parent, settings.home)):
        return [Stall(full, seconds)]
    if ledger.file and seconds > (_LONG_SECONDS if running else _BRIEF_SECONDS) and (found := suspects(settings.home)):
        return [Stall(found, seconds)]
    hindered = defaultdict(list)
    for entry in (entry for entry in left if entry.waiting):
        hindered[_without_worker(settings) if entry.waiting == NO_WORKER else str(entry.waiting)].append(entry)
    if hindered or seconds < _LONG_SECONDS:
        return [
            Stall(cause, seconds)
            if len(held) == len(left)
            else Stall(cause, progress.seconds_still(ledger, [entry.run.key for entry in held]), _named(held))
            for cause, held in hindered.items()
        ]
    if running:
        cause = (
            f"{_named(running)} is loading, or in a long shard. `evalq logs {running[0].run.model}` shows where; "
            f"a model that makes no progress for {duration(settings.watchdog_seconds)} is restarted."
        )
        return [Stall(cause, seconds)]
    return [Stall("the workers have other jobs, which `evalq status` shows. A higher --priority goes first.", seconds)]


class StallReporter:
    """Says each cause when it first shows, and again every ten minutes while it lasts."""

    def __init__(self, settings: Settings, ledger: Ledger, say: Say) -> None:
        self._settings, self._ledger, self._say = settings, ledger, say
        self._work: float | None = None
        self._moved: float | None = None
        self._polled = time.monotonic() - _POLL_SECONDS
        self._said: dict[str, float] = {}

    def poll(self, entries: Sequence[Entry]) -> None:
        now, work = time.monotonic(), sum(entry.work_left for entry in entries)
        if self._work is not None and work < self._work:
            self._moved = now
        self._work = work
        if now - self._polled < _POLL_SECONDS:
            return
        self._polled = now
        for stall in stalls(self._settings, self._ledger, entries, self._moved and now - self._moved):
            # The caller is about to start the home's workers, or has just done so.
            ours = self._settings.embedded and stall.cause.startswith((NO_WORKER, STARTING))
            if not ours or (stall.cause.startswith(STARTING) and stall.seconds > _LONG_SECONDS):
                self.tell(stall)

    def tell(self, stall: Stall) -> None:
        if time.monotonic() >= self._said.get(stall.cause, 0):
            self._said[stall.cause] = time.monotonic() + _REPEAT_SECONDS
            self._say(str(stall))
