"""Responses as they finish, and the streams of several threads in one batch."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from evalq.errors import DivergedError
from evalq.tasks.requests import Generate, ScoreText
from evalq.workers.backends.base import StreamingModel
from evalq.workers.engine.loading.load import engine_for
from evalq.workers.engine.paths.base import Budget
from tests import tiny
from tests.workers.engine import families, plain

BUDGET = Budget(cached=256, step=256, logits=8, tile=32, paged=1024, block=4)


def _writing(prompt, *limits):
    return [Generate((f"{prompt} {at}",), (), limit) for at, limit in enumerate(limits)]


def _in_order(stream):
    return [response for _, response in sorted(stream)]


def _batches(engine):
    batches, step = [], engine.path.step
    engine.path.step = lambda tokens: batches.append(len(tokens)) or step(tokens)
    return batches


def test_a_response_is_given_before_the_longer_ones_are_written(share):
    engine = families.engine(share_prefixes=share)
    batches, stream = _batches(engine), engine.stream([*_writing("1", 30, 3, 9), ScoreText("")], window=64)
    assert isinstance(engine, StreamingModel)
    assert [(at, len(batches)) for at, _ in stream] == [(3, 0), (1, 2), (2, 8), (0, 29)]


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_the_next_shard_starts_while_the_last_long_output_is_written(family):
    engine, shards = families.engine(family, budget=BUDGET), [_writing("1", 30, *[3] * 7), _writing("2", 9, 9)]
    expected, batches, rooms = [engine.answer(shard, window=64) for shard in shards], _batches(engine), []
    with ThreadPoolExecutor(1) as pool:

        def on_room():
            rooms.append(None if rooms else pool.submit(lambda: _in_order(engine.stream(shards[1], window=64))))
            return len(rooms) == 1

        engine.on_room = on_room
        assert [_in_order(engine.stream(shards[0], window=64)), rooms[0].result()] == expected
    assert len(rooms) == 2
    assert batches == [8] * 2 + [3] * 8 + [1] * 19  # the same at every run


def test_a_stream_that_only_scores_tells_of_room_before_its_last_pass(share):
    engine, computed = families.engine(share_prefixes=share), []
    engine.on_room = lambda: computed.append(engine.path.computed)
    assert len(list(engine.stream(plain.REQUESTS[:7], window=64))) == 7
    assert len(computed) == 1 and computed[0] < engine.path.computed


def test_closing_a_stream_withdraws_its_requests_and_spares_the_others():
    engine = families.engine(budget=BUDGET)
    expected, batches = engine.answer(_writing("2", 3, 20), window=64), _batches(engine)
    first, second = (engine.stream(requests, window=64) for requests in (_writing("1", 2, 40), _writing("2", 3, 20)))
    next(first)
    found = [next(second)]
    first.close()
    assert _in_order([*found, *second]) == expected
    assert batches == [2] + [3] * 2 + [1] * 17


def test_an_input_that_gives_nan_fails_only_its_own_stream():
    model, (nine,) = families.model(), tiny.tokenizer().encode("9")
    engine = engine_for(model, tiny.tokenizer(), budget=BUDGET)
    model.model.embed_tokens.weight.data[nine] = torch.nan
    expected, good = engine.answer(_writing("1", 2, 9), window=64), engine.stream(_writing("1", 2, 9), window=64)
    found = [next(good)]
    with pytest.raises(DivergedError):
        engine.answer(_writing("9", 4), window=64)
    assert _in_order([*found, *good]) == expected


@pytest.mark.parametrize("family", ["llama", "lfm2", "bloom", "t5"])
def test_what_was_written_survives_running_out_of_memory(family):
    engine, requests = families.engine(family, budget=BUDGET), _writing("1", 20, 20)
    requests = [replace(request, temperature=1.0, seed=at) for at, request in enumerate(requests)]
    expected, step, steps = engine.answer(requests, window=64), engine.path.step, []

    def failing(tokens):
        steps.append(len(tokens))
        if len(steps) == 15:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return step(tokens)

    engine.path.step = failing
    assert engine.answer(requests, window=64) == expected
    assert len(steps) > 15 and sum(steps) <= 2 * 19


@pytest.mark.parametrize("family", ["gemma2", "lfm2", "bloom"])
def test_many_threads_get_their_own_answers(family):
    engine = families.engine(family, budget=replace(BUDGET, paged=96))
    shards = [[*_writing(at, 12, 3, 20), Generate((f"{at}",), (), 4, beams=2), *plain.REQUESTS[at:]] for at in range(6)]
    expected = [plain.close_to(plain.ask(engine, shard)) for shard in shards]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda shard: plain.ask(engine, shard), shards)) == expected
