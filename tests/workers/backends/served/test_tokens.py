"""Servers that score give what the engine gives, in each case that the engine is tested on."""

from dataclasses import replace

import pytest
import torch

from evalq.errors import DivergedError, InputError, ModelError
from evalq.tasks.requests import Conversation, Generate, Score, Scored, ScoreText, Unscored
from evalq.workers.engine.loading.load import engine_for
from tests import tiny
from tests.support.stand_in_vllm import CachingVllm, Gateway, Sglang, Vllm
from tests.workers.backends.served.connect import connected
from tests.workers.engine import families

TURNS = (
    "<s>{% for message in messages %}<|turn|>{{ message.role[0] }} {{ message.content }}<|done|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>a{% endif %}"
)
LONG = "She was unable to find the kettle, and then he said so. " * 6
WINDOW = 24
PLAIN = [
    Score(("Q: What is the capital of France?\nA:",), " Paris"),
    Score(("She was un",), "able"),
    Score(("She was ",), "unable to"),
    Generate(("She was",), ("e", "1", "2", "3", "4"), 5),
    Generate(("Q: What",), (), 4),
]
EDGES = [
    Score(("<s>She was",), " so"),
    Score(("",), "She"),
    Score((LONG,), " so"),
    Score(("She",), " " + LONG),
    ScoreText(LONG),
    ScoreText(" said so.", ("and then", " he")),
    Generate((LONG,), (), 3, reserve=3),
    Generate(("She",), (), WINDOW, reserve=WINDOW),
]


def _model(tokenizer, favourite=None):
    model = families.model(vocab_size=len(tokenizer))
    if favourite:
        model.lm_head = torch.nn.Linear(32, len(tokenizer))
        model.lm_head.bias.data[tokenizer.convert_tokens_to_ids(favourite)] = 100.0
    return model


def _assert_as_the_engine(served, tokenizer, requests, window=WINDOW):
    expected = engine_for(_model(tokenizer), tokenizer).answer(requests, window=window)
    for request, found, wanted in zip(requests, served.answer(requests, window=window), expected, strict=True):
        if isinstance(wanted, Scored):
            assert found.logprob == pytest.approx(wanted.logprob, abs=1e-3), request
            found = replace(found, logprob=wanted.logprob, predicted=wanted.predicted)
        assert (found if isinstance(wanted, Scored) else replace(found, stop=wanted.stop)) == wanted, request


@pytest.mark.parametrize(
    ("kind", "given", "path"),
    [
        (Vllm, False, "/v1/completions"),
        (CachingVllm, False, "/inference/v1/generate"),
        (Sglang, False, "/generate"),
        (Gateway, True, "/v1/completions"),
    ],
)
def test_token_ids_give_the_engines_answers(kind, given, path):
    tokenizer = families.sentencepiece()
    with connected(server := kind(_model(tokenizer), tokenizer), tokenizer if given else None) as served:
        _assert_as_the_engine(served, tokenizer, PLAIN + EDGES)
    assert path in dict(server.requests)


def test_a_text_has_the_engines_first_token_where_the_tokenizer_adds_none():
    tokenizer = tiny.tokenizer()
    with connected(Vllm(_model(tokenizer), tokenizer)) as served:
        _assert_as_the_engine(served, tokenizer, [ScoreText(LONG), Score(("",), "She")])


def test_echo_scores_text_without_any_tokenizer():
    tokenizer = tiny.tokenizer()
    with connected(Gateway(_model(tokenizer), tokenizer)) as served:
        _assert_as_the_engine(served, tokenizer, [*PLAIN[:3], Score(("The city is",), " 猫.")], window=64)
        assert served.answer([Score((LONG,), " so")], window=12)[0].truncated


@pytest.mark.parametrize("kind", [Vllm, Sglang])
def test_a_prompt_that_fills_the_servers_context_is_not_refused(kind):
    tokenizer = families.sentencepiece()
    with connected(kind(_model(tokenizer), tokenizer)) as served:
        responses = served.answer([Score((LONG * 2,), " so"), Generate((LONG * 2,), (), 99)], window=1000)
    assert all(response.truncated for response in responses)


@pytest.mark.parametrize("given", [False, True])
def test_a_chat_has_the_template_and_one_bos_token(given):
    tokenizer = families.sentencepiece(chat_template=TURNS)
    with connected(server := Vllm(_model(tokenizer), tokenizer), tokenizer if given else None) as served:
        prompt = served.chat(["What?"], system="so")
        assert prompt == "<s><|turn|>s so<|done|><|turn|>u What?<|done|><|turn|>a"
        served.answer([Generate((prompt,), (), 1, conversation=Conversation(("What?",), "so"))], window=60)
    assert server.sent()[0]["prompt"].count(tokenizer.bos_token_id) == 1


def test_a_turn_ends_at_the_templates_token_although_the_config_lacks_it():
    tokenizer = families.sentencepiece(chat_template=TURNS)
    with connected(Vllm(_model(tokenizer, "<|done|>"), tokenizer), tokenizer) as served:
        assert served.answer([Generate(("She",), (), 5)], window=60)[0].finish_reason == "eos"


@pytest.mark.parametrize("kind", [Vllm, Sglang])
@pytest.mark.parametrize(("token", "keep"), [("<|done|>", False), ("<|done|>", True), ("</s>", True)])
def test_a_special_token_can_be_a_stop(kind, token, keep):
    tokenizer = families.sentencepiece()
    with connected(kind(_model(tokenizer, token), tokenizer)) as served:
        (output,) = served.answer([Generate(("She",), (token,), 5, keep_special=keep)], window=60)
    assert (output.text, output.finish_reason, output.stop) == ("", "stop", token if keep else output.stop)


def test_samples_follow_their_seeds():
    tokenizer = families.sentencepiece()
    requests = [Generate(("She",), (), 4, temperature=1, seed=seed) for seed in (1, 2)]
    with connected(Vllm(_model(tokenizer), tokenizer)) as served:
        first, second = served.answer(requests, window=60)
        assert first != second and served.answer(requests[1:], window=60) == [second]


def test_a_cache_that_changes_values_is_not_used():
    class Drifting(CachingVllm):
        def inference_v1_generate(self, body):
            seen = len(self.sent("generate")) > 1
            return super().inference_v1_generate(body | {"token_ids": [5] * seen * 30 + body["token_ids"][seen * 30 :]})

    tokenizer = families.sentencepiece()
    with connected(server := Drifting(_model(tokenizer), tokenizer)) as served:
        _assert_as_the_engine(served, tokenizer, PLAIN[:1])
    assert not server.sent("generate")


def test_a_diverged_model_has_no_score():
    tokenizer = families.sentencepiece()
    model = _model(tokenizer)
    model.lm_head.weight.data.fill_(torch.nan)
    with pytest.raises(DivergedError), connected(Vllm(model, tokenizer)):
        pass


def test_token_ids_that_the_server_cuts_give_no_score():
    tokenizer = families.sentencepiece()
    with connected(server := Vllm(_model(tokenizer), tokenizer)) as served:
        complete = server.v1_completions
        server.v1_completions = lambda body: complete(body | {"prompt": body["prompt"][-8:]})
        for request in (Score((LONG,), " so"), Generate((LONG,), (), 1)):
            with pytest.raises(ModelError, match=r"8 log-probabilities|cut a prompt to 8"):
                served.answer([request], window=60)


@pytest.mark.parametrize("kind", [Vllm, Gateway])
def test_another_models_tokenizer_is_refused(kind):
    tokenizer = families.sentencepiece()
    with (
        pytest.raises(InputError, match="other tokens"),
        connected(kind(_model(tokenizer), tokenizer), tiny.tokenizer()),
    ):
        pass


def test_a_template_whose_text_gives_other_tokens_is_left_to_the_server():
    class HidesSpecialTokens(Vllm):
        def detokenize(self, body):
            return {"prompt": self.tokenizer.decode(body["tokens"], skip_special_tokens=True)}

    tokenizer = families.sentencepiece(chat_template=TURNS)
    with connected(server := HidesSpecialTokens(_model(tokenizer), tokenizer)) as served:
        prompt = (served.chat(["What?"]),)
        requests = [Generate(prompt, (), 2, conversation=Conversation(("What?",))), Score(prompt, "so")]
        assert served.answer(requests, window=60)[1] == Unscored()
    assert all("messages" in body for body in server.sent())
