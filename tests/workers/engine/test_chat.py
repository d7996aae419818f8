"""Chat templates."""

import pytest
import torch

from evalq.errors import ModelError
from evalq.tasks.requests import Generate, Score
from evalq.workers.engine.loading.load import engine_for
from tests.workers.engine import families, plain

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
    assert _engine("{% for message in messages %}{{ message.content }}.\n{% endfor %}").eos == {0}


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
