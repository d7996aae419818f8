"""What hosted servers send in place of an answer. None of it may count as the model's own wrong answer."""

import itertools
import json
from pathlib import Path

import pytest

from evalq.errors import InputError
from evalq.tasks.requests import Conversation, Generate, Score
from evalq.workers.backends.served import client
from tests.support.stand_in_server import Hosted, Ollama, Refusal, Scripted
from tests.support.stand_in_vllm import Sglang
from tests.workers.backends.served.connect import connected
from tests.workers.engine import families

CHAT = Generate(("",), (), 50, conversation=Conversation(("question",)))


def choice(reason, **message):
    return 200, {"model": "m", "choices": [{"finish_reason": reason} | ({"message": message} if message else {})]}


def error(status, message, **more):
    return status, {"error": {"message": message} | more}


def on(cue, reply):
    return lambda path, body: reply if cue in json.dumps(body) else None


def asked(*replies):
    """The response to a chat, from a server that gives these replies first."""
    with connected(server := Scripted(lambda _: "Oslo")) as served:
        pending = iter(replies)
        server.fault = lambda path, body: next(pending, None) if "question" in json.dumps(body) else None
        return served.answer([CHAT], window=1000)[0]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.00001)


@pytest.fixture
def task(run):
    Path("t.jsonl").write_text("".join(json.dumps({"q": f"question {at}?"}) + "\n" for at in range(40)))
    Path("t.yaml").write_text("shape: generation\ndata: t.jsonl\nprompt: '{{ q }}'\nanswer: Oslo\nk: [0]\n")
    return "t.yaml"


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        (choice("content_filter", content=""), "blocked"),
        (choice("stop", content=None, refusal="I cannot help."), "blocked"),
        (choice("stop"), "blocked"),
        (error(400, "The response was filtered", code="content_filter"), "blocked"),
        (choice("model_length", content="Os"), "length"),
        (error(400, "Could not finish the message because max_tokens or model output limit was reached."), "length"),
    ],
)
def test_an_ending_that_is_no_answer_is_named(reply, ending):
    assert asked(reply).finish_reason == ending


@pytest.mark.parametrize(
    "reply",
    [
        choice("insufficient_system_resource", content="Ber"),
        choice(None, content="Ber"),
        choice("a reason of next year", content="Ber"),
        (200, "<html>Sign in</html>"),
        (200, {"choices": []}),
    ],
)
def test_a_servers_failure_is_asked_again(reply):
    assert asked(reply, reply).text == "Oslo"


def test_calls_and_chunks_are_kept():
    call = {"type": "function", "function": {"name": "look_up", "arguments": '{"city": "Oslo"}'}}
    output = asked(choice("tool_calls", content=None, tool_calls=[call]))
    assert [each.as_json() for each in output.tool_calls] == [{"name": "look_up", "arguments": {"city": "Oslo"}}]
    chunks = [{"type": "thinking", "thinking": [{"type": "text", "text": "Bergen?"}]}, {"type": "text", "text": "Oslo"}]
    output = asked(choice("stop", content=chunks))
    assert (output.thought, output.text) == ("Bergen?", "Oslo")


def test_blocked_prompts_are_counted_and_give_no_verdict(run, evaluate, task):
    with Scripted(lambda _: "Oslo") as server:
        evaluate("openai:m@open", base_url=server.url, task=task)
        server.fault = on("question 1", error(400, "filtered", code="content_filter"))
        (job,) = evaluate("openai:m@filtered", base_url=server.url, task=task).jobs
    assert job.metrics["accuracy"] == 29 / 40 and "blocked" in run("status")[0]
    (cell,) = json.loads(run("compare", "openai:m@open", "openai:m@filtered", "--json", code=3)[0])["cells"]
    assert cell["verdict"] == "missing"


@pytest.mark.slow
@pytest.mark.timeout(180)
@pytest.mark.parametrize("status", [429, 504])
def test_one_prompt_that_always_fails_is_named(task, user, status):
    with Scripted(lambda _: "Oslo") as server:
        server.fault = on("question 17?", error(status, "no"))
        ended = user.run("submit", "--model", "openai:m", "--base-url", server.url, "--task", task, code=3)
    assert "keeps failing on one request" in "".join(ended) and "17" in "".join(ended)


@pytest.mark.slow
def test_replies_from_another_model_are_never_scored(task, user):
    with Scripted(lambda _: "Oslo") as server:
        other = 200, {"model": "m-next", "choices": [{"text": "Oslo", "finish_reason": "stop"}]}
        server.fault = on("question 3", other)
        ended = user.run("submit", "--model", "openai:m@a", "--base-url", server.url, "--task", task, code=3)
    assert "another model" in "".join(ended)


def test_a_tag_whose_server_has_changed_is_refused(evaluate, task):
    class Described(Scripted):
        root = "/weights/old"

        def v1_models(self, body):
            return {"data": [{"id": "m", "root": self.root}]}

    with Described(lambda _: "Oslo") as server:
        evaluate("openai:m@a", base_url=server.url, task=task, limit=8)
        server.root = "/weights/new"
        with pytest.raises(InputError, match="new @TAG"):
            evaluate("openai:m@a", base_url=server.url, task=task)


def test_a_prompt_beyond_the_context_is_not_asked(evaluate, instances, task):
    with Path("t.jsonl").open("a") as file:
        file.write(json.dumps({"q": "long " * 3000}) + "\n")
    with Scripted(lambda _: "Oslo") as server:
        (job,) = evaluate("openai:m", base_url=server.url, task=task, max_length=512).jobs
    assert [each["cause"] for each in instances(job) if not each["correct"]] == ["too_long"]
    assert not [body for body in server.sent() if "long long" in json.dumps(body)]


def test_sglang_is_told_the_adapter_in_every_request():
    tokenizer = families.sentencepiece()
    model = families.model(vocab_size=len(tokenizer))
    with connected(server := Sglang(model, tokenizer, names=("base", "tuned")), name="tuned") as served:
        served.answer([Score(("a b",), " c"), Generate(("a b",), (), 2)], window=32)
    sent = server.sent("generate") + server.sent()
    assert len(sent) == 2 and {body["lora_path"] for body in sent} == {"tuned"}
    with (
        pytest.raises(InputError, match='"tuned"'),
        connected(Sglang(model, tokenizer, names=("base", "tuned")), name="tunde"),
    ):
        pass


@pytest.mark.parametrize(("thinking", "effort"), [(True, "medium"), (False, "none")])
def test_thinking_becomes_an_effort_where_template_options_are_ignored(evaluate, task, thinking, effort):
    with Ollama(lambda _: "Oslo") as server:
        evaluate("openai:m", base_url=server.url, task=task, thinking=thinking, chat_template=True, limit=2)
    assert {body.get("reasoning_effort") for body in server.sent() if "question" in json.dumps(body)} == {effort}


def test_what_a_hosted_model_cannot_do_is_refused_at_submit(evaluate, task):
    with Hosted(lambda _: "well</think>Oslo") as server:
        for options, advice in [({}, "--temperature 1"), ({"temperature": 1, "thinking": False}, "always thinks")]:
            with pytest.raises(InputError, match=advice):
                evaluate("openai:m", base_url=server.url, task=task, chat_template=True, **options)


def test_a_server_that_refuses_seeds_gets_none(evaluate, task):
    class Seedless(Scripted):
        def _written(self, prompt, body):
            if "seed" in body:
                raise Refusal('Unknown name "seed"')
            return super()._written(prompt, body)

    with Seedless(lambda _: "Oslo") as server:
        (job,) = evaluate("openai:m", base_url=server.url, task=task, temperature=0.7, limit=4).jobs
    assert job.metrics["accuracy"] == 1


def test_log_probabilities_in_a_top_level_prompt():
    class Together(Scripted):
        def v1_completions(self, body):
            reply = super().v1_completions(body)
            if body.get("echo"):
                tokens = ["".join(run) for _, run in itertools.groupby(body["prompt"], str.isspace)]
                logprobs = {"tokens": tokens, "token_logprobs": [None] + [-0.5] * (len(tokens) - 1)}
                reply["prompt"] = [{"text": body["prompt"], "logprobs": logprobs}]
            return reply

    with connected(Together(lambda _: "x")) as served:
        assert served.answer([Score(("It is",), " Oslo")], window=100)[0].logprob == -1
