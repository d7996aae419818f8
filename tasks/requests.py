"""What a benchmark may ask of a model. The engine imports this module, so it needs only the standard library.

A context is a tuple of parts that are tokenized one by one: a table's rows, or a text prompt as a single part.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypedDict, Unpack

from evalq.errors import ModelError

FinishReason = Literal["stop", "eos", "length", "tool_calls", "blocked"]
"""A stop string, the end of the model's text or turn, the limit, calls of tools, or a server's filter or refusal."""
Role = Literal["system", "developer", "user", "assistant", "tool"]


@dataclass(frozen=True)
class ToolCall:
    """A call of a function, made by the model or by the assistant earlier in a conversation."""

    name: str
    arguments: str
    """A JSON object, as text, so that a call can be hashed and keeps the order of its arguments when stored."""
    id: str | None = None
    """What a tool's result refers to. A model's own calls have none, so they are equal on every back end."""

    def as_json(self) -> dict[str, Any]:
        """The name and the arguments as a dict, which is what scorers and chat templates read."""
        return {"name": self.name, "arguments": json.loads(self.arguments)}

    def as_text(self) -> str:
        """As a transcript and a judge's prompt show it."""
        return f"(calls {self.name} with {self.arguments})"


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: Role
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    name: str | None = None

    def as_json(self) -> dict[str, Any]:
        """The message in OpenAI's form, which `read_messages` reads back."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.tool_calls
        ]
        optional = {"tool_calls": calls, "tool_call_id": self.tool_call_id, "name": self.name}
        return {"role": self.role, "content": self.content} | {key: value for key, value in optional.items() if value}


Turn = Message | str
"""A bare text is the assistant's turn if it follows the user's, and else the user's."""


class ChatOptions(TypedDict, total=False):
    """The fields of a `Conversation` besides its turns."""

    system: str | None
    thinking: bool
    reasoning_effort: str | None
    tools: tuple[str, ...]


@dataclass(frozen=True)
class Conversation:
    """A chat before its template is applied. If the last turn is the assistant's, the model continues that turn."""

    turns: tuple[Turn, ...]
    system: str | None = None
    """It takes the place of a system message that opens `turns`."""
    thinking: bool = False
    reasoning_effort: str | None = None
    tools: tuple[str, ...] = ()
    """Each is a tool in OpenAI's form, as JSON text."""

    @property
    def template_options(self) -> dict[str, Any]:
        """The template's variables. Most know thinking as `enable_thinking`, and DeepSeek V3.1's as `thinking`."""
        options = {"enable_thinking": True, "thinking": True} if self.thinking else {"enable_thinking": False}
        return options | ({"reasoning_effort": self.reasoning_effort} if self.reasoning_effort else {})

    @property
    def transcript(self) -> tuple[Message, ...]:
        """Every turn with its role, the system prompt first."""
        found: list[Message] = []
        for turn in self.turns:
            follows_user = bool(found) and found[-1].role == "user"
            found.append(Message("assistant" if follows_user else "user", turn) if isinstance(turn, str) else turn)
        if self.system is None:
            return tuple(found)
        return Message("system", self.system), *found[found[0].role in ("system", "developer") :]

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The transcript in OpenAI's form."""
        return [message.as_json() for message in self.transcript]

    @property
    def prefill(self) -> str | None:
        """The start of the assistant's turn, if the conversation ends with one."""
        last = self.transcript[-1]
        return last.content if last.role == "assistant" else None


@dataclass(frozen=True)
class Score:
    """The log-probability of `continuation` after the context."""

    context: tuple[str, ...]
    continuation: str


@dataclass(frozen=True)
class ScoreText:
    """The log-probability of all of `text`, which follows `before` in a stream that is cut into disjoint windows."""

    text: str
    before: tuple[str, ...] = ()
    full_last_window: bool = False
    """The last window reads as many earlier tokens as fit, as lm-eval's rolling windows do."""


@dataclass(frozen=True)
class Generate:
    """Text after the context, up to a stop string, end-of-text or a limit. `outputs.read_output` has the rules."""

    context: tuple[str, ...]
    stops: tuple[str, ...]
    max_tokens: int
    """Of thought and answer together."""
    reserve: int = 1
    """Tokens of the context length kept free for output, at the cost of the start of a long context."""
    beams: int = 1
    max_characters: int | None = None
    skip_blank: bool = False
    """Stop strings count only after some text."""
    keep_special: bool = False
    """Special tokens, end-of-text included, appear in the output."""
    keep_thought: bool = False
    """A thought is text like any other, because the task's own stops or patterns look for its marks."""
    temperature: float = 0.0
    """0 is greedy."""
    top_p: float = 1.0
    seed: int = 0
    """Below 2**31, and different for each instance and sample: a request gives one sample."""
    conversation: Conversation | None = None
    """What the context was rendered from, for a back end that takes messages."""
    top_k: int = 0
    """Only this many of the likeliest tokens can be sampled, before `top_p` applies. 0 is all of them."""
    presence_penalty: float = 0.0
    """Taken from the logit of every token that the output already holds, before the temperature. Also when greedy."""

    @property
    def has_tools(self) -> bool:
        """Whether the output may hold calls. It is then decoded with its special tokens, less the one that ends it."""
        return bool(self.conversation and self.conversation.tools)


@dataclass(frozen=True)
class Scored:
    """The log-probability that a model gave for a `Score` or a `ScoreText`."""

    logprob: float
    tokens: int
    greedy: bool
    """Every token was the model's first choice."""
    last_greedy: bool
    predicted: str
    """What the model would write, up to the first token that is not the continuation's. Empty for `ScoreText`."""
    truncated: bool = False


@dataclass(frozen=True)
class Generated:
    """What a model wrote for a `Generate`. A server's own failure is never one."""

    text: str
    """The answer: the output without its thought, its tool calls and its stop string."""
    stop: str | None
    """The stop string that ended it, if one did."""
    truncated: bool = False
    finish_reason: FinishReason | None = None
    """None from a back end that does not say."""
    thought: str | None = None
    unfinished_thought: bool = False
    """The output ended inside its thought, so there is no answer."""
    tool_calls: tuple[ToolCall, ...] = ()
    malformed_calls: tuple[str, ...] = ()
    """The text of each call that could not be parsed."""
    blocked_because: str | None = None
    """What the server said, if the finish reason is `blocked`. The text is then empty."""
    tokens: int | None = field(default=None, compare=False)
    """How many were written, thought included. None from a back end that does not count them."""


@dataclass(frozen=True)
class Unscored:
    """The response to a `Score` from a model with no log-probabilities. A task that needs them is refused."""


Request = Score | ScoreText | Generate
Response = Scored | Generated | Unscored


class RequestFailedError(ModelError):
    """A model cannot answer one request, though it answers others. The caller names the request's instance."""

    def __init__(self, reason: str, request: Request) -> None:
        super().__init__(reason)
        self.request = request


class Tokenizing(Protocol):
    """As much of a model as is needed to fit a prompt to it."""

    @property
    def length(self) -> int:
        """The most tokens that the model reads at once."""

    def count(self, context: tuple[str, ...]) -> int:
        """Tokens in a context, with the BOS token if the tokenizer adds one."""

    def is_token(self, text: str) -> bool:
        """Whether the vocabulary holds `text` as one token."""

    def chat(self, turns: Sequence[Turn], **options: Unpack[ChatOptions]) -> str:
        """A `Conversation` in the chat template, with the generation prompt. Options are passed only when set."""


class Model(Tokenizing, Protocol):
    """A loaded model."""

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        """Answer in order. An input longer than `window` loses its start, less the BOS token if `keep_start`."""
