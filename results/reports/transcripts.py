"""Conversations and replies as text for a reader."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from evalq.tasks.records import CAUSES, Instance


def _call(call: Mapping[str, Any]) -> str:
    function = call.get("function", call)
    arguments = function.get("arguments", "")
    return f"{function.get('name')}({arguments if isinstance(arguments, str) else json.dumps(arguments)})"


def as_turns(messages: Sequence[Mapping[str, Any]]) -> str:
    """A conversation in OpenAI's form, with each turn after its role."""
    turns = (
        (message["role"], [str(message.get("content") or ""), *map(_call, message.get("tool_calls") or ())])
        for message in messages
    )
    return "\n".join(f"[{role}] " + "\n".join(filter(None, lines)) for role, lines in turns)


def reply(instance: Instance) -> str:
    """What the model wrote and called, and why that earned nothing if it is no wrong answer."""
    if instance.output is None and instance.logprob is not None:
        return f"log-probability {instance.logprob:.2f}"
    cause = instance.cause and f"({CAUSES[instance.cause]})"
    return "\n".join(filter(None, [instance.output, *map(_call, instance.tool_calls or ()), cause]))
