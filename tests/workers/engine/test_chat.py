"""Chat templates."""

import json

import pytest
import torch

from evalq.errors import ModelError
from evalq.scheduler.models.inspection import naming
from evalq.tasks.requests import Conversation, Generate, Message, Score, ToolCall
from evalq.workers.backends.base import ModelOptions
from evalq.workers.backends.checkpoint import TransformersBackend
from evalq.workers.engine.loading.load import engine_for
from tests.workers.engine import families, plain, wired

TURNS = (
    "{% for message in messages %}<|turn|>{{ message.role[0] }} {{ message.content }}<|done|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>a{% endif %}"
)


def _engine(template, marks="<s> $A"):
    return families.engine(tokenizer=families.sentencepiece(marks, chat_template=template))


def test_turns_alternate_and_end_ready_for_the_answer():
    prompt = _engine(TURNS).chat(["1?", "2", "3?"])
    assert prompt == "<|turn|>u 1?<|done|>\n<|turn|>a 2<|done|>\n<|turn|>u 3?<|done|>\n<|turn|>a"


@pytest.mark.parametrize(("opening", "marks"), [("<s>", "<s> $A"), ("<s>", "$A"), ("", "<s> $A")])
def test_one_start_token_whether_the_template_or_the_tokenizer_adds_it(opening, marks):
    engine = _engine(opening + TURNS, marks)
    tokens = engine.tokenizer.context((engine.chat(["1?"]),))
    assert tokens[0] == 2 and tokens.count(2) == 1


def test_generation_stops_at_the_end_of_the_turn(share):
    model, tokenizer = families.model(), families.sentencepiece(chat_template=TURNS)
    model.lm_head = torch.nn.Linear(32, 400)
    model.lm_head.bias.data[tokenizer.convert_tokens_to_ids("<|done|>")] = 100.0
    engine = engine_for(model, tokenizer, share_prefixes=share)
    assert plain.ask(engine, [Generate((engine.chat(["1?"]),), (), 5, keep_special=True)]) == ["<|done|>"]


def test_a_template_that_ends_turns_with_plain_text_adds_no_end_token():
    assert _engine("{% for message in messages %}{{ message.content }}.\n{% endfor %}").steering.eos == {0}


def test_demonstrations_as_turns_are_computed_once():
    engine = _engine(TURNS)
    engine.answer([Score((engine.chat(["1?", "2", "3?", "4", "5?", "6", f"{n}"]),), " 7") for n in range(8)], window=64)
    assert engine.path.computed < engine.asked / 3


def test_a_prompt_does_not_depend_on_the_day():
    assert _engine("{{ strftime_now('%Y-%m-%d') }}").chat(["1?"]) == "2024-07-26"


@pytest.mark.parametrize(
    ("template", "cause"), [(None, "no chat template"), ("{{ raise_exception('system turn needed') }}", "system turn")]
)
def test_a_missing_or_failing_template_is_explained(template, cause):
    with pytest.raises(ModelError, match=f"{cause}.*--chat-template"):
        _engine(template).chat(["1?"])


TOOL = json.dumps({"type": "function", "function": {"name": "Oslo", "parameters": {}}})


def test_roles_tools_calls_and_effort_reach_the_template():
    template = (
        "{{ reasoning_effort }} {{ tools[0].function.name }}{% for message in messages %} {{ message.role }}"
        "{% for call in message.tool_calls %}:{{ call.function.arguments.day }}{% endfor %}{% endfor %}"
    )
    turns = ["1?", Message("assistant", tool_calls=(ToolCall("Oslo", '{"day": 7}', "a"),)), Message("tool", "rain")]
    assert _engine(template).chat(turns, tools=(TOOL,), reasoning_effort="low") == "low Oslo user assistant:7 tool"


def test_a_call_between_special_tokens_is_parsed_and_no_stop_cuts_it():
    engine = wired.engine("? <tool_call> \n Oslo </tool_call> </s>")
    requests = [Generate(("?",), ("\n",), 9, conversation=Conversation(("?",), tools=tools)) for tools in [(TOOL,), ()]]
    called, stopped = engine.answer(requests, window=64)
    assert (called.tool_calls, called.text, called.finish_reason) == ((ToolCall("Oslo", "{}"),), "", "tool_calls")
    assert (called.tokens, stopped.tokens, stopped.finish_reason) == (5, 2, "stop")


@pytest.mark.parametrize("template", [None, TURNS])
def test_submit_learns_what_the_template_takes(tmp_path, template):
    model = families.model()
    model.generation_config.update(do_sample=True, top_k=20)
    folder = families.saved(tmp_path / "model", model, families.sentencepiece(chat_template=template))
    resolved = TransformersBackend().resolve(folder, naming(folder), ModelOptions(tmp_path / "cache"))
    assert resolved.chat_trained == bool(template)
    assert "tools" in resolved.decoding.lacks_in_chat and resolved.decoding.recommended["top_k"] == 20
