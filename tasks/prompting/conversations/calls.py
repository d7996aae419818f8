"""Parses the tool calls in a model's output, in the forms that open models' chat templates write.

A tokenizer with a `response_template` parses its own form, through transformers.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evalq.tasks.prompting.conversations.messages import json_text, tool_call
from evalq.tasks.requests import Generate, ToolCall

Json = dict[str, Any]

_SPANS = {
    "<tool_call>": "</tool_call>",  # Hermes, Qwen, SmolLM3, GLM, Granite
    "<seed:tool_call>": "</seed:tool_call>",
    "<|tool_call>": "<tool_call|>",  # Gemma 4
    "<|tool_call|>": "<|/tool_call|>",  # Phi-4-mini
    "<|tool_call_start|>": "<|tool_call_end|>",  # LFM2
    "<|tool_call_begin|>": "<|tool_call_end|>",  # Kimi
    "<\uff5ctool\u2581call\u2581begin\uff5c>": "<\uff5ctool\u2581call\u2581end\uff5c>",  # DeepSeek
    "<function_calls>": "</function_calls>",  # Olmo 3
    "<TOOLCALL>": "</TOOLCALL>",  # Nemotron
    "<|python_tag|>": "<|eom_id|>",  # Llama 3
    "[TOOL_CALLS]": "</s>",  # Mistral
    "to=functions.": "<|call|>",  # gpt-oss
}
"""What opens a call, and what closes it. The next call, or the end of the output, closes it too."""
_BEFORE_ARGUMENTS = ("[ARGS]", "<|message|>", "<|tool_call_argument_begin|>", "<\uff5ctool\u2581sep\uff5c>")
_AROUND = (
    "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|start|>assistant", "<|channel|>commentary",
    "<|end|>", "<|message|>", "<\uff5ctool\u2581calls\u2581begin\uff5c>", "<\uff5ctool\u2581calls\u2581end\uff5c>",
)  # fmt: skip
_GEMMA_QUOTE = '<|"|>'
CALL_MARKS = (*_SPANS, *_SPANS.values(), *_BEFORE_ARGUMENTS, *_AROUND, _GEMMA_QUOTE, "[CALL_ID]", "<|constrain|>")
"""Many are special tokens, which a back end must not drop."""


def _any_of(marks: Sequence[str] | dict[str, str]) -> str:
    return "|".join(map(re.escape, marks))


_CALL = re.compile(
    rf"(?:{_any_of(_SPANS)})(.*?)(?:{_any_of(list(_SPANS.values()))}|(?={_any_of(_SPANS)}|<\|start\|>)|\Z)", re.DOTALL
)
_NAMED = re.compile(rf"(?:functions\.)?([\w.-]+)[^{{]*?(?:{_any_of(_BEFORE_ARGUMENTS)})\s*(\{{.*)", re.DOTALL)
_FENCED = re.compile(r"function<[^<>]+>([\w.-]+)\s*```json(.*)```", re.DOTALL)  # DeepSeek V3
_TAGGED = re.compile(r"<function=([^>\n]+)>(.*)</function>|([\w.-]+)\s*((?:<arg_key>.*</arg_value>)?)", re.DOTALL)
_PARAMETER = re.compile(
    r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>|<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL
)
_GEMMA_PART = re.compile(rf"{re.escape(_GEMMA_QUOTE)}(.*?){re.escape(_GEMMA_QUOTE)}|([\w.-]+)(?=\s*:)", re.DOTALL)
_UNPARSABLE = (ValueError, SyntaxError, TypeError, LookupError, AttributeError, RecursionError, MemoryError)


@dataclass(frozen=True)
class ParsedCalls:
    """An output's calls, and the text around them."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    malformed: tuple[str, ...] = ()


CallParser = Callable[[Generate, str], ParsedCalls | None]
"""A model's own parser of a whole output. It gives None if the output cannot be parsed."""


def _json_calls(text: str) -> Iterator[Json]:
    """Objects or lists of them, one after another."""
    decoder = json.JSONDecoder(strict=False)  # models leave line breaks in strings
    while text := text.lstrip(" \t\r\n;,"):
        value, end = decoder.raw_decode(text)
        yield from value if isinstance(value, list) else [value]
        text = text[end:]


class _JsonWords(ast.NodeTransformer):
    """Reads JSON's `true`, `false` and `null` among Python's literals."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant({"true": True, "false": False, "null": None}[node.id])


def _python_calls(text: str) -> Iterator[Json]:
    """Calls with literal keyword arguments, in a list or one on each line. Nothing is run."""
    for statement in ast.parse(text).body:
        value = statement.value if isinstance(statement, ast.Expr) else None
        for call in value.elts if isinstance(value, ast.List) else [value]:
            if not isinstance(call, ast.Call) or call.args:
                raise ValueError("it is no call with keyword arguments")
            arguments = {each.arg: ast.literal_eval(_JsonWords().visit(each.value)) for each in call.keywords}
            yield {"name": ast.unparse(call.func), "arguments": arguments}


def _typed(value: str, schema: object) -> object:
    """A parameter that is written as bare text, as the type that the tool's schema gives it."""
    kind = schema.get("type", "string") if isinstance(schema, dict) else None
    try:
        return value if kind == "string" else json.loads(value.lower() if kind == "boolean" else value)
    except ValueError:
        return value


def _calls_in(text: str, functions: dict[str, Json]) -> Iterator[Json]:
    if found := _FENCED.fullmatch(text) or _NAMED.fullmatch(text):
        yield {"name": found[1], "arguments": found[2]}
    elif found := re.fullmatch(r"call:([\w.-]+)(\{.*)", text, re.DOTALL):
        yield {
            "name": found[1],
            "arguments": _GEMMA_PART.sub(lambda part: json_text(part[1] or part[2] or ""), found[2]),
        }
    elif found := _TAGGED.fullmatch(text):
        name, body = found[1] or found[3], found[2] or found[4] or ""
        if not (found[1] or body or name in functions):
            raise ValueError("it is a bare word")
        schemas = (functions.get(name, {}).get("parameters") or {}).get("properties") or {}
        pairs = [(pair[0] or pair[2], pair[1] or pair[3]) for pair in _PARAMETER.findall(body)]
        arguments = {key: _typed(value, schemas.get(key)) for key, value in pairs}
        yield {"name": name, "arguments": body if body.lstrip().startswith("{") else arguments}
    else:
        yield from (_json_calls if re.match(r"[\[\s]*\{", text) else _python_calls)(text)


def _parsed(text: str, functions: dict[str, Json]) -> tuple[ToolCall, ...]:
    try:
        return tuple(map(tool_call, _calls_in(text.strip(), functions)))
    except _UNPARSABLE:
        return ()


def parse_calls(answer: str, tools: Sequence[str]) -> ParsedCalls:
    """An answer with no marks, as Llama 3 writes it, counts as calls only if it starts as a call of one of `tools`."""
    functions = {function["name"]: function for function in (json.loads(tool)["function"] for tool in tools)}
    spans, rest = [span.strip() for span in _CALL.findall(answer)], _CALL.sub("", answer)
    if not spans:
        start = re.match(
            r'\s*(?:\[\s*|<function=|[\[\s]*\{(?:\s*"type":\s*"function",)?\s*"name":\s*")([\w.-]+)["(>]', answer
        )
        if not (start and start[1] in functions):
            return ParsedCalls(answer)
        spans, rest = [answer.strip()], ""
    calls = [_parsed(span, functions) for span in spans]
    malformed = tuple(span for span, found in zip(spans, calls, strict=True) if not found)
    return ParsedCalls(re.sub(_any_of(_AROUND), "", rest).strip(), sum(calls, ()), malformed)


def own_parser(tokenizer: Any) -> CallParser | None:
    """The parser of a tokenizer of transformers, if it has a `response_template`."""

    def parse(request: Generate, output: str) -> ParsedCalls | None:
        tools = [json.loads(tool) for tool in request.conversation.tools] if request.conversation else []
        try:
            message = tokenizer.parse_response(output, prefix="".join(request.context), tools=tools)
            calls = tuple(map(tool_call, message.get("tool_calls") or ()))
        except _UNPARSABLE:
            return None
        return ParsedCalls((message.get("content") or "").strip(), calls)

    return parse if getattr(tokenizer, "response_template", None) else None
