"""Finds where a model's chat template puts an answer, by rendering a short conversation and looking.

The generation prompt alone does not say: a template may have none, put a space after it, or open a thought in it.
"""

import json
from collections.abc import Callable, Sequence
from functools import cached_property

from evalq.errors import ModelError
from evalq.tasks.prompting.outputs import MARKS, THOUGHT_MARKS, open_mark
from evalq.tasks.requests import ChatOptions, Conversation, Turn

_QUESTION, _ANSWER = "evalq-question", "evalq-answer"


class ChatFormat:
    """One model's prompts for conversations. Likelihoods are always those of an answer with no thought before it."""

    def __init__(
        self,
        apply: Callable[..., str],
        system: str | None = None,
        thinking: bool = False,
        reasoning_effort: str | None = None,
    ) -> None:
        """`apply` is `Tokenizing.chat`."""
        self._apply, self._system, self._thinking, self._effort = apply, system, thinking, reasoning_effort
        prompt = self._render([_QUESTION])
        if system and system.strip() not in prompt:
            raise ModelError("The chat template drops the system prompt. Leave out --system.")
        self.opens_thought = bool(open_mark(prompt))
        """The generation prompt opens a thought even when none is asked for."""
        lead_in = self._lead_in(thinking=False)
        self.gap = lead_in[len(lead_in.rstrip(" ")) :]
        """The space before an answer. It is left to the model, as it is part of the answer's first token."""
        self._before_answer = lead_in.removesuffix(self.gap)

    def _render(self, turns: Sequence[Turn], thinking: bool = False, tools: tuple[str, ...] = ()) -> str:
        options = ChatOptions(system=self._system, thinking=thinking, reasoning_effort=self._effort, tools=tools)
        prompt = self._apply(turns, **{name: value for name, value in options.items() if value})
        if any(json.loads(tool)["function"]["name"] not in prompt for tool in tools):
            raise ModelError("The chat template drops the task's tools. Name a --tokenizer whose template has them.")
        first = Conversation(tuple(turns[:1])).transcript[0]
        if first.role in ("system", "developer") and not self._system and first.content.strip() not in prompt:
            raise ModelError("The chat template drops the task's system message. Put its text into the user's turn.")
        return prompt

    def _lead_in(self, thinking: bool) -> str:
        """What the template writes between its generation prompt and an answer."""
        prompt = self._render([_QUESTION], thinking).partition(_QUESTION)[2]
        if mark := open_mark(prompt):
            line_end = prompt[len(prompt.rstrip()) :]
            return line_end + THOUGHT_MARKS[mark] + 2 * line_end
        try:
            before, found, _ = self._render([_QUESTION, _ANSWER, "?"], thinking).partition(_ANSWER)
        except ModelError:  # it takes a single turn only
            return ""
        before = before.partition(_QUESTION)[2]
        return before[len(prompt) :] if found and before.startswith(prompt) else ""

    @cached_property
    def _before_output(self) -> str:
        if not (self._thinking or self.opens_thought):
            return self._before_answer
        lead_in = self._lead_in(self._thinking)
        thought = min((lead_in.index(mark) for mark in MARKS if mark in lead_in), default=None)
        return lead_in.rstrip(" ") if thought is None else lead_in[:thought].rstrip()

    def _split(self, turns: Sequence[Turn]) -> tuple[Sequence[Turn], str]:
        """The finished turns, and the start of the assistant's turn if there is one."""
        prefill = Conversation(tuple(turns)).prefill
        return (turns, "") if prefill is None else (turns[:-1], prefill)

    def to_score(self, turns: Sequence[Turn], tools: tuple[str, ...] = ()) -> str:
        """The prompt that an answer follows, after `gap` unless the assistant's turn has been started.

        A thought that the template opens is closed, empty.
        """
        turns, prefill = self._split(turns)
        return self._render(turns, tools=tools) + self._before_answer + (prefill and self.gap + prefill)

    def to_write(self, turns: Sequence[Turn], tools: tuple[str, ...] = ()) -> str:
        """The prompt from which the model writes, with a thought first if it was asked for one or always has one.

        An answer that has been started leaves no room for a thought, unless its start opens one.
        """
        finished, prefill = self._split(turns)
        if prefill and not open_mark(prefill):
            return self.to_score(turns, tools)
        prompt = self._render(finished, self._thinking or bool(prefill), tools)
        prompt += "" if prefill else self._before_output
        return prompt if open_mark(prompt) else prompt + prefill

    def conversation(self, turns: Sequence[Turn], tools: tuple[str, ...] = ()) -> Conversation:
        return Conversation(tuple(turns), self._system, self._thinking, self._effort, tools)
