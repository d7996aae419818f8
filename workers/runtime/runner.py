"""One lane of a worker: claims shards one after another, and takes each to its commit."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from evalq.disk import full_disk
from evalq.errors import CannotLoadError, ScorerError, ServiceError, describe
from evalq.results.records.exchanges import unanswered
from evalq.scheduler.ledger import leases, responses
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.leases import Lease
from evalq.scheduler.ledger.workers import Profile
from evalq.scheduler.models import endpoints
from evalq.scheduler.models.locations import Location, gone
from evalq.scheduler.queue.jobs import Lane
from evalq.settings import Settings
from evalq.tasks.evaluation import question_keys
from evalq.tasks.packing import digest, unpack
from evalq.workers.children.child import Child
from evalq.workers.children.messages import AskModel, Failure, LoadModel, Progress, RunScorer
from evalq.workers.children.prefetcher import ModelPrefetcher
from evalq.workers.runtime.heartbeat import Heartbeat

_log = logging.getLogger(__name__)
T = TypeVar("T")
_FULL_DISK_SECONDS = 5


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

    def run(self, lease: Lease) -> None:
        """One shard from claim to commit. It comes here twice: to be answered by the model, then to be scored."""
        ledger = self._ledger
        stored = self._persist(responses.read, ledger, lease.responses, lease.spec.key, lease.fresh)
        questions = question_keys(lease.definition, unpack(lease.blob))
        missing = unanswered(questions, [batch.questions for batch in stored.batches])
        if not lease.answered:
            answered = self._ask_model(lease, missing) if missing else None
            committed = self._persist(leases.commit_responses, ledger, lease, answered)
            self.on_answered()
        elif missing:  # a rerun of another job has discarded them
            return leases.hand_back(ledger, lease, to="model")
        else:
            self._start_child(digest(lease.definition.get("scorer")))
            scored = self._call(lease, RunScorer(lease.definition, lease.blob, stored.batches))
            committed = self._persist(leases.commit_records, ledger, lease, scored, stored)
        return None if committed else _log.warning("the lease on shard %d was lost, so its result is unused", lease.id)

    def drain(self, named: str | None = None) -> None:
        """Work until nothing is left that this lane can claim, starting with the job `named`."""
        with self.busy:
            try:
                while not self._stop.is_set() and (lease := self._claim(named or "")):
                    self._attempt(lease)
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

    def _claim(self, named: str) -> Lease | None:
        loaded, seconds = self.child.holds if self.child else "", self._settings.lease_seconds
        take_over = self._heartbeat.may_take_over
        return leases.claim(
            self._ledger, self._profile, seconds, self.lane, loaded=loaded, named=named, take_over=take_over
        )

    def _attempt(self, lease: Lease) -> None:
        name = f"shard {lease.number} ({lease.label})"
        if lease.attempts > leases.MAX_ATTEMPTS:
            error = f"The workers that took {name} died, {leases.MAX_ATTEMPTS} times. Look at their logs and memory."
            return leases.fail(self._ledger, lease, error)
        _log.info("job %s: %s %s", lease.spec.key[:12], "scoring" if lease.answered else "asking", name)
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
        locations = leases.locations_of(ledger, lease.spec.model) if failure.kind == "missing" else []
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

    def _start_child(self, purpose: str) -> Child:
        """Each model and each user's scorer gets a new process, so that nothing of the last one stays."""
        if self.child and not (self.child.alive and self.child.holds in ("", purpose)):
            self.unload()
        self.child = (
            self.child or self._prefetcher.take(purpose) or Child(self._settings, self.lane, self._profile.kind)
        )
        if self.lane == "scorer":
            self.child.holds = purpose
        return self.child

    def _ask_model(self, lease: Lease, positions: list[int]) -> Any:
        ref = lease.spec.ref
        locations = self._persist(leases.locations_of, self._ledger, ref.fingerprint)
        served = next((location for location in locations if location.endpoint), None)
        key = self._key_for(served)
        if self.child and self.child.location not in (None, served):  # it was submitted again, with another address
            self.unload()
        if not (child := self._start_child(ref.key)).holds:
            self._call(lease, LoadModel(ref, locations, key))
            child.holds, child.fingerprint, child.location = ref.key, ref.fingerprint, served
        return self._call(lease, AskModel(lease.definition, lease.blob, positions))

    def _key_for(self, served: Location | None) -> str | None:
        if not (served and served.endpoint):
            return None
        try:
            return endpoints.key_for(served.origin, served.endpoint, embedded=self._settings.embedded)
        except CannotLoadError as error:
            raise _Unfinished(Failure("keyless", str(error))) from None

    def _call(self, lease: Lease, message: object) -> Any:
        """Have the child do something, and keep the lease until its reply comes."""
        assert self.child
        self.child.send(message)
        settings, last = self._settings, Progress()
        patience = settings.scorer_seconds if lease.answered else settings.watchdog_seconds
        heard = renewed = time.monotonic()
        while not self._stop.is_set():
            reply, now = self.child.receive(0.1), time.monotonic()
            if reply is None and now - heard > (patience if last.instance else settings.watchdog_seconds):
                reply = _stalled(lease, patience)
            if isinstance(reply, Failure):
                raise _Unfinished(_on_instance(reply, last.instance) if last.instance else reply)
            if isinstance(reply, Progress):
                heard, last = now, reply
            elif reply is not None:
                return reply
            if now - renewed > min(settings.lease_seconds / 6, 1):
                renewed = now
                with suppress(ServiceError):  # the work goes on through an outage
                    if not leases.renew(self._ledger, lease, settings.lease_seconds, min(last.share, 1)):
                        break
                    if self.lane == "device" and self.child.holds:
                        self._prefetcher.start_if_needed(self.child.holds)
        raise _Unfinished(Failure("interrupted", "it was given up"))


def _stalled(lease: Lease, seconds: float) -> Failure:
    if lease.answered:
        return Failure("permanent", f"it took over {seconds:g} seconds (EVALQ_SCORER_SECONDS)")
    return Failure("crash", f"the model made no progress for {seconds:g} seconds")


def _on_instance(failure: Failure, instance: str) -> Failure:
    cause = f"The scorer failed on instance {instance}: {failure.cause.rstrip('.')}."
    return Failure(failure.kind, f"{cause} The responses are kept, so fix it and submit again.")
