"""One lane of a worker: claims shards one after another, and takes each to its commit."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from evalq.disk import full_disk
from evalq.errors import CannotLoadError, ScorerError, ServiceError, describe
from evalq.results.records.exchanges import Answered
from evalq.scheduler.ledger import leases
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.leases import Lease
from evalq.scheduler.ledger.workers import Profile
from evalq.scheduler.models import endpoints
from evalq.scheduler.models.locations import Location, gone
from evalq.scheduler.queue.jobs import Lane
from evalq.settings import Settings
from evalq.tasks.packing import digest
from evalq.workers.children.child import Child
from evalq.workers.children.messages import AskJudge, AskModel, Failure, LoadModel, Output, Progress, Room, RunScorer
from evalq.workers.children.prefetcher import ModelPrefetcher
from evalq.workers.runtime import stages
from evalq.workers.runtime.heartbeat import Heartbeat
from evalq.workers.runtime.watchdog import Watchdog

_log = logging.getLogger(__name__)
T = TypeVar("T")
_FULL_DISK_SECONDS = _OUTPUT_SECONDS = 5
_MOST_BESIDE, _MOST_SLICES_BESIDE = 3, 15  # a slice may have as few as 16 outputs, and a GPU room for hundreds


class _Unfinished(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Runner:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        profile: Profile,
        lane: Lane,
        heartbeat: Heartbeat,
        stop: threading.Event,
    ) -> None:
        self.busy, self.wake = threading.Lock(), threading.Event()
        self.child: Child | None = None
        self.on_answered: Callable[[], None] = lambda: None
        self._settings, self._ledger, self._profile, self.lane = settings, ledger, profile, lane
        self._heartbeat, self._stop = heartbeat, stop
        self._prefetcher = ModelPrefetcher(settings, ledger, profile)
        self._beside: list[threading.Thread] = []
        """Each has a shard that started while the model's last sequences of another were finishing."""
        self._starting = threading.Lock()

    def run(self, lease: Lease) -> None:
        """One shard from claim to commit. It comes here to be answered, perhaps to be judged, and to be scored."""
        ledger = self._ledger
        order, stored = self._persist(stages.next_order, ledger, lease)
        if isinstance(order, AskModel) and (lease.judging or lease.answered):  # its responses were discarded
            return leases.hand_back(ledger, lease, to="model")
        if isinstance(order, AskJudge) and lease.answered:
            return leases.hand_back(ledger, lease, to="judge")
        if isinstance(order, RunScorer) and lease.answered:
            variables = (lease.definition.get("scorer") or {}).get("env", ())
            self._start_child(digest(lease.definition.get("scorer")), variables)
            committed = self._persist(leases.commit_records, ledger, lease, self._call(lease, order), stored)
        else:
            is_due = isinstance(order, AskJudge if lease.judging else AskModel)
            answered = self._ask_model(lease, order) if is_due and not isinstance(order, RunScorer) else None
            if lease.slices > 1:
                committed = self._persist(leases.commit_slice, ledger, lease)
            else:
                committed = self._persist(leases.commit_responses, ledger, lease, None if lease.judging else answered)
            self.on_answered()
        return None if committed else _log.warning("the lease on shard %d was lost, so its result is unused", lease.id)

    def drain(self, named: str | None = None) -> None:
        """Work until nothing is left that this lane can claim, starting with the job `named`."""
        with self.busy:
            try:
                while not self._stop.is_set() and (lease := self._claim(named or "")):
                    try:
                        self._attempt(lease)
                    finally:
                        while running := [thread for thread in self._beside if thread.is_alive()]:
                            running[0].join()
                self._prefetcher.take("")  # its model was cancelled, or went to another worker
            except ServiceError as error:  # a lease that this leaves behind runs out
                _log.warning("%s", error)
                self._heartbeat.missed()

    def warm_up(self) -> None:
        """Start the child, whose imports take seconds, before there is work for it."""
        with self.busy:
            self._start_child("")

    def unload(self) -> None:
        child, self.child = self.child, None
        if child:
            child.close()

    def _claim(self, named: str, *, only_loaded: bool = False) -> Lease | None:
        loaded, seconds = self.child.holds if self.child else "", self._settings.lease_seconds
        return leases.claim(
            self._ledger, self._profile, seconds, self.lane,
            loaded=loaded, named=named, take_over=self._heartbeat.may_take_over, only_loaded=only_loaded,
        )  # fmt: skip

    def _start_beside(self, most: int) -> None:
        """Take the next shard of the loaded model, which has room. A lane without a device has a twin for that."""

        def work() -> None:
            with suppress(ServiceError):  # a lease that this leaves behind runs out
                if not self._stop.is_set() and (lease := self._claim("", only_loaded=True)):
                    self._attempt(lease)

        with self._starting:
            running = [thread for thread in self._beside if thread.is_alive()]
            if self.lane == "device" and len(running) < most:
                (thread := threading.Thread(target=work, daemon=True)).start()
                self._beside = [*running, thread]

    def _attempt(self, lease: Lease) -> None:
        name = f"shard {lease.number} ({lease.label})"
        if lease.attempts > leases.MAX_ATTEMPTS:
            error = f"The workers that took {name} died, {leases.MAX_ATTEMPTS} times. Look at their logs and memory."
            return leases.fail(self._ledger, lease, error)
        _log.info(
            "job %s: %s %s",
            lease.spec.key[:12],
            "scoring" if lease.answered else "judging" if lease.judging else "asking",
            name,
        )
        try:
            return self.run(lease)
        except ServiceError:
            raise
        except _Unfinished as unfinished:
            failure = unfinished.failure
        except Exception as error:  # summing up the job failed, which must not end in silent retries
            failure = Failure("permanent" if isinstance(error, ScorerError) else "crash", describe(error))
        _log.warning("job %s: %s was not finished: %s", lease.spec.key[:12], name, failure.cause)
        loading = bool(self.child and not self.child.holds)
        if loading or lease.answered or failure.kind not in ("permanent", "later"):
            self.unload()
        if failure.kind != "interrupted" and (full := full_disk(self._settings.home)):  # no fault of the shard's
            self._persist(leases.postpone, self._ledger, lease, full, _FULL_DISK_SECONDS)
            self._stop.wait(2 * _FULL_DISK_SECONDS)  # so that a worker with space comes first
            return None
        return self._persist(self._settle, lease, failure, loading)

    def _settle(self, lease: Lease, failure: Failure, loading: bool) -> None:
        ledger, embedded = self._ledger, self._settings.embedded
        locations = leases.locations_of(ledger, lease.model.fingerprint) if failure.kind == "missing" else []
        match failure.kind:
            case "permanent" | "unusable":
                leases.fail(ledger, lease, failure.cause, whole_model=loading or failure.kind == "unusable")
            case "crash":
                leases.crashed(ledger, lease, failure.cause)
            case "later":
                leases.postpone(ledger, lease, failure.cause, failure.seconds)
            case "interrupted":
                leases.hand_back(ledger, lease)
            case "missing" if embedded or {each.host_id for each in locations} == {self._profile.host_id}:
                leases.fail(ledger, lease, gone(locations), whole_model=True)
            case "missing" | "unsuitable" if embedded:
                leases.fail(ledger, lease, f"The worker {failure.cause}", whole_model=True)
            case _:
                leases.decline(ledger, lease, self._profile, failure.cause)

    def _persist(self, call: Callable[..., T], *arguments: object) -> T:
        """Wait out an outage of the ledger, rather than lose a shard's work."""
        while True:
            try:
                return call(*arguments)
            except ServiceError:
                self._heartbeat.missed()
                if self._stop.wait(1):
                    raise

    def _start_child(self, purpose: str, variables: Sequence[str] = ()) -> Child:
        """Each model and each user's scorer gets a new process, so that nothing of the last one stays."""
        if (child := self.child) and not (
            child.alive and child.holds in ("", purpose) and child.variables == tuple(variables)
        ):
            self.unload()
        child = (
            self.child
            or self._prefetcher.take(purpose)
            or Child(self._settings, self.lane, self._profile.kind, variables)
        )
        self.child, child.holds = child, purpose if self.lane == "scorer" else child.holds
        return child

    def _ask_model(self, lease: Lease, order: AskModel | AskJudge) -> Any:
        ref = lease.model
        if threading.current_thread() in self._beside:  # a child would die with the thread that started it
            return self._call(lease, replace(order, beside=True))
        locations = self._persist(leases.locations_of, self._ledger, ref.fingerprint)
        served = next((location for location in locations if location.endpoint), None)
        key = self._key_for(served)
        if self.child and self.child.location not in (None, served):  # it was submitted again, with another address
            self.unload()
        if not (child := self._start_child(ref.key)).holds:
            self._call(lease, LoadModel(ref, locations, key))
            child.holds, child.fingerprint, child.location = ref.key, ref.fingerprint, served
        return self._call(lease, order)

    def _key_for(self, served: Location | None) -> str | None:
        if not (served and served.endpoint):
            return None
        try:
            return endpoints.key_for(served.origin, served.endpoint, embedded=self._settings.embedded)
        except CannotLoadError as error:
            raise _Unfinished(Failure("keyless", str(error))) from None

    def _call(self, lease: Lease, message: object) -> Any:
        """Have the child do something. The outputs that it finishes are committed, also if it then fails."""
        if (child := self.child) is None:
            raise _Unfinished(Failure("interrupted", "its model was unloaded"))
        call, finished = child.send(message), list[Output]()
        try:
            reply = self._await(lease, child, call, finished)
            if isinstance(reply, Answered):  # it holds them all
                reply, finished = replace(reply, cost=stages.cost_of(finished, reply.cost)), []
            return reply
        finally:
            child.hang_up(call)
            if finished:
                self._persist(leases.commit_outputs, self._ledger, lease, stages.written(finished))

    def _await(self, lease: Lease, child: Child, call: int, finished: list[Output]) -> Any:
        """Keep the lease until the reply comes. `finished` holds the outputs that are not committed yet."""
        settings, last, watchdog = self._settings, Progress(), Watchdog(self._settings, lease, child)
        renewed = saved = time.monotonic()
        has_room = False
        while not self._stop.is_set():
            reply, now = child.receive(call, 0.1) or watchdog.poll(), time.monotonic()
            if isinstance(reply, Failure):
                raise _Unfinished(_on_instance(reply, last.instance, lease) if last.instance else reply)
            if isinstance(reply, Progress | Output):
                last = replace(reply, share=max(reply.share, last.share)) if isinstance(reply, Progress) else last
                finished += [reply] if isinstance(reply, Output) else []
                watchdog.hear(scoring=bool(last.instance))
            elif isinstance(reply, Room):
                if not has_room:  # every open call hears it, and the latest is the one that it is about
                    self._start_beside(_MOST_SLICES_BESIDE if lease.slices > 1 else _MOST_BESIDE)
                has_room = True
            elif reply is not None:
                return reply
            if now - renewed > min(settings.lease_seconds / 6, 1):
                renewed = now
                with suppress(ServiceError):  # the work goes on through an outage
                    if not leases.renew(self._ledger, lease, settings.lease_seconds, min(last.share, 1)):
                        break
                    if finished and now - saved > (0 if lease.judging else _OUTPUT_SECONDS):
                        leases.commit_outputs(self._ledger, lease, stages.written(finished))
                        saved, finished[:] = now, []
                    if self.lane == "device" and child.holds and threading.current_thread() not in self._beside:
                        self._prefetcher.start_if_needed(child.holds)
        raise _Unfinished(Failure("interrupted", "it was given up"))


def _on_instance(failure: Failure, instance: str, lease: Lease) -> Failure:
    if failure.kind in ("later", "interrupted"):
        return failure
    is_users = (lease.definition.get("scorer") or {}).get("source")
    cause = f"{'The scorer' if is_users else 'Scoring'} failed on instance {instance}: {failure.cause.rstrip('.')}."
    return Failure(failure.kind, f"{cause} The responses are kept, so {'fix it and ' * bool(is_users)}submit again.")
