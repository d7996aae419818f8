"""From what was asked for to jobs: freezes each benchmark once, and pairs it with each model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from evalq.errors import InputError, UnavailableError, redact
from evalq.results.records.scores import Run
from evalq.scheduler.models.refs import Capability, ResolvedModel
from evalq.scheduler.queue.jobs import VERSION, Job, JobSpec
from evalq.tasks.benchmark import Benchmark, Frozen
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.data.splits import FormOnlyError
from evalq.tasks.data.text import Charset
from evalq.tasks.evaluation import question_keys
from evalq.tasks.headline import Headline
from evalq.tasks.packing import set_fields, unpack
from evalq.tasks.prompting.decoding import Decoding, with_decoding
from evalq.tasks.protocols import protocol_named
from evalq.tasks.scorers.custom import runs_generated_code
from evalq.tasks.selection import benchmark_name, select
from evalq.tasks.suites import Settings, SuiteSpec, Work, task_settings
from evalq.tasks.tables.typed import with_cells
from evalq.tasks.text.benchmark import TextBenchmark
from evalq.tasks.text.definition import GENERATING, UNPROMPTED

_MIN_CONTEXT_LENGTH = 8
_ALLOW_CODE = "--allow-code-execution"
_NO_BAR_TO_PAIRING = ("chat", "terminator", "rank_labels")
_LACKS: dict[Capability, str] = {
    "score": "gives no log-probabilities",
    "score_text": "scores a whole text only as token ids, with a --tokenizer",
    "generate": "cannot write text",
    "sample": "cannot sample",
    "beams": "has no beam search, which --protocol paper needs",
    "classify": "cannot label a table's rows",
}


@dataclass(frozen=True)
class Selection:
    suites: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    ks: tuple[int, ...] | None = None
    conditions: Conditions = field(default_factory=Conditions)
    encoding: str | None = None
    """That of data files which are not in Unicode. It is no condition: the text that it gives is in the key."""
    defined: tuple[SuiteSpec, ...] = ()
    """Suites that `suites` may name, besides built-in ones and files."""
    task_settings: Mapping[str, Settings] = field(default_factory=dict)
    """By task, settings that take the place of a suite's and of `conditions`."""
    explicit: frozenset[str] | None = None
    """The options that the user gave, which win over a task's settings. By default, those not at their default."""

    def work(self) -> list[Work]:
        conditions = self.conditions
        protocol_named(conditions.protocol)
        Charset(self.encoding)
        if conditions.limit is not None and conditions.limit < 1:
            raise InputError("--limit is a number of instances, so it is 1 or more. Leave it out to run them all.")
        if conditions.max_length is not None and conditions.max_length < _MIN_CONTEXT_LENGTH:
            raise InputError(f"--max-length is a number of tokens, {_MIN_CONTEXT_LENGTH} or more.")
        if conditions.terminator == "":
            raise InputError("--terminator cannot be empty. Leave it out to use the usual one.")
        of_task = {
            benchmark_name(task): task_settings(given, f"The settings of {task}")
            for task, given in self.task_settings.items()
        }
        selected = select(self.suites, self.tasks, self.ks if "k" in self._explicit else None, self.defined)
        return [self._settled(work, of_task.get(work.benchmark.name, {})) for work in selected]

    @property
    def _explicit(self) -> frozenset[str]:
        if self.explicit is not None:
            return self.explicit
        return frozenset([*set_fields(self.conditions), *(() if self.ks is None else ["k"])])

    def _not_overridden(self, settings: Settings) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name not in self._explicit}

    def _settled(self, work: Work, settings: Settings) -> Work:
        """`ks` that are only a default give way to those of a suite, and both to those of the task's settings."""
        default = {"k": self.ks} if self.ks and not (work.sets_k or work.benchmark.zero_shot_only) else {}
        return work.under(default | self._not_overridden(settings))

    def conditions_of(self, work: Work) -> Conditions:
        """Those under which one benchmark runs."""
        settings = {**work.settings, **({"limit": work.limit} if work.limit else {})}
        return replace(self.conditions, **self._not_overridden(settings))


@dataclass(frozen=True)
class Unavailable:
    benchmark: str
    reason: str
    skipped: bool = False
    """It can never be had or run here and was not asked for by name, so the submission is whole without it."""


@dataclass(frozen=True)
class FrozenTask:
    benchmark: str
    selector: tuple[str, ...]
    conditions: Conditions
    frozen: Frozen
    named: bool = False
    """Asked for by `--task`, not as one of a suite."""
    limits: str = ""
    """Those of the whole selection, if it has several."""
    headlines: tuple[Headline, ...] = ()
    judge_needs_gpu: bool = True

    @cached_property
    def first_questions(self) -> list[str]:
        return [next(question_keys(self.frozen.definition, unpack(shard.blob.data))) for shard in self.frozen.shards]

    @cached_property
    def typed(self) -> "FrozenTask":
        """A table task as a classifier gets it."""
        return replace(self, frozen=with_cells(self.frozen))

    @property
    def runs_code(self) -> bool:
        return runs_generated_code(self.frozen.definition)

    @property
    def needs(self) -> set[Capability]:
        definition = self.frozen.definition
        sampling: set[Capability] = {"sample"} if definition.get("decoding", {}).get("temperature") else set()
        if definition["shape"] in UNPROMPTED:
            return {"score", "score_text"}
        if definition.get("rank_labels"):
            return sampling | {"classify", "score"}
        if definition["shape"] not in GENERATING:
            return sampling | {"classify" if definition["shape"] == "table" else "score"}
        return {"generate", "beams"} if definition.get("beams", 1) > 1 and not sampling else sampling | {"generate"}


def needs_chat(work: Sequence[Work], conditions: Conditions) -> bool:
    """Whether a flag or a task asks for a chat template. It also refuses settings that clash, with no data read."""
    of_tasks = (
        each.benchmark.style.decoding if isinstance(each.benchmark, TextBenchmark) else Decoding() for each in work
    )
    asked = [replace(conditions, **{**each.settings, **set_fields(conditions)}) for each in work]
    decodings = [decoding.under(each) for decoding, each in zip(of_tasks, asked, strict=True)]
    return any(each.chat_template for each in asked) or any(each.needs_chat for each in decodings)


def unavailable(work: Work, error: UnavailableError) -> Unavailable:
    return Unavailable(work.benchmark.name, redact(str(error)), isinstance(error, FormOnlyError) and not work.named)


def freeze(selection: Selection, sources: Sources) -> tuple[list[FrozenTask], list[Unavailable]]:
    tasks, missing, selected = [], [], selection.work()
    sources = replace(sources, encoding=selection.encoding)
    limit_of = {work.benchmark.name: selection.conditions_of(work).limit for work in selected}
    several = len(set(limit_of.values())) > 1
    limits = ", ".join(sorted(f"{name} {limit}" for name, limit in limit_of.items() if several and limit))
    for work in selected:
        name, conditions = work.benchmark.name, selection.conditions_of(work)
        try:
            frozen = [with_decoding(each, conditions) for each in work.benchmark.freeze(sources, work.ks, conditions)]
        except UnavailableError as error:
            missing.append(unavailable(work, error))
            continue
        selector = "--task", _from_anywhere(work.task or name)
        tasks += [FrozenTask(name, selector, conditions, each, work.named, limits, work.headlines) for each in frozen]
        missing += [Unavailable(table, reason) for table, reason in frozen[0].missing]
    return tasks, missing


def at_limit(task: FrozenTask, benchmark: Benchmark, sources: Sources, limit: int) -> FrozenTask:
    """The same task on fewer instances."""
    conditions = replace(task.conditions, limit=limit)
    (frozen,) = benchmark.freeze(sources, [task.frozen.k], conditions)
    return replace(task, conditions=conditions, frozen=with_decoding(frozen, conditions))


def without_code(tasks: Sequence[FrozenTask]) -> tuple[list[FrozenTask], list[Unavailable]]:
    """The tasks that run no generated code, and the rest, which only a suite may leave out."""
    kept, reason = [task for task in tasks if not task.runs_code], "runs code that the model writes"
    for task in tasks:
        if task.runs_code and (task.named or not kept):
            raise InputError(f"{task.benchmark} {reason}. To allow that, add {_ALLOW_CODE}.")
    left_out = dict.fromkeys(task.benchmark for task in tasks if task.runs_code)
    return kept, [Unavailable(name, f"it {reason}, which needs {_ALLOW_CODE}", skipped=True) for name in left_out]


def _from_anywhere(task: str) -> str:
    file, colon, rest = task.partition(":")
    return f"{Path(file).absolute()}{colon}{rest}" if Path(file).suffix and Path(file).is_file() else task


def _lacks(model: ResolvedModel, task: FrozenTask) -> str | None:
    """Why the model's back end cannot do the task, in words that follow the model's name."""
    definition = task.frozen.definition
    if model.fitted:
        return None if definition["shape"] == "table" else "only labels the rows of tables"
    chat, plain = definition.get("chat"), model.capabilities
    in_chat = plain if model.chat_capabilities is None else model.chat_capabilities
    able, other = (in_chat, plain) if chat else (plain, in_chat)
    if not able and task.needs <= other:
        problem = "takes no chats. Leave out" if chat else "takes only chats, or wraps a prompt in one. Add"
        raise InputError(f"{model.naming.name} {problem} --chat-template.")
    return next((_LACKS[capability] for capability in sorted(task.needs - able)), None)


def supported(model: ResolvedModel, tasks: Sequence[FrozenTask]) -> tuple[list[FrozenTask], list[Unavailable]]:
    """The tasks that the model's back end can do, and the rest, which only a suite may leave out."""
    kept, refused = [], {}
    for task in tasks:
        if lacks := _lacks(model, task):
            refused[task.benchmark] = f"{model.naming.name} {lacks}"
            if task.named:
                raise InputError(f"{refused[task.benchmark]}, so it cannot run {task.benchmark}. Choose another task.")
        elif model.fitted and not task.frozen.k:
            refused[task.benchmark] = f"{model.naming.name} has no rows to be fitted on at k = 0"
        else:
            kept.append(task)
    if refused and not kept:
        raise InputError(f"{next(iter(refused.values()))}, so it can run none of these tasks. Choose others.")
    return kept, [Unavailable(name, reason, skipped=True) for name, reason in refused.items()]


def jobs_for(
    model: ResolvedModel, tasks: Sequence[FrozenTask], *, flags: tuple[str, ...], tags: Mapping[str, str]
) -> list[Job]:
    jobs, naming, ref = [], model.naming, model.ref
    for task in tasks:
        frozen, asked, data = task.frozen, task.conditions, task.frozen.hash
        # A classifier's run names the data as language models get it, so that their results pair.
        given = task.typed if model.fitted else task
        spec = JobSpec(
            VERSION, ref.fingerprint, ref.dtype, given.frozen.hash, asked.protocol, frozen.k, asked.seed, asked.limit,
            ref.trust_remote_code, ref.backend, ref.options,
        )  # fmt: skip
        plain = {name: value for name, value in frozen.definition.items() if name not in _NO_BAR_TO_PAIRING}
        run = Run(
            key=spec.key,
            model=naming.name,
            fingerprint=ref.fingerprint,
            benchmark=task.benchmark,
            k=frozen.k,
            conditions=asked,
            dtype=ref.dtype,
            data=data,
            rows=frozen.rows,
            split=frozen.split,
            source=naming.source,
            selector=task.selector,
            flags=(*flags, _ALLOW_CODE) if task.runs_code else flags,
            series=naming.series,
            step=naming.step,
            partial=frozen.partial,
            notes=frozen.notes,
            tags=dict(tags),
            limits=task.limits,
            backend=ref.backend,
            metrics=frozen.metrics,
            version=frozen.version,
            higher_is_better=frozen.higher_is_better,
            private=frozen.private,
            suites=task.headlines,
            plain_data=replace(frozen, definition=plain).hash if plain != frozen.definition else "",
        )
        jobs.append(Job(spec, given.frozen, run, given.first_questions, model.needs_gpu, task.judge_needs_gpu))
    return jobs
