"""The evaluator of the shape "harness". `evalq.tasks.evaluation` says what each function does."""

from collections.abc import Callable, Sequence
from typing import Any

from evalq.errors import ScorerError
from evalq.tasks.harness import installed
from evalq.tasks.harness.asking import ask as ask
from evalq.tasks.harness.asking import question_keys as question_keys
from evalq.tasks.harness.definition import read
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Exchange, Outcome

Json = dict[str, Any]


def score(definition: Json, shard: Json, exchanges: Sequence[Exchange], on_instance: Callable[[str], None]) -> Outcome:
    job, frozen = read(definition, shard)
    if job.scorer.lm_eval != installed.VERSION:
        raise ScorerError(f"The job was built by lm-eval {job.scorer.lm_eval}. Submit it again.")
    if problem := installed.problem():
        raise ScorerError(f"A worker cannot score this job: {problem}")
    from evalq.tasks.harness import scoring

    return scoring.score(job, frozen, exchanges, Decoding(**definition.get("decoding", {})), on_instance)


def first_prompt(definition: Json, shard: Json) -> tuple[str, str]:
    document = read(definition, shard)[1].items[0]
    context = document.contexts[0]
    return context if isinstance(context, str) else "\n\n".join(each["content"] for each in context), document.answer
