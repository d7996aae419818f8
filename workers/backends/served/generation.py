"""One generation from a server, with every sampling value spelled out and the stops applied here."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from evalq.tasks.prompting.outputs import MARKS, open_mark, read_output
from evalq.tasks.requests import Conversation, FinishReason, Generate, Generated
from evalq.workers.backends.served.client import Client, Json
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
    thought: str | None
    prompt_tokens: int | None
    model: str | None
    build: str | None


def path_and_body(request: Generate, prompt: Prompt, fields: Fields) -> tuple[str, Json]:
    """What is not sent is left to the server's defaults, and those sample, or penalize repeats."""
    body: Json = {"messages": prompt.messages} if isinstance(prompt, Conversation) else {"prompt": prompt}
    body["max_completion_tokens" if fields == "reasoning" else "max_tokens"] = request.max_tokens
    body |= {"temperature": request.temperature} | ({"seed": request.seed} if request.temperature else {})
    is_open = fields in ("extended", "transformers")
    body |= {"top_p": request.top_p} if is_open or request.top_p != 1 else {}
    if is_open and isinstance(prompt, Conversation):
        body["chat_template_kwargs"] = prompt.template_options
    if fields == "transformers":
        sampling = {"do_sample": request.temperature > 0, "top_k": 0, "repetition_penalty": 1.0}
        body["generation_config"] = json.dumps(sampling)
    elif fields == "extended":
        body |= {"top_k": -1, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}
        body |= {} if isinstance(prompt, Conversation) else _special_tokens(request)
    return "/chat/completions" if isinstance(prompt, Conversation) else "/completions", body


def _special_tokens(request: Generate) -> Json:
    """Servers drop special tokens from their text. Those that end an answer or mark a thought must stay."""
    tags = _TAG.findall("".join((*request.stops, *(MARKS if request.conversation else ()))))
    if not (tags or request.keep_special):
        return {}
    shown = {"skip_special_tokens": False, "spaces_between_special_tokens": False, "preserved_tokens": tags}
    return shown | dict.fromkeys(("include_stop_str_in_output", "no_stop_trim"), request.keep_special)


def write(client: Client, request: Generate, prompt: Prompt, fields: Fields, **endings: object) -> Written:
    path, body = path_and_body(request, prompt, fields)
    body |= {name: value for name, value in endings.items() if value}
    reply = client.send(path, body, seconds=600 + request.max_tokens / 4)
    with client.reading():
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        message = choice["message"] if isinstance(prompt, Conversation) else {"content": choice["text"]}
        thought = message.get("reasoning") or message.get("reasoning_content")
        if (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
            thought = thought or _HIDDEN_THOUGHT
        matched = choice.get("stop_reason", choice.get("matched_stop", "unknown"))  # a string, for a stop string
        ended: FinishReason = "stop" if "stop" in body and isinstance(matched, str) else "eos"
        ended = "length" if choice.get("finish_reason") == "length" else ended
        if not isinstance(text := message.get("content") or "", str):
            raise TypeError("its content is no text")
    about = reply.get("model"), reply.get("system_fingerprint")
    return Written(text, ended, thought, usage.get("prompt_tokens"), *about)


def smallest_request(fields: Fields) -> Generate:
    """A model that must reason takes no temperature but 1, and answers a tiny limit with an error."""
    return Generate((), (), 16, temperature=1) if fields == "reasoning" else Generate((), (), 1)


def generate(
    client: Client, request: Generate, prompt: Prompt, fields: Fields, truncated: bool, end_tokens: Tokens = ()
) -> tuple[Generated, int | None]:
    """The response, and the server's count of the prompt's tokens.

    Stops go to the server only to save tokens. A chat endpoint gets none, as they would fire in a thought that it
    hides; nor does a request that must tell its stop from the end of the text.
    """
    thinks = (request.conversation and request.conversation.thinking) or open_mark("".join(request.context[-1:]))
    stops = () if thinks or request.keep_special or isinstance(prompt, Conversation) else request.stops[:_MAX_STOPS]
    written = write(client, request, prompt, fields, stop=stops, stop_token_ids=end_tokens)
    if written.ended == "stop" and not read_output(request, written.text + stops[0], None).finish_reason:
        # It stopped inside a thought, or before any text.
        written = write(client, request, prompt, fields, stop_token_ids=end_tokens)
    response = read_output(request, written.text, written.ended, thought=written.thought, truncated=truncated)
    return response, written.prompt_tokens
