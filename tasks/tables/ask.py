"""Asks a model about a table's rows: it writes a label freely, and scores the right one, or all of them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from evalq.tasks.packing import digest
from evalq.tasks.prompting.chat import ChatFormat
from evalq.tasks.prompting.decoding import Decoding
from evalq.tasks.records import Exchange
from evalq.tasks.requests import Generate, Model, Score
from evalq.tasks.tables.definition import (
    TABULA_TERMINATOR,
    TERMINATOR,
    TableDefinition,
    TableItem,
    TableShard,
    instance_id,
)

_CONTEXT_LENGTH = 8192
_MAX_TOKENS = 128


def question_keys(definition: dict[str, Any], shard: dict[str, Any]) -> Iterator[str]:
    """For each row, a hash of all that `ask` reads for it."""
    common = digest([definition | {"metric": None}, shard["question"]])
    demonstration = cache(lambda shot: digest(shard["demonstrations"][shot])[:16])
    return (digest([common, item["row"], list(map(demonstration, item["shots"]))]) for item in shard["items"])


def _requests(
    shard: TableShard, item: TableItem, terminator: str, blank: Generate, chat: ChatFormat | None
) -> tuple[Generate, Score]:
    shots, answer = [shard.demonstrations[shot] for shot in item.shots], item.row.label + terminator
    if chat is None:
        prompt = shard.question.prompt(shots, item.row, terminator)
        return replace(blank, context=prompt), Score(prompt, answer)
    turns = shard.question.turns(shots, item.row, terminator)
    write = replace(blank, context=(chat.to_write(turns),), conversation=chat.conversation(turns))
    return write, Score((chat.to_score(turns),), chat.gap + answer)


def ask(
    definition: TableDefinition,
    shard: TableShard,
    positions: Sequence[int],
    model: Model,
    decoding: Decoding,
    chat: ChatFormat | None,
) -> dict[int, Exchange]:
    """One row that is too long leaves the whole table out, so then only that row gets an entry."""
    labels, gap = shard.question.labels, chat.gap if chat else ""
    window = min(model.length, definition.max_length or _CONTEXT_LENGTH)
    terminator = definition.terminator or (TABULA_TERMINATOR if model.is_token(TABULA_TERMINATOR) else TERMINATOR)
    answer = max(model.count((gap + label + terminator,)) for label in labels) - model.count(("",))
    longest = len(gap) + max(map(len, labels)) + len(terminator) if definition.stop_past_labels else None
    max_tokens = decoding.max_tokens or max(_MAX_TOKENS, answer)
    blank = Generate((), (terminator,), max_tokens, max_characters=longest, keep_special=True)
    asked: dict[int, list[Generate | Score]] = {}
    for at in positions:
        write, score = _requests(shard, shard.items[at], terminator, blank, chat)
        if (needed := model.count(score.context) + answer) > window:
            return {at: Exchange("", 0, left_out=f"needs {needed:,} tokens or more; the context length is {window:,}")}
        asked[at] = [*decoding.requests(write, instance_id(shard.table, shard.items[at].row)), score]
        if definition.rank_labels:
            others = (label for label in labels if label != shard.items[at].row.label)
            asked[at] += [replace(score, continuation=gap + label + terminator) for label in others]

    responses = iter(model.answer([request for requests in asked.values() for request in requests], window=window))
    exchanges = {}
    for at, requests in asked.items():
        prompt, shots = "".join(requests[0].context), len(shard.items[at].shots)
        exchange = Exchange.of(prompt, shots, list(islice(responses, len(requests))))
        outputs = tuple(replace(output, text=output.text.removeprefix(gap)) for output in exchange.generated)
        exchanges[at] = replace(exchange, generated=outputs)
    return exchanges
