"""One generation from a server, with every sampling value spelled out and the stops applied here."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from evalq.tasks.prompting.conversations.calls import CALL_MARKS, CallParser, ParsedCalls
from evalq.tasks.prompting.conversations.messages import tool_call
from evalq.tasks.prompting.outputs import MARKS, open_mark, read_output, with_calls
from evalq.tasks.requests import Conversation, FinishReason, Generate, Generated
from evalq.workers.backends.served.client import Client, Json
from evalq.workers.backends.served.failures import BlockedError, OutOfTokensError, ending_of
from evalq.workers.engine.tokenizing.tokens import Tokens

Fields = Literal["extended", "transformers", "standard", "reasoning"]
"""Which fields a server takes: those of vLLM, SGLang and llama-server; those of `transformers serve`; OpenAI's alone;
or those of OpenAI's reasoning models. A probe tries them in this order, as strict servers refuse what they do not know.
"""
Prompt = str | Tokens | Conversation

_MAX_STOPS = 4  # OpenAI's and vLLM's limit
_TAG = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")  # what special tokens look like
_HIDDEN_THOUGHT = "(the server does not show it)"


@dataclass(frozen=True)
class Written:
    """A server's reply, before stops are applied."""

    text: str
    ended: FinishReason
    thought: str | None = None
    prompt_tokens: int | None = None
    model: str | None = None
    build: str | None = None
    tokens: int | None = None
    calls: ParsedCalls | None = None
    """If the server has parsed any."""
    blocked_because: str | None = None


def path_and_body(request: Generate, prompt: Prompt, fields: Fields) -> tuple[str, Json]:
    """What is not sent is left to the server's defaults, and those sample, or penalize repeats."""
    body: Json = {"messages": prompt.messages} if isinstance(prompt, Conversation) else {"prompt": prompt}
    body["max_completion_tokens" if fields == "reasoning" else "max_tokens"] = request.max_tokens
    body |= {"temperature": request.temperature} | ({"seed": request.seed} if request.temperature else {})
    is_open = fields in ("extended", "transformers")
    body |= {"top_p": request.top_p} if is_open or request.top_p != 1 else {}
    body |= {"presence_penalty": request.presence_penalty} if request.presence_penalty else {}
    if isinstance(prompt, Conversation):
        body |= {"chat_template_kwargs": prompt.template_options} if is_open else {}
        body |= {"reasoning_effort": prompt.reasoning_effort} if prompt.reasoning_effort else {}
        body |= {"tools": list(map(json.loads, prompt.tools))} if prompt.tools else {}
    if fields == "transformers":
        sampling = {"do_sample": request.temperature > 0, "top_k": request.top_k, "repetition_penalty": 1.0}
        body["generation_config"] = json.dumps(sampling)
    elif fields == "extended":
        body |= {"top_k": request.top_k or -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}
        body |= {"presence_penalty": request.presence_penalty, "frequency_penalty": 0}
        body |= {} if isinstance(prompt, Conversation) else _special_tokens(request)
    return "/chat/completions" if isinstance(prompt, Conversation) else "/completions", body


def _special_tokens(request: Generate) -> Json:
    """Servers drop special tokens from their text. Those that end an answer or mark a thought must stay."""
    tags = _TAG.findall("".join((*request.stops, *(MARKS if request.conversation else ()))))
    tags += CALL_MARKS if request.has_tools else ()
    if not (tags or request.keep_special):
        return {}
    shown = {"skip_special_tokens": False, "spaces_between_special_tokens": False, "preserved_tokens": tags}
    return shown | dict.fromkeys(("include_stop_str_in_output", "no_stop_trim"), request.keep_special)


def _texts(content: Any) -> tuple[str, str]:
    """The answer and the thought in a message's content, which may be a list of chunks."""
    if content is None or isinstance(content, str):
        return content or "", ""
    chunks = [{"text": chunk} if isinstance(chunk, str) else chunk for chunk in content]
    thoughts = [chunk for chunk in chunks if chunk.get("type") in ("thinking", "reasoning")]
    thought = "".join(_texts(chunk.get(chunk["type"]) or chunk.get("text"))[0] for chunk in thoughts)
    return "".join(chunk.get("text") or "" for chunk in chunks if chunk not in thoughts), thought


def _calls(text: str, given: list[Json]) -> ParsedCalls:
    calls, malformed = [], []
    for call in given:
        try:
            calls.append(tool_call(call))
        except ValueError:
            malformed.append(json.dumps(call.get("function", call), ensure_ascii=False))
    return ParsedCalls(text.strip(), tuple(calls), tuple(malformed))


def write(client: Client, request: Generate, prompt: Prompt, fields: Fields, **endings: object) -> Written:
    path, body = path_and_body(request, prompt, fields)
    body |= {name: value for name, value in endings.items() if value}
    try:
        reply = client.send(path, body, seconds=600 + request.max_tokens / 4)
    except BlockedError as error:
        return Written("", "blocked", blocked_because=str(error))
    except OutOfTokensError:
        return Written("", "length", _HIDDEN_THOUGHT, tokens=request.max_tokens)
    with client.reading():
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        message = choice.get("message") or {"content": choice.get("text")}
        (text, thought), ended = _texts(message.get("content")), ending_of(choice) or "eos"
        thought = thought or message.get("reasoning") or message.get("reasoning_content") or ""
        if (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
            thought = thought or _HIDDEN_THOUGHT
        matched = choice.get("stop_reason", choice.get("matched_stop", "unknown"))  # a string, for a stop string
        ended = "stop" if ended == "eos" and "stop" in body and isinstance(matched, str) else ended
        given = message.get("tool_calls") or list(filter(None, [message.get("function_call")]))
        calls = _calls(text, given or [{}]) if given or ended == "tool_calls" else None
        blocked = (
            str(message.get("refusal") or choice.get("finish_reason") or "no message") if ended == "blocked" else None
        )
    about = reply.get("model"), reply.get("system_fingerprint"), usage.get("completion_tokens")
    return Written(text, ended, thought, usage.get("prompt_tokens"), *about, calls, blocked)


def smallest_request(fields: Fields) -> Generate:
    """A model that must reason takes no temperature but 1, and answers a tiny limit with an error."""
    return Generate((), (), 16, temperature=1) if fields == "reasoning" else Generate((), (), 1)


def generate(
    client: Client,
    request: Generate,
    prompt: Prompt,
    fields: Fields,
    truncated: bool,
    end_tokens: Tokens = (),
    call_parser: CallParser | None = None,
) -> tuple[Generated, Written]:
    """The response, and the reply that it was read from.

    Stops go to the server only to save tokens. A chat endpoint gets none, as they would fire in a thought that it
    hides; nor does a request that must tell its stop from the end of the text.
    """
    thinks = (request.conversation and request.conversation.thinking) or open_mark("".join(request.context[-1:]))
    whole = thinks or request.keep_special or request.has_tools or isinstance(prompt, Conversation)
    stops = () if whole else request.stops[:_MAX_STOPS]
    written = write(client, request, prompt, fields, stop=stops, stop_token_ids=end_tokens)
    if written.ended == "stop" and not read_output(request, written.text + stops[0], None).finish_reason:
        # It stopped inside a thought, or before any text.
        written = write(client, request, prompt, fields, stop_token_ids=end_tokens)
    if written.ended == "blocked":
        return Generated("", None, truncated, "blocked", blocked_because=written.blocked_because, tokens=0), written
    response = read_output(
        request, written.text, written.ended, thought=written.thought, truncated=truncated, call_parser=call_parser
    )
    response = with_calls(response, replace(written.calls, text=response.text.strip())) if written.calls else response
    return replace(response, tokens=written.tokens), written
