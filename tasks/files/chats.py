"""Adds to an example its conversation, its tools, its accepted calls, and what its judge is told."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from evalq.errors import InputError
from evalq.tasks.files.spec import RubricItem, TaskSpec, is_template
from evalq.tasks.files.template_process import FieldError, Texts
from evalq.tasks.files.templates import Template
from evalq.tasks.judging.spec import Brief
from evalq.tasks.prompting.conversations.messages import json_text, read_messages, read_tools
from evalq.tasks.requests import Message
from evalq.tasks.scorers.calls import read_accepted
from evalq.tasks.text.definition import Example

T = TypeVar("T")
MAX_RUBRIC_ITEMS = 100


def templates_of(spec: TaskSpec) -> list[Template]:
    tools = spec.tools or (spec.messages and "{{ row.get('tools') }}")
    values = {"messages": spec.messages, "tools": tools, "calls": spec.calls}
    found = [Template(name, source, "json") for name, source in values.items() if source]
    found += [Template("system", spec.system, "optional")] if spec.system and is_template(spec.system) else []
    if judge := spec.judge:
        texts = {"criteria": judge.criteria, "reference": judge.reference, "baseline": judge.baseline}
        found += [Template(f"judge.{name}", source) for name, source in texts.items() if source]
        sources = (item if isinstance(item, str) else item.criterion for item in judge.rubric or ())
        found += [Template("judge.rubric", source, "json") for source in sources]
    return found


def _read(texts: Texts, field: str, reader: Callable[[Any], T]) -> T:
    try:
        return reader(json.loads(texts[field][0] or "null") if field in texts else None)
    except InputError as error:
        raise FieldError(field, str(error)) from None
    except (ValueError, RecursionError):
        raise FieldError(field, "it gives neither a list nor JSON. Write it as one `{{ field }}`.") from None


def transcript(messages: Sequence[Message]) -> str:
    """A conversation as a person, or a judge, reads it."""

    def turn(message: Message) -> str:
        calls = (call.as_text() for call in message.tool_calls)
        return f"{message.role}: " + "\n".join(filter(None, [message.content, *calls]))

    return messages[0].content if len(messages) == 1 else "\n\n".join(map(turn, messages))


def conversation(spec: TaskSpec, texts: Texts) -> Example:
    """The example of a task that has `messages`."""
    messages, answers, calls = _read(texts, "messages", read_messages), texts.get("answer", []), None
    if spec.takes_last_turn:
        *earlier, last = messages
        if last.role != "assistant":
            advice = 'Add the right reply as the last turn, or give "answer", "calls", "judge" or "scorer".'
            raise FieldError("messages", f"nothing says which reply is right. {advice}")
        made = [call.as_json() for call in last.tool_calls]
        messages, answers = tuple(earlier), [json_text(made) if made else last.content]
        calls = json_text(made) if made and not spec.judge else None
    elif messages[-1].tool_calls:
        raise FieldError("messages", "its last turn calls a tool. Add the tool's result, or remove that turn.")
    asked = next(message.content for message in reversed(messages) if message.role == "user")
    stored = json_text([message.as_json() for message in messages])
    targets = () if calls else tuple(spec.gap + answer for answer in dict.fromkeys(answers))
    return Example(transcript(messages), targets, plain=asked, messages=stored, calls=calls)


def _rubric(written: Sequence[str | RubricItem], filled: Sequence[str]) -> tuple[tuple[str, float], ...]:
    """An item is a text, or an object with `criterion` and `weight`. HealthBench calls the weight `points`."""
    items: list[Any] = []
    for item, text in zip(written, filled, strict=True):
        if isinstance(item, RubricItem):
            items.append({"criterion": text, "weight": item.weight})
            continue
        try:
            value = json.loads(text) if text.lstrip().startswith(("[", "{")) else text
        except ValueError:
            value = text
        items += value if isinstance(value, list) else [value]
    try:
        pairs = [
            (item, 1.0)
            if isinstance(item, str)
            else (item["criterion"], float(item.get("weight", item.get("points", 1))))
            for item in items
        ]
        usable = all(text.strip() and math.isfinite(weight) for text, weight in pairs)
    except (LookupError, TypeError, ValueError, AttributeError):
        usable = False
    if not usable:
        raise FieldError("judge.rubric", 'each item should be a text, or have a "criterion" and a number as "weight".')
    if not (len(pairs) <= MAX_RUBRIC_ITEMS and any(weight > 0 for _, weight in pairs)):
        raise FieldError("judge.rubric", f"it needs 1 to {MAX_RUBRIC_ITEMS} items, one of them with a weight above 0.")
    return tuple(pairs)


def completed(spec: TaskSpec, texts: Texts, example: Example) -> Example:
    """An example of any task, with those of these fields that the task has."""
    example = replace(example, system=next(iter(texts.get("system", ())), "").strip() or None)
    if "tools" in texts:
        example = replace(example, tools=_read(texts, "tools", read_tools))
    if "calls" in texts:
        _read(texts, "calls", read_accepted)
        example = replace(example, calls=texts["calls"][0] or "null")
    if example.calls is not None and not example.tools:
        raise FieldError("tools", "the right reply is a matter of calls, and the row offers no tool. Add its tools.")
    if not spec.judge:
        return example
    told = {
        name: texts[f"judge.{name}"][0].strip()
        for name in ("criteria", "reference", "baseline")
        if f"judge.{name}" in texts
    }
    for name in (name for name, text in told.items() if not text):
        raise FieldError(f"judge.{name}", "it is empty. Fix the row, or remove it.")
    if spec.judge.form != "pair":
        told.setdefault("reference", "\nor\n".join(target.strip() for target in example.targets))
    question = "\n\n".join(
        filter(None, [example.system or (spec.system if "system" not in texts else None), example.context])
    )
    rubric = _rubric(spec.judge.rubric, texts["judge.rubric"]) if spec.judge.rubric else ()
    return replace(example, brief=Brief(question, rubric=rubric, **told))
