"""Submitting: check everything, freeze the data, write the ledger, wake the workers."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, Unpack

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_fixed

from evalq.errors import InputError, ServiceError
from evalq.home import Say, ledger_of, log, sources_of
from evalq.options import checked, fields_of
from evalq.options.evaluation import Evaluation, SubmitOptions
from evalq.options.flags import Names, listed
from evalq.results.display import MAX_VALUE, printable
from evalq.results.verdicts.verdict import Thresholds
from evalq.scheduler.ledger import records, responses, submissions
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.models.refs import ResolvedModel
from evalq.scheduler.queue import broker, plan
from evalq.scheduler.queue.jobs import DEFAULT_QUEUE, Job
from evalq.settings import Settings
from evalq.submitting.advice import faster_backend
from evalq.submitting.local_services import replace_background_workers, start_workers
from evalq.submitting.options import Handling, selection_of, thresholds_of
from evalq.submitting.resolving import ModelResolver, check_unchanged
from evalq.submitting.submission import Submission
from evalq.tasks.scorers.execution import sandbox_problem
from evalq.workers.backends import CHECKPOINT_BACKENDS
from evalq.workers.gpus import devices

_patiently = Retrying(
    retry=retry_if_exception_type(ServiceError), stop=stop_after_attempt(4), wait=wait_fixed(1), reraise=True
)


class Submitter:
    """Freezes its selection once, however many models it submits."""

    def __init__(self, settings: Settings, selection: plan.Selection, handling: Handling, say: Say = log) -> None:
        self.settings, self.selection, self.handling, self._say = settings, selection, handling, say
        settings.check_home()
        settings.check_experiment()
        self.work, self._started = selection.work(), time.time()
        self.sources = sources_of(settings, say)
        choice = devices.choose(settings, handling.gpus) if settings.embedded else devices.Choice([], True)
        self.devices, self._has_gpu = choice.devices, choice.has_gpu
        needs_chat = plan.needs_chat(selection, self.work)
        resolver = ModelResolver(settings, handling, say, needs_chat=needs_chat, has_gpu=choice.has_gpu)
        self.named, self.model = resolver.named, resolver.model
        self.judge = self._judge(resolver)
        for note in choice.notes:
            say(note)
        for name, value in handling.tags.items():
            if len(printable(str(value))) > MAX_VALUE:
                say(f"MLflow shows only the first {MAX_VALUE:,} characters of --tag {name}; `report --json` has all")
        if settings.embedded and handling.queue != DEFAULT_QUEUE:
            say("--queue has no effect without EVALQ_BROKER_URL: this home's workers take every job")

    @classmethod
    def of(cls, options: Evaluation, say: Say = log) -> Self:
        return cls(Settings.load(), selection_of(options), fields_of(Handling, options), say)

    def thresholds(self, options: Mapping[str, Any], **defaults: float) -> Thresholds:
        with ledger_of(self.settings) as ledger:
            names = records.benchmarks(ledger) | {work.benchmark.name for work in self.work}
        return thresholds_of(options, names, **defaults)

    @cached_property
    def frozen(self) -> tuple[list[plan.FrozenTask], list[plan.Unavailable]]:
        return self.freeze()

    def _judge(self, resolver: ModelResolver) -> ResolvedModel | None:
        judged, handling = [each.benchmark.name for each in self.work if plan.is_judged(each)], self.handling
        if judged and not handling.judge:
            raise InputError(
                f"{judged[0]} is graded by a model. Name one with --judge: a checkpoint, or openai:NAME@TAG."
            )
        return (
            resolver.judge(handling.judge, handling.judge_base_url or handling.base_url)
            if judged and handling.judge
            else None
        )

    def for_model(self, model: ResolvedModel, tasks: Sequence[plan.FrozenTask] | None = None) -> list[plan.FrozenTask]:
        """The tasks, or the whole selection, as this model gets them."""
        return [plan.for_model(task, model, self.judge) for task in (self.frozen[0] if tasks is None else tasks)]

    def freeze(self) -> tuple[list[plan.FrozenTask], list[plan.Unavailable]]:
        tasks, missing = plan.freeze(self.selection, self.sources)
        tasks, left_out = (tasks, []) if self.handling.allow_code_execution else plan.without_code(tasks)
        needs_sandbox = self.settings.embedded and not self.settings.unsandboxed_code
        if needs_sandbox and any(task.runs_code for task in tasks) and (problem := sandbox_problem()):
            raise InputError(problem)
        return tasks, missing + left_out

    def retry_missing_data(self) -> None:
        if "frozen" in vars(self) and not all(each.skipped for each in self.frozen[1]):
            del self.frozen

    def jobs(self, model: ResolvedModel, tasks: Sequence[plan.FrozenTask] | None = None) -> list[Job]:
        tokenizer = self.handling.tokenizer
        flags = ["--trust-remote-code"] if model.ref.trust_remote_code else []
        flags += ["--backend", model.ref.backend] if model.ref.backend in CHECKPOINT_BACKENDS[1:] else []
        flags += ["--base-url", model.location.origin] if model.location and model.location.endpoint else []
        flags += ["--encoding", self.selection.encoding] if self.selection.encoding else []
        if tokenizer:
            flags += ["--tokenizer", str(Path(tokenizer).absolute()) if Path(tokenizer).is_dir() else tokenizer]
        judge_flags = ["--judge", self.judge.naming.source] if self.judge else []
        if self.judge and self.judge.location and self.judge.location.endpoint:
            judge_flags += ["--judge-base-url", self.judge.location.origin]
        possible, _ = plan.supported(model, self.for_model(model, tasks))
        return plan.jobs_for(
            model, possible, flags=tuple(flags), tags=self.handling.tags, judge_flags=tuple(judge_flags)
        )

    def order(
        self, ledger: Ledger, models: Sequence[ResolvedModel], tasks: Sequence[plan.FrozenTask] | None = None
    ) -> submissions.Order:
        """All that a submission would write to the ledger. `tasks` takes the place of the whole selection."""
        settings, handling = self.settings, self.handling
        jobs: list[Job] = []
        unavailable, to_ask = list(self.frozen[1] if tasks is None else ()), responses.ToAsk()
        for model in models:
            of_model = submissions.with_sound_keys(ledger, self.jobs(model, tasks))
            open_shards = responses.to_ask(ledger, of_model, rerun=handling.rerun)
            if model.deleted and (count := sum(map(len, open_shards.values()))):
                raise InputError(
                    f"{model.naming.source} is gone, and {count:,} instances have no stored response. Restore it, or "
                    "ask only for what it has answered."
                )
            jobs, to_ask = jobs + of_model, to_ask | open_shards
            unavailable += plan.supported(model, self.for_model(model, tasks))[1]
            if advice := faster_backend(model, of_model, open_shards, has_gpu=self._has_gpu):
                self._say(advice)
        for model in filter(None, [*models, self.judge]):
            check_unchanged(ledger, model)
        return submissions.Order(
            jobs=jobs,
            locations=[model.location for model in (*models, self.judge) if model and model.location],
            experiment=settings.experiment,
            destination=settings.destination,
            unavailable=unavailable,
            queue=DEFAULT_QUEUE if settings.embedded else handling.queue,
            priority=handling.priority,
            rerun=handling.rerun,
            to_ask=to_ask,
            planned=self._started,
        )

    def submit(
        self, ledger: Ledger, models: Sequence[ResolvedModel], tasks: Sequence[plan.FrozenTask] | None = None
    ) -> Submission:
        """A submit from start to end: plan the jobs, record them in one transaction, and wake the workers."""
        order = self.order(ledger, models, tasks)
        submission, todo = _patiently(submissions.add, ledger, order)
        if todo:
            replace_background_workers(self.settings, ledger, self.devices)
            start_workers(self.settings, ledger, self.devices)
            try:
                with broker.opened(self.settings) as app:
                    broker.wake(app, broker.celery_queue(order.queue), todo)
            except ServiceError as error:
                self._say(f"{error} The jobs are safe in the ledger, where workers find them.")
        return Submission(submission, self.settings, self.devices)


def submit(model: Names, **options: Unpack[SubmitOptions]) -> Submission:
    """Queue the jobs and return at once. The keyword arguments are the options of `evalq submit`.

    Finished work is reused. Bad input raises `EvalqError`, and then nothing is queued.
    """
    options = checked(SubmitOptions, options)
    submitter, names = Submitter.of(options), listed(options.get("name", ()))
    with ledger_of(submitter.settings) as ledger:
        return submitter.submit(ledger, submitter.named(listed(model), names, options.get("step"), ledger))
