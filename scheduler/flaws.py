"""Finds the results of format 1 that a fault, since mended, has made wrong.

Such a result stays readable under its key. The job gets another key, so it is computed again, and every other result
is reused. Each rule says whether its fault can have touched a result.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from evalq.errors import EvalqError
from evalq.scheduler.ledger import leases, records
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.models import quantization, weights
from evalq.scheduler.models.locations import Location
from evalq.scheduler.models.refs import ResolvedModel
from evalq.scheduler.models.repositories import read_config
from evalq.scheduler.models.tokenizer_files import TokenizerFiles
from evalq.scheduler.queue.jobs import Job
from evalq.tasks.packing import unpack
from evalq.tasks.prompting.chat import ChatFormat
from evalq.tasks.prompting.outputs import MARKS, THOUGHT_MARKS, keeps_thought, open_mark
from evalq.tasks.records import Instance
from evalq.tasks.scorers.bleu import UNSPACED
from evalq.tasks.scorers.matching import RULES, without_foreign_punctuation
from evalq.tasks.text.definition import GENERATING


@dataclass(frozen=True)
class OldResult:
    ledger: Ledger
    model: ResolvedModel
    job: Job

    @cached_property
    def instances(self) -> list[Instance]:
        return list(records.instances(self.ledger, self.job.spec.key))

    @cached_property
    def locations(self) -> list[Location]:
        """Where the model's files are submitted from, and where they were before."""
        return [*filter(None, [self.model.location]), *leases.locations_of(self.ledger, self.job.spec.model)]


def _ties_went_to_the_first_option(old: OldResult) -> bool:
    """Format 1 did not keep the options' likelihoods, so this looks for what makes a tie."""
    if old.job.frozen.definition["shape"] != "choice":
        return False
    examples = [item["example"] for shard in old.job.frozen.shards for item in unpack(shard.blob.data)["items"]]
    options = [[text.strip() for text in example.get("contexts") or example["targets"]] for example in examples]
    sample = records.sample(old.ledger, old.job.spec.key)
    per_token = sample.columns["logprob"] / sample.columns["tokens"].clip(1)
    always_first = all(instance.output == texts[0] for instance, texts in zip(old.instances, options, strict=False))
    return (
        any(texts.count(texts[each.get("gold", 0)]) > 1 for each, texts in zip(examples, options, strict=True))
        or (always_first and (len(sample) >= 16 or bool(per_token.std() < 1e-6)))
        or (old.model.ref.dtype != "float32" and bool((sample.columns["tokens"] == 1).all()))  # rounded logits tie
    )


def _metrics_assumed_english(old: OldResult) -> bool:
    definition = old.job.frozen.definition
    if definition["shape"] == "translation":
        return definition.get("language") in UNSPACED
    return definition["shape"] == "answer" and any(
        (each.scores.get("accuracy_normalized") and not each.correct and not RULES["squad"](each.output or ""))
        or (not each.correct and without_foreign_punctuation(text := f"{each.output} {each.gold}") != text)
        for each in old.instances
    )


def _merging_changed_the_model(old: OldResult) -> bool:
    """Every adapter was merged: into rounded weights too, and into embeddings that are tied to the head."""
    for location in old.locations:
        if location.adapter is None:
            return False
        if old.model.ref.dtype != "float32":
            return True
        with suppress(EvalqError):  # another location may still have the files
            base = read_config(location.model)
            targets = read_config(location.adapter, weights.ADAPTER_CONFIG).get("target_modules") or ()
            is_pattern = isinstance(targets, str) and targets != "all-linear"
            on_embeddings = is_pattern or bool(re.search("embed|head|wte|shared", str(targets)))
            return bool(quantization.method_of(base) or (on_embeddings and base.get("tie_word_embeddings", True)))
    return False


def _an_adapter_was_loaded_unhashed(old: OldResult) -> bool:
    """transformers applied any adapter that lay beside the weights, and a clean copy of them has the same key."""
    folders = [location.model.origin for location in old.locations if not location.model.commit]
    return any(os.path.exists(f"{folder}/{weights.ADAPTER_CONFIG}") for folder in folders)  # noqa: PTH110


def _the_answers_place_was_assumed(old: OldResult) -> bool:
    """An answer was taken to follow the generation prompt at once."""
    if not (old.job.frozen.definition.get("chat") and old.model.location):
        return False
    tokenizer = TokenizerFiles(old.model.location.tokenizer)
    try:
        chat = ChatFormat(tokenizer.chat)
        return chat.to_score(["?"]) + chat.gap != tokenizer.chat(["?"])
    except EvalqError:
        return True


def _a_thought_was_taken_for_the_answer(old: OldResult) -> bool:
    definition = old.job.frozen.definition
    if definition["shape"] not in (*GENERATING, "table") or keeps_thought(definition):
        return False
    return any(open_mark(each.prompt) or any(mark in (each.output or "") for mark in MARKS) for each in old.instances)


def _special_tokens_were_dropped(old: OldResult) -> bool:
    """Those of stops, and in a chat those that open a thought. Outputs do not show whether the model wrote one."""
    definition = old.job.frozen.definition
    steering = " ".join([*definition.get("stops", ()), *(THOUGHT_MARKS if definition.get("chat") else ())])
    if definition["shape"] in GENERATING and steering.strip() and old.model.location:
        with suppress(EvalqError):
            return any(token in steering for token in TokenizerFiles(old.model.location.tokenizer).special_tokens)
    return False


_RULES: Sequence[Callable[[OldResult], bool]] = (
    _ties_went_to_the_first_option,
    _metrics_assumed_english,
    _merging_changed_the_model,
    _an_adapter_was_loaded_unhashed,
    _the_answers_place_was_assumed,
    _a_thought_was_taken_for_the_answer,
    _special_tokens_were_dropped,
)


def corrected(ledger: Ledger, model: ResolvedModel, jobs: Sequence[Job]) -> list[Job]:
    """The same jobs, with a new key for each whose stored result is wrong."""
    old = records.in_first_format(ledger, [job.spec.key for job in jobs])
    # Once a job has its new key it keeps it, since the files that showed the fault may be mended or gone.
    renewed = records.known_jobs(ledger, [_with_new_key(job).spec.key for job in jobs if job.spec.key in old])

    def is_wrong(job: Job) -> bool:
        result = OldResult(ledger, model, job)
        return _with_new_key(job).spec.key in renewed or any(rule(result) for rule in _RULES)

    return [_with_new_key(job) if job.spec.key in old and is_wrong(job) else job for job in jobs]


def _with_new_key(job: Job) -> Job:
    spec = replace(job.spec, corrected=True)
    return replace(job, spec=spec, run=replace(job.run, key=spec.key))
