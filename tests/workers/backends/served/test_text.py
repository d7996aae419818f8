"""Servers that take only text, and what each does in silence."""

import pytest

from evalq.errors import InputError, ModelError
from evalq.tasks.requests import Conversation, Generate
from tests.support.stand_in_server import Hosted, Ollama, Refusal, Scripted
from tests.workers.backends.served.connect import connected


def _chat(*turns, stops=("\n",), max_tokens=50, **options):
    return Generate(("",), stops, max_tokens, conversation=Conversation(turns), **options)


def _ask(server, request, window=10_000):
    with connected(server) as served:
        return served.answer([request], window=window)[0]


def test_a_stop_that_the_server_leaves_in_is_cut():
    class LeavesStops(Scripted):
        def v1_completions(self, body):
            return super().v1_completions(body | {"stop": None})

    assert _ask(LeavesStops(lambda _: " Oslo\nQ: more"), Generate(("A:",), ("\n",), 9)).text == " Oslo"


@pytest.mark.parametrize(
    ("said", "request_"),
    [
        ("\n\nOslo\nmore", Generate(("A:",), ("\n",), 9, skip_blank=True)),
        ("<think>\nBergen?\n</think>\nOslo\nmore", Generate(("A:",), ("\n",), 9)),
        ("Bergen?\n</think>\nOslo\nmore", _chat("Q")),
    ],
)
def test_a_stop_does_not_fire_before_the_answer(said, request_):
    assert _ask(Scripted(lambda _: said), request_).text.strip() == "Oslo"


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_a_thought_in_a_field_of_its_own(field):
    class Parsing(Scripted):
        def message(self, text):
            thought, _, answer = text.partition("</think>")
            return {field: thought, "content": answer or None}

    output = _ask(Parsing(lambda _: "Not Bergen.</think>\n\nOslo"), _chat("Q"))
    assert (output.thought, output.text) == ("Not Bergen.", "Oslo")
    output = _ask(Parsing(lambda _: "Not Bergen.</think>Oslo"), _chat("Q", max_tokens=1))
    assert (output.text, output.unfinished_thought, output.finish_reason) == ("", True, "length")


def test_a_table_can_tell_its_terminator_from_the_end_of_the_text():
    request = Generate(("rain:",), ("||",), 9, keep_special=True)
    assert [_ask(Scripted(lambda _, said=said: said), request).stop for said in ("yes||", "yes")] == ["||", None]


def test_a_hosted_reasoning_model_gets_only_fields_that_it_knows():
    def say(_):
        return "well now</think>Oslo"

    assert _ask(Hosted(say), _chat("Q", temperature=1)).text == "Oslo"
    assert _ask(Hosted(say), _chat("Q", temperature=1, max_tokens=1)).unfinished_thought
    with pytest.raises(ModelError, match="Only the default"):
        _ask(Hosted(say), _chat("Q"))


def test_a_server_that_wraps_prompts_takes_only_chats():
    with connected(Ollama(lambda _: "Oslo")) as served:
        features = served._features
    assert (features.completions, features.chat, features.dialect) == (None, "extended", None)


def test_a_prompt_that_the_server_cuts_gives_no_score():
    with connected(Ollama(lambda _: "Oslo")) as served:
        assert served.answer([_chat("word " * 40)], window=999)[0].text == "Oslo"
        with pytest.raises(ModelError, match="cut a prompt to 64 tokens"):
            served.answer([_chat("short"), _chat("word " * 70)], window=999)
        assert served.answer([_chat("word " * 70)], window=40)[0].truncated


def test_messages_that_the_server_drops_give_no_score():
    class DropsTurns(Scripted):
        def v1_chat_completions(self, body):
            messages = body["messages"]
            while sum(len(message["content"].split()) for message in messages) > 60:
                messages = messages[1:]
            return super().v1_chat_completions(body | {"messages": messages})

    with connected(DropsTurns(lambda _: "Oslo")) as served, pytest.raises(ModelError, match="cut a prompt"):
        served.answer([_chat("word " * 50), _chat("word " * 70, "yes", "Q")], window=999)


def test_a_long_chat_loses_its_first_exchanges():
    server = Scripted(lambda _: "Oslo")
    assert _ask(server, _chat("word " * 70, "1", "second", "2", "Q"), window=40).truncated
    assert [message["content"] for message in server.sent()[0]["messages"]] == ["second", "2", "Q"]


def test_a_prompt_that_is_refused_as_too_long_names_the_flag():
    class Short(Scripted):
        def read(self, prompt):
            if len(prompt.split()) > 30:
                raise Refusal("This model's maximum context length is 30 tokens.")
            return super().read(prompt)

    assert _ask(Short(lambda _: "Oslo"), Generate(("word " * 30,), (), 5)).text == "Oslo"
    with pytest.raises(ModelError, match=r"30 tokens.*--max-length"):
        _ask(Short(lambda _: "Oslo"), Generate(("word " * 31,), (), 5))


def test_a_wrong_name_is_refused_with_the_right_one():
    class AnyName(Scripted):
        def v1_completions(self, body):
            return super().v1_completions(body | {"model": self.name})

    for kind, advice in ((Scripted, 'Did you mean "llama-3b"'), (AnyName, "openai:llama-3b")):
        with pytest.raises(InputError, match=advice), connected(kind(str, name="llama-3b"), name="llama-8b"):
            pass


def test_another_model_behind_the_same_address_ends_the_job():
    with connected(server := Scripted(str)) as served, pytest.raises(ModelError, match="another model"):
        server.v1_models = lambda _: {"data": [{"id": "m", "root": "/runs/step-2"}]}
        served.answer([Generate(("A:",), (), 5)], window=99)
