"""What transformers gives for one request at a time, with no cache, no padding and none of the engine's code."""

import pytest
import torch

from evalq.tasks.requests import Generate, Generated, Score, ScoreText

_SHOTS = "Q: What is the capital of France?\nA: Paris\n\nQ: The city is?\nA: Oslo\n\n"
REQUESTS = [
    *(Score((_SHOTS + question,), answer) for question in ("Q: rain?\nA:", "Q: 3") for answer in (" yes", " no, Oslo")),
    Score(("She was",), " unable to find the kettle"),
    Score(("She was unable",), " to"),
    ScoreText("She was unable to find the kettle, and then he said that it was in the house."),
    Generate((_SHOTS + "Q: rain?\nA:",), ("\n",), 6),
    Generate((_SHOTS + "Q: 3",), ("e",), 8),
    Generate(("She was",), (), 9),
    Generate(("The",), (), 2),
]


@torch.inference_mode()
def logprobs(model, tokens, source=None):
    """[positions, vocabulary]"""
    tokens = torch.tensor([list(tokens)], device=model.device)
    if source is None:
        return model(input_ids=tokens, use_cache=False).logits[0].float().log_softmax(-1)
    source = torch.tensor([source], device=model.device)
    return model(input_ids=source, decoder_input_ids=tokens, use_cache=False).logits[0].float().log_softmax(-1)


def score(model, context, targets, source=None):
    found = logprobs(model, [*context, *targets[:-1]], source)[-len(targets) :]
    return sum(found[at, target].item() for at, target in enumerate(targets))


def answer(model, tokenizer, request):
    """A log-probability, or generated text."""
    text = "" if isinstance(request, ScoreText) else request.context[0]
    context, source = tokenizer.encode(text) or [tokenizer.bos_token_id], None
    if model.config.is_encoder_decoder:
        context, source = [model.config.decoder_start_token_id], context
    if isinstance(request, Generate):
        return _greedy(model, tokenizer, request, context, source)
    rest = request.text if isinstance(request, ScoreText) else request.continuation
    alone = source or not text
    targets = (
        tokenizer.encode(rest, add_special_tokens=False) if alone else tokenizer.encode(text + rest)[len(context) :]
    )
    return score(model, context, targets, source)


def _greedy(model, tokenizer, request, context, source):
    before, new = tokenizer.encode("a", add_special_tokens=False), []
    while len(new) < request.max_tokens and tokenizer.eos_token_id not in new:
        new.append(logprobs(model, context + new, source)[-1].argmax().item())
    text = tokenizer.decode(before + new, skip_special_tokens=True)[1:]
    for stop in request.stops:
        text = text.partition(stop)[0]
    return text


def answers(model, tokenizer, requests=REQUESTS):
    return close_to([answer(model, tokenizer, request) for request in requests])


def close_to(found):
    return [one if isinstance(one, str) else pytest.approx(one, abs=1e-3) for one in found]


def ask(engine, requests=REQUESTS, window=1024, **options):
    responses = engine.answer(requests, window=window, **options)
    return [response.text if isinstance(response, Generated) else response.logprob for response in responses]
