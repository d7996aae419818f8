"""Sampling: the right distribution, and the same sample in any batch."""

import pytest
import torch

from evalq.errors import DivergedError
from evalq.tasks.requests import Generate
from evalq.workers.engine.decoding.logits import best_next
from tests import tiny
from tests.workers.engine import families, plain

SHARES = torch.tensor([0.05, 0.5, 0.15, 0.3, 0.0])


def _request(seed, prompt="She was", **options):
    return Generate((prompt,), (), 8, **{"temperature": 1.0, "seed": seed} | options)


def _drawn(steps, logits=None):
    logits = SHARES.log() if logits is None else logits
    return torch.tensor([best[0][1] for best in best_next(logits.repeat(len(steps), 1), 1, steps)])


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, SHARES),
        ({"temperature": 0.5}, SHARES**2),
        ({"top_p": 0.7}, SHARES * (SHARES > 0.2)),
        ({"top_p": 0.9}, SHARES * (SHARES > 0.1)),
        ({"top_p": 0.6, "temperature": 0.5}, SHARES * (SHARES > 0.4)),
        ({"top_k": 3}, SHARES * (SHARES > 0.1)),
        ({"top_k": 9}, SHARES),
        ({"top_k": 2, "top_p": 0.6}, SHARES * (SHARES > 0.4)),  # of the two that are left, the first has 0.625
    ],
)
def test_tokens_are_drawn_as_often_as_temperature_and_top_p_say(options, weights):
    drawn = _drawn([(_request(seed, **options), step) for seed in range(100) for step in range(50)])
    found = drawn.bincount(minlength=5) / len(drawn)
    assert found.tolist() == pytest.approx((weights / weights.sum()).tolist(), abs=0.025)
    assert found[weights == 0].sum() == 0


def test_one_step_says_nothing_of_the_next():
    first, second = (_drawn([(_request(seed), step) for seed in range(4000)]) for step in (0, 1))
    assert (first == second).float().mean().item() == pytest.approx((SHARES**2).sum().item(), abs=0.025)


def test_a_diverged_model_gives_no_sample():
    with pytest.raises(DivergedError):
        _drawn([(_request(0, top_p=0.5), 0)], torch.full((5,), torch.nan))


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_sample_is_the_same_alone_and_in_any_batch(family, share):
    engine = families.engine(family, share_prefixes=share)
    samples = [_request(seed, prompt, top_p=0.9) for prompt in ("She was", "The city is") for seed in range(4)]
    requests = [*samples, *plain.REQUESTS, Generate(("She was",), (), 8, beams=2)]
    alone = [plain.ask(engine, [request])[0] for request in requests]
    assert plain.ask(engine, requests) == plain.close_to(alone)
    assert plain.ask(engine, requests[::-1]) == plain.close_to(alone[::-1])
    assert len(set(alone[:8])) == 8


def test_the_samples_of_a_prompt_compute_it_once(share):
    engine, prompt = families.engine(share_prefixes=share), "She was unable to find the kettle, and then " * 3
    engine.answer([_request(seed, prompt) for seed in range(8)], window=64)
    assert engine.path.computed <= engine.count((prompt,)) + 8 * 7


def test_top_k_leaves_the_other_requests_of_its_batch_alone():
    free = [(_request(seed), 0) for seed in range(31)]
    assert _drawn([(_request(0, top_k=1), 0), *free]).tolist() == [1, *_drawn(free).tolist()]


def test_a_presence_penalty_counts_once_for_each_token_of_the_output(share):
    model, context, written = families.model(), tiny.tokenizer().encode("She was"), []
    for _ in range(30):
        logprobs = plain.logprobs(model, context + written)[-1].clone()
        logprobs[list(set(written))] -= 0.7
        written.append(logprobs.argmax().item())
    requests = [Generate(("She was",), (), 30, presence_penalty=penalty) for penalty in (0.7, 0.0)]
    penalized, free = families.engine(share_prefixes=share).answer(requests, window=64)
    assert penalized.text == tiny.tokenizer().decode(written) != free.text
    assert penalized.tokens == 30
