"""Asks a model about a text shard's instances. Nothing here may depend on how the responses are scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from evalq.errors import ModelError
from evalq.tasks.packing import digest
from evalq.tasks.prompting.chat import ChatFormat
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.prompting.outputs import keeps_thought
from evalq.tasks.records import Exchange
from evalq.tasks.requests import Generate, Model, Request, RequestFailedError, Score, ScoreText
from evalq.tasks.text.definition import GENERATING, UNPROMPTED, TextDefinition, TextShard
from evalq.tasks.text.prompts import Prompter

# Fields that only scorers read. Any other field counts as part of what is asked, so a new one is safe by default.
_OF_DEFINITION = {"metric", "match", "flexible_match", "rules", "language", "lm_eval_metrics", "scorer", "pairs"}
_OF_DEFINITION |= {"extract", "extract_revision", "judge", "judge_model", "tools", "prefill"}
_OF_EXAMPLE = {"group", "words", "part", "row", "golds", "size", "calls", "brief"}

_Question = tuple[str, int, list[Request]]
"""A prompt, its number of demonstrations, and the requests, of which there are none if it is too long."""


def question_keys(definition: dict[str, Any], shard: dict[str, Any]) -> Iterator[str]:
    """For each instance, a hash of all that `ask` reads for it."""
    asked = {name: definition[name] for name in definition.keys() - _OF_DEFINITION}
    common = digest([asked, keeps_thought(definition), shard["before"]])
    demonstration = cache(lambda shot: digest(shard["demonstrations"][shot])[:16])
    for item in shard["items"]:
        example = {name: value for name, value in item["example"].items() if name not in _OF_EXAMPLE}
        if definition["shape"] in GENERATING:
            example["targets"] = example["targets"][example.pop("gold", 0) :][:1]
        key = digest([common, item["id"], example, list(map(demonstration, item["shots"]))])
        common = key if definition["shape"] == "stream" else common  # a passage is read after those before it
        yield key


def ask(
    definition: TextDefinition,
    shard: TextShard,
    positions: Sequence[int],
    model: Model,
    decoding: Decoding,
    chat: ChatFormat | None,
) -> dict[int, Exchange]:
    window = min(model.length, definition.max_length or definition.window or model.length)
    if definition.shape in UNPROMPTED:
        questions = [_passage(definition, shard, at) for at in positions]
    else:
        prompter = Prompter(definition, model, chat)
        questions = [_prompted(definition, decoding, shard, at, prompter, model, window) for at in positions]
    requests = [request for *_, asked in questions for request in asked]
    try:
        responses = iter(model.answer(requests, window=window, keep_start=definition.overflow == "drop"))
    except RequestFailedError as error:
        at = next(at for at, (*_, asked) in zip(positions, questions, strict=True) if error.request in asked)
        raise ModelError(f"Instance {shard.items[at].id} cannot be answered: {error}") from None
    exchanges = {}
    for at, (prompt, shots, asked) in zip(positions, questions, strict=True):
        exchange = Exchange.of(prompt, shots, list(islice(responses, len(asked))))
        # A server's filter may also answer a request for a likelihood, which is then no further sample.
        outputs = sum(isinstance(request, Generate) for request in asked) or 1
        exchanges[at] = replace(exchange, generated=exchange.generated[:outputs], too_long=not asked)
    return exchanges


def _passage(definition: TextDefinition, shard: TextShard, at: int) -> _Question:
    continuous = definition.shape == "stream"
    before = (*shard.before, *(item.example.context for item in shard.items[:at])) if continuous else ()
    text = shard.items[at].example.context
    return text, 0, [ScoreText(text, before, definition.full_last_window)]


def _excess(model: Model, text: str, room: int) -> int:
    """The tokens by which a text is over `room`. A short one is not counted, as it has no more tokens than bytes."""
    return 0 if len(text.encode(errors="replace")) + 4 <= room else model.count((text,)) - room


def _prompted(
    definition: TextDefinition,
    decoding: Decoding,
    shard: TextShard,
    at: int,
    prompter: Prompter,
    model: Model,
    window: int,
) -> _Question:
    item = shard.items[at]
    example, generates = item.example, definition.shape in GENERATING
    scored = example.targets[example.gold :][:1] if generates else example.targets
    targets = [prompter.continuation(target) for target in scored]
    usual = example.max_tokens or definition.max_tokens
    max_tokens = decoding.max_tokens or usual
    # Demonstrations give way to a raised limit. The instance's own text does not: its output then ends sooner.
    reserve = min(usual, max_tokens, usual if definition.overflow == "cut" else window // 2)
    longest = max(model.count((target,)) for target in ["", *targets]) - model.count(("",)) if item.shots else 0
    room = window - max(longest, min(max_tokens, window // 2) if generates else 0)
    shown = prompter.fit(example, [shard.demonstrations[shot] for shot in item.shots], room)
    prompts = prompter.to_score(example, shown)
    scores: list[Request] = [Score((prompt,), target) for prompt, target in zip(prompts, targets, strict=False)]
    if definition.unconditional:
        bare = prompter.to_score(replace(example, context=definition.unconditional, header=""), ())
        scores += [Score((prompt,), target) for prompt, target in zip(bare, targets, strict=True)]
    checks_length = definition.overflow == "drop" and not shown
    if not generates:
        texts = (prompt + target for prompt, target in zip(prompts, targets, strict=True))
        too_long = checks_length and any(_excess(model, text, window + 1) > 0 for text in texts)
        return prompts[example.gold], len(shown), [] if too_long else scores
    prompt, conversation = prompter.to_write(example, shown)
    if checks_length:  # the output has the room that the prompt leaves
        reserve -= max(_excess(model, prompt, window - reserve), 0)
        if reserve < 1:
            return prompt, 0, []
    greedy = Generate(
        (prompt,), definition.stops, max_tokens, reserve, definition.beams, skip_blank=definition.skip_blank,
        keep_thought=keeps_thought(vars(definition)), conversation=conversation,
    )  # fmt: skip
    return prompt, len(shown), [*decoding.requests(greedy, item.id), *scores]
