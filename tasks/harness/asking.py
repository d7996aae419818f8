"""Asks a model the requests that lm-eval built. It runs in the model's process, and so never imports lm-eval."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from evalq.errors import ModelError, ScorerError
from evalq.tasks.harness.definition import Document, Request, read
from evalq.tasks.packing import digest
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Exchange
from evalq.tasks.requests import (
    ChatOptions,
    Conversation,
    Generate,
    Message,
    Model,
    RequestFailedError,
    Score,
    ScoreText,
)

_END = "evalq-end-of-prefix "


def question_keys(definition: dict[str, Any], shard: dict[str, Any]) -> Iterator[str]:
    """For each document, a hash of its requests. Neither lm-eval's version nor the task's code is in it."""
    common = digest([definition.get(name) for name in ("shape", "decoding", "max_length")])
    for item in shard["items"]:
        yield digest([common, item["id"], item["contexts"], item["requests"], item["shots"]])


def _rendered(messages: Sequence[Message], model: Model, options: ChatOptions) -> str:
    """A conversation as transformers renders it. A turn that the assistant has begun is cut off where it stands."""
    if messages[-1].role != "assistant":
        return model.chat(messages, **options)
    text = model.chat([*messages[:-1], replace(messages[-1], content=messages[-1].content + _END)], **options)
    prompt, found, rest = text.partition(_END.strip())
    if not found:
        raise ModelError("The chat template drops the task's gen_prefix. Leave out --chat-template.")
    return prompt if rest.startswith(" ") else prompt.rstrip()


def _prompt(context: str | list[dict[str, Any]], model: Model, decoding: Decoding) -> tuple[str, Conversation | None]:
    if isinstance(context, str):
        return context, None
    wishes = ChatOptions(thinking=decoding.thinking, reasoning_effort=decoding.reasoning_effort)
    options: Any = {name: value for name, value in wishes.items() if value}
    messages = tuple(Message(message["role"], message["content"]) for message in context)
    try:
        return _rendered(messages, model, options), Conversation(messages, **options)
    except ModelError:
        if decoding.system or messages[0].role != "system":
            raise
    # Where a template refuses a system message, lm-eval leaves out the task's description.
    return _rendered(messages[1:], model, options), Conversation(messages[1:], **options)


def _requests(
    document: Document, request: Request, prompt: str, chat: Conversation | None, decoding: Decoding
) -> Sequence[Score | ScoreText | Generate]:
    """Repeats that would all be alike are asked once."""
    if request.type == "loglikelihood":
        return [Score((prompt,), request.continuation)]
    if request.type == "loglikelihood_rolling":
        return [ScoreText(prompt, full_last_window=True)]
    limit = decoding.max_tokens or request.max_tokens
    greedy = Generate(
        (prompt,), request.stops, limit, min(limit, request.max_tokens), request.beams,
        keep_thought=not decoding.thinking, conversation=chat,
    )  # fmt: skip
    return replace(decoding, samples=request.repeats).requests(greedy, f"{document.id} {request.context}")


def ask(
    definition: dict[str, Any], shard: dict[str, Any], positions: Sequence[int], model: Model
) -> dict[int, Exchange]:
    job, frozen = read(definition, shard)
    decoding, questions = Decoding(**definition.get("decoding", {})), []
    for document in (frozen.items[at] for at in positions):
        prompts = [_prompt(context, model, decoding) for context in document.contexts]
        asked = [
            each
            for request in document.requests
            for each in _requests(document, request, *prompts[request.context], decoding)
        ]
        questions.append((prompts[0][0], document.shots, asked))
    window = min(model.length, job.max_length or model.length)
    requests = [each for *_, asked in questions for each in asked]
    try:
        responses = iter(model.answer(requests, window=window, keep_start=False))
    except RequestFailedError as error:
        at = next(at for at, (*_, asked) in zip(positions, questions, strict=True) if error.request in asked)
        raise ModelError(f"Instance {frozen.items[at].id} cannot be answered: {error}") from None
    return {
        at: Exchange.of(prompt, shots, list(islice(responses, len(asked))))
        for at, (prompt, shots, asked) in zip(positions, questions, strict=True)
    }


def responses_of(document: Document, exchange: Exchange, decoding: Decoding) -> list[list[Any]]:
    """For each request, its responses in lm-eval's form, one for each repeat."""
    if len(exchange.scored) < sum(request.type != "generate_until" for request in document.requests):
        raise ScorerError(
            f"The server blocked instance {document.id}, and lm-eval cannot score without its likelihood."
        )
    generated, scored, responses = iter(exchange.generated), iter(exchange.scored), []
    for request in document.requests:
        got: list[Any]
        if request.type == "generate_until":
            got = [output.text for output in islice(generated, request.repeats if decoding.temperature else 1)]
        else:
            one = next(scored)
            got = [(one.logprob, one.greedy) if request.type == "loglikelihood" else one.logprob]
        responses.append(got * (request.repeats // len(got)))
    return responses
