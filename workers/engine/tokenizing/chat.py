"""A tokenizer's chat template: the prompt for a conversation, and the token that ends the model's turn."""

import json
import re
from datetime import date
from functools import lru_cache
from typing import Any

from evalq.errors import ModelError, describe
from evalq.tasks.requests import Conversation, Message

_TODAY = date(2024, 7, 26)  # some templates print the date, and a score must not depend on the day of its run
_CLOCK = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
_MARK = "evalq-answer"


@lru_cache(maxsize=1)
def _takes_parts(tokenizer: Any, template: str) -> bool:
    """Whether the template reads only lists of parts, as some of vision-language models do, and drops plain text."""
    try:
        return _MARK not in tokenizer.apply_chat_template(
            Conversation((_MARK,)).messages, chat_template=template, tokenize=False
        )
    except Exception:  # it may need a system prompt; whatever else is wrong comes again with the conversation
        return False


def _for_template(message: Message) -> dict[str, Any]:
    """A message in OpenAI's form, but with each call's arguments as a dict, as templates expect."""
    calls = [{"id": call.id, "type": "function", "function": call.as_json()} for call in message.tool_calls]
    return message.as_json() | ({"tool_calls": calls} if calls else {})


def _render(tokenizer: Any, conversation: Conversation, *, open_turn: bool) -> str:
    tools = [json.loads(tool) for tool in conversation.tools] or None
    template = _CLOCK.sub(lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template(tools=tools))
    messages = [_for_template(message) for message in conversation.transcript]
    if _takes_parts(tokenizer, template):
        messages = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in messages]
    text: str = tokenizer.apply_chat_template(
        messages,
        tools=tools,
        chat_template=template,
        tokenize=False,
        add_generation_prompt=open_turn,
        **conversation.template_options,
    )
    return text


def prompt(tokenizer: Any, conversation: Conversation) -> str:
    if not tokenizer.chat_template:
        raise ModelError(
            "The tokenizer has no chat template. Leave out --chat-template, or name a --tokenizer that has one."
        )
    try:
        return _render(tokenizer, conversation, open_turn=True)
    except Exception as error:  # a template is a program of the model's authors, and may raise anything
        flag = "--chat-template" if conversation.system is None else "--system"
        raise ModelError(f"The chat template fails ({describe(error)}). Leave out {flag}.") from error


def end_of_turn(tokenizer: Any) -> int | None:
    """The special token that the template puts right after an answer, if there is one."""
    try:
        after = _render(tokenizer, Conversation(("?", _MARK)), open_turn=False).partition(_MARK)[2]
    except Exception:  # no template, or a broken one: `prompt` says so if it is ever needed
        return None
    tokens = (token for token in tokenizer.encode(after, add_special_tokens=False) if tokenizer.decode([token]).strip())
    first = next(tokens, None)
    return first if first in tokenizer.added_tokens_decoder and first != tokenizer.unk_token_id else None
