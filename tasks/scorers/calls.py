"""Compares a model's tool calls with the accepted ones, by the rules of BFCL (Patil et al. 2025)."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from evalq.errors import InputError
from evalq.tasks.prompting.conversations.messages import tool_call

Json = dict[str, Any]
Accepted = tuple[str, dict[str, list[Any]]]
"""A function's name, and the accepted values of each argument. The empty text among them makes it optional."""


def _listed(value: Any) -> Any:
    """An exact value in BFCL's form, in which every field of an object has a list of values."""
    if isinstance(value, Mapping):
        return {name: [_listed(each)] for name, each in value.items()}
    return list(map(_listed, value)) if isinstance(value, list) else value


def read_accepted(given: Any) -> list[Accepted]:
    """Calls in OpenAI's form, or in BFCL's: `{NAME: {ARGUMENT: [VALUE, ...]}}`. With none, no call is right."""
    found = []
    for call in (
        [given] if isinstance(given, Mapping) else given if isinstance(given, list) else [given] if given else []
    ):
        try:
            if "function" in call or isinstance(call.get("name"), str):
                exact = tool_call(call).as_json()
                call = {exact["name"]: _listed(exact["arguments"])}
            ((name, arguments),) = call.items()
            if not all(isinstance(values, list) for values in arguments.values()):
                raise ValueError
        except (ValueError, TypeError, AttributeError):
            raise InputError(f'{repr(call)[:60]} is no call. Give its "name" and its "arguments".') from None
        found.append((name, arguments))
    return found


def _standard(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def _same(value: Any, accepted: Any) -> bool:
    """A whole number may stand for a decimal one, and nothing else for another type."""
    if isinstance(accepted, Mapping):
        listed = {name: each if isinstance(each, list) else [each] for name, each in accepted.items()}
        return isinstance(value, Mapping) and _mismatch(value, listed) is None
    if isinstance(accepted, list):
        return isinstance(value, list) and len(value) == len(accepted) and all(map(_same, value, accepted))
    if isinstance(accepted, str):
        return isinstance(value, str) and _standard(value) == _standard(accepted)
    return isinstance(value, bool) == isinstance(accepted, bool) and bool(value == accepted)


def _mismatch(arguments: Mapping[str, Any], accepted: Mapping[str, list[Any]]) -> str | None:
    for name, value in arguments.items():
        if name not in accepted:
            return f"has the unexpected argument {name}"
        if not any(_same(value, each) for each in accepted[name]):
            return f"has a wrong value for {name}"
    lacking = [name for name, values in accepted.items() if name not in arguments and "" not in values]
    return f"lacks the argument {lacking[0]}" if lacking else None


def _problem(call: Json, accepted: Accepted, functions: Mapping[str, Json]) -> str | None:
    """Servers take no dot in a function's name, so an underscore may stand for it."""
    name, arguments = call["name"], call["arguments"]
    if name.replace(".", "_") != accepted[0].replace(".", "_"):
        return f"{name} is called in place of {accepted[0]}"
    schema = functions.get(name, {}).get("parameters") or {}
    for argument in set(schema.get("required") or ()) - arguments.keys():
        return f"{name} lacks the argument {argument}"
    for argument, value in arguments.items():
        if isinstance(value, float) and (schema.get("properties") or {}).get(argument, {}).get("type") == "integer":
            return f"{name} has a decimal number for {argument}"
    return (why := _mismatch(arguments, accepted[1])) and f"{name} {why}"


def why_wrong(calls: Sequence[Json], accepted: Sequence[Accepted], tools: Sequence[Json]) -> str | None:
    """None if the calls are the accepted ones, in any order."""
    from scipy.optimize import linear_sum_assignment

    if len(calls) != len(accepted):
        return f"{len(calls)} calls were made, and {len(accepted)} are right"
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    problems = [[_problem(call, each, functions) for each in accepted] for call in calls]
    costs = [[(problem is not None) + ("in place of" in (problem or "")) / 1000 for problem in row] for row in problems]
    best = zip(*linear_sum_assignment(costs), strict=True) if calls else ()
    return next(filter(None, (problems[at][to] for at, to in best)), None)
