"""From what was asked for to jobs: freezes each benchmark once, and pairs it with each model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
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
from evalq.tasks.files.carried import project_path
from evalq.tasks.headline import Headline
from evalq.tasks.packing import set_fields, unpack
from evalq.tasks.prompting import decoding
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
        settings.pop("form", None)
        return replace(self.conditions, **self._not_overridden(settings))

    def in_trained_form(self, work: Work) -> bool:
        """Whether a chat model is to get a conversation, and a base model plain text."""
        return "form" in work.settings and "chat_template" not in {*self._explicit, *work.settings}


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
    plain: "Callable[[], FrozenTask] | None" = field(default=None, compare=False)
    """Under a chat template: the same task without one, if its prompts then differ or a base model is to get that."""
    in_trained_form: bool = False
    pairing: str = ""
    """`Run.plain_data`, once the task has been fitted to a model."""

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
        if "needs" in definition:  # an lm-eval task may ask in several ways
            return sampling | set(definition["needs"])
        if definition["shape"] in UNPROMPTED:
            return {"score", "score_text"}
        if definition.get("rank_labels"):
            return sampling | {"classify", "score"}
        if definition["shape"] not in GENERATING:
            return sampling | {"classify" if definition["shape"] == "table" else "score"}
        return {"generate", "beams"} if definition.get("beams", 1) > 1 and not sampling else sampling | {"generate"}


def needs_chat(selection: Selection, work: Sequence[Work]) -> bool:
    """Whether a flag or a task asks every model for a chat. It also refuses settings that clash, with no data read."""
    found = []
    for each in work:
        conditions, style = selection.conditions_of(each), getattr(each.benchmark, "style", None)
        of_task = (style.decoding if style else Decoding()).under(conditions)
        wanted = conditions.chat_template or of_task.needs_chat
        found.append(bool(style and style.definition.chat) or (wanted and not selection.in_trained_form(each)))
    return any(found)


def is_judged(work: Work) -> bool:
    return isinstance(work.benchmark, TextBenchmark) and work.benchmark.style.definition.judge is not None


def unavailable(work: Work, error: UnavailableError) -> Unavailable:
    return Unavailable(work.benchmark.name, redact(str(error)), isinstance(error, FormOnlyError) and not work.named)


def freeze(selection: Selection, sources: Sources) -> tuple[list[FrozenTask], list[Unavailable]]:
    tasks, missing, selected = [], [], selection.work()
    sources = replace(sources, encoding=selection.encoding)
    limit_of = {work.benchmark.name: selection.conditions_of(work).limit for work in selected}
    several = len(set(limit_of.values())) > 1
    limits = ", ".join(sorted(f"{name} {limit}" for name, limit in limit_of.items() if several and limit))
    for work in selected:
        name, conditions, trained = work.benchmark.name, selection.conditions_of(work), selection.in_trained_form(work)
        conditions = replace(conditions, chat_template=True) if trained else conditions
        try:
            frozen = [with_decoding(each, conditions) for each in work.benchmark.freeze(sources, work.ks, conditions)]
        except UnavailableError as error:
            missing.append(unavailable(work, error))
            continue
        selector = "--task", _from_anywhere(work.task or name)
        made = (FrozenTask(name, selector, conditions, each, work.named, limits, work.headlines) for each in frozen)
        tasks += [_with_plain(replace(task, in_trained_form=trained), work.benchmark, sources) for task in made]
        missing += [Unavailable(table, reason) for table, reason in frozen[0].missing]
    return tasks, missing


def _with_plain(task: FrozenTask, benchmark: Benchmark, sources: Sources) -> FrozenTask:
    def without_chat() -> FrozenTask:
        of_chat: dict[str, Any] = dict.fromkeys(("system", "thinking", "reasoning_effort"))
        conditions = replace(task.conditions, chat_template=False, **of_chat)
        (frozen,) = benchmark.freeze(sources, [task.frozen.k], conditions)
        return replace(task, conditions=conditions, frozen=with_decoding(frozen, conditions), plain=None)

    differs = task.conditions.chat_template and getattr(benchmark, "chat", None)
    return replace(task, plain=cache(without_chat) if task.in_trained_form or differs else None)


def at_limit(task: FrozenTask, benchmark: Benchmark, sources: Sources, limit: int) -> FrozenTask:
    """The same task on fewer instances."""
    conditions = replace(task.conditions, limit=limit)
    (frozen,) = benchmark.freeze(sources, [task.frozen.k], conditions)
    return _with_plain(
        replace(task, conditions=conditions, frozen=with_decoding(frozen, conditions)), benchmark, sources
    )


def _pairing(task: FrozenTask) -> str:
    """The hash that a task shares with itself under other templates, which belong to the model."""
    conditions = task.conditions
    is_only_a_template = not (conditions.system or conditions.thinking or conditions.reasoning_effort)
    frozen = task.plain().frozen if task.plain and (task.in_trained_form or is_only_a_template) else task.frozen
    judge = {name: task.frozen.definition[name] for name in ("judge_model",) if name in task.frozen.definition}
    plain = {name: value for name, value in frozen.definition.items() if name not in _NO_BAR_TO_PAIRING}
    return replace(frozen, definition=plain | judge).hash


def for_model(task: FrozenTask, model: ResolvedModel, judge: ResolvedModel | None) -> FrozenTask:
    """A task as one model gets it: in its form, with its own sampling, and with the judge."""
    if task.pairing:
        return task
    notes, takes_chats = [], model.chat_trained and model.chat_capabilities != frozenset() and not model.fitted
    chosen = task.plain() if task.in_trained_form and task.plain and not takes_chats else task
    is_chat, shape = chosen.frozen.definition.get("chat"), chosen.frozen.definition["shape"]
    if task.in_trained_form and shape not in UNPROMPTED:
        notes.append("asked in a chat, as it was trained" if is_chat else "asked in plain text, as a base model")
    elif (
        takes_chats
        and shape in GENERATING
        and not is_chat
        and model.location
        and not model.location.endpoint
        and model.decoding.recommended is not None
    ):
        notes.append("this is a chat model, and it was asked without its template; --chat-template applies it")
    if judge and "judge" in chosen.frozen.definition:
        frozen = replace(chosen.frozen, definition=chosen.frozen.definition | {"judge_model": set_fields(judge.ref)})
        named = replace(chosen.conditions, judge=f"{judge.naming.name} ({judge.ref.fingerprint[:12]})")
        chosen = replace(chosen, frozen=frozen, conditions=named, judge_needs_gpu=judge.needs_gpu)
    frozen = (
        decoding.for_model(chosen.frozen, chosen.conditions, model.decoding, model.naming.name)
        if not (model.deleted or model.fitted)
        else chosen.frozen
    )
    frozen = replace(frozen, notes=(*frozen.notes, *notes))
    return replace(chosen, frozen=frozen, limits=task.limits, pairing=_pairing(chosen))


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
    lacking = next((_LACKS[capability] for capability in sorted(task.needs - able)), None)
    if not lacking and (why := decoding.unsupported(task.frozen, task.conditions, model.decoding)):
        if task.named or not why.startswith(("has a chat template that takes no tools", "does not say")):
            raise InputError(f"{model.naming.name} cannot run {task.benchmark}: it {why}.")
        return why.partition(". ")[0]
    return lacking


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
    model: ResolvedModel,
    tasks: Sequence[FrozenTask],
    *,
    flags: tuple[str, ...],
    tags: Mapping[str, str],
    judge_flags: tuple[str, ...] = (),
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
        pairing = task.pairing or _pairing(task)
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
            flags=(*flags, *([_ALLOW_CODE] if task.runs_code else []), *(judge_flags if asked.judge else ())),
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
            plain_data=pairing if pairing != data else "",
            project_path=project_path(task.selector[-1]),
        )
        jobs.append(Job(spec, given.frozen, run, given.first_questions, model.needs_gpu, task.judge_needs_gpu))
    return jobs
