"""Reads messages and tools in OpenAI's chat form, as data files and task files give them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from evalq.errors import InputError, suggest
from evalq.tasks.requests import Message, Role, ToolCall


def json_text(value: object) -> str:
    """A value as JSON, with its keys in their order and its letters unescaped, as chat templates write it."""
    return json.dumps(value, ensure_ascii=False)


def _objects(value: object, what: str) -> Sequence[Mapping[str, Any]]:
    if not isinstance(value, list | tuple) or not all(isinstance(each, Mapping) for each in value):
        raise InputError(f"{what} must be a list of objects in OpenAI's chat form, and not {repr(value)[:60]}.")
    return value


def _text(content: object, where: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, int | float) and not isinstance(content, bool):
        return str(content)
    parts = _objects(content, f"The content of {where}, if it is no text,")
    if other := next((part for part in parts if not isinstance(part.get("text"), str)), None):
        raise InputError(f'The content of {where} has a part of type "{other.get("type")}". Only text can be sent.')
    return "".join(part["text"] for part in parts)


def tool_call(call: Mapping[str, Any]) -> ToolCall:
    """A call with or without OpenAI's `function` around it. Raises `ValueError` if it lacks a name or arguments."""
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    name, arguments = function.get("name"), function.get("arguments", function.get("parameters"))
    arguments = json.loads(arguments) if isinstance(arguments, str) and arguments.strip() else arguments
    if not (isinstance(name, str) and name and (isinstance(arguments, Mapping) or arguments in (None, ""))):
        raise ValueError("it needs a name, and arguments that are a JSON object")
    return ToolCall(name, json_text(arguments or {}))


def _calls(message: Mapping[str, Any], where: str, earlier: int) -> tuple[ToolCall, ...]:
    """A call with no id gets one of nine letters and digits, the only kind that Mistral's template takes."""
    calls = _objects(message.get("tool_calls") or (), f"The tool_calls of {where}")
    try:
        return tuple(
            replace(tool_call(call), id=str(call.get("id") or f"call{number:05}"))
            for number, call in enumerate(calls, earlier)
        )
    except ValueError as error:
        raise InputError(f"A tool call in {where} cannot be read: {error}.") from None


def read_messages(value: object) -> tuple[Message, ...]:
    """A conversation's messages. A tool's result that names no call belongs to the first that has none yet."""
    messages: list[Message] = []
    unanswered: list[str | None] = []
    for number, given in enumerate(_objects(value, "The messages"), 1):
        where, role, roles = f"message {number}", given.get("role", ""), get_args(Role)
        if role not in roles:
            advice = suggest(str(role), roles, f"Give one of {', '.join(roles)}.")
            raise InputError(f"The role of {where} is {json_text(role)[:40]}. {advice}")
        calls = _calls(given, where, sum(len(each.tool_calls) for each in messages))
        if given.get("content") is None and not calls:
            raise InputError(f'There is no "content" in {where}.')
        content, answered = given.get("content"), given.get("tool_call_id")
        if role == "tool":
            content = json_text(content) if isinstance(content, Mapping) else content
            answered = answered or next(iter(unanswered), None)
        unanswered = [each for each in unanswered if each != answered] + [call.id for call in calls]
        messages.append(Message(role, _text(content, where), calls, answered, given.get("name")))
    if not any(message.role == "user" for message in messages):
        raise InputError("The messages hold no turn of the user.")
    return tuple(messages)


def read_tools(value: object) -> tuple[str, ...]:
    """Each tool as JSON text in OpenAI's form. A bare function is wrapped in that form."""
    tools = []
    for number, tool in enumerate(_objects(value or (), "The tools"), 1):
        function = tool.get("function", {key: each for key, each in tool.items() if key != "type"})
        if not (isinstance(function, Mapping) and isinstance(function.get("name"), str) and function["name"]):
            raise InputError(f'Tool {number} has no "name". Only functions can be tools.')
        tools.append(json_text({"type": "function", "function": function}))
    return tuple(tools)
