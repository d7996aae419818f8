"""Joins demonstrations and an instance into a prompt that fits the context length."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from evalq.tasks.prompting.chat import ChatFormat
from evalq.tasks.prompting.conversations.messages import read_messages
from evalq.tasks.requests import Conversation, Message, Tokenizing, Turn
from evalq.tasks.text.definition import GENERATING, Demonstration, Example, TextDefinition


def header_of(definition: TextDefinition, example: Example) -> str:
    return definition.header if example.header is None else example.header


_BARE = Example("", ())


def joined(definition: TextDefinition, header: str, shown: Sequence[Demonstration], context: str) -> str:
    return header + definition.separator.join([*map("".join, shown), context])


def _turns(example: Example, header: str, shown: Sequence[Demonstration], context: str) -> list[Turn]:
    first, *rest = [*(turn for question, answer in shown for turn in (question, answer.strip())), context]
    turns: Sequence[Turn] = read_messages(json.loads(example.messages)) if example.messages else [header + first, *rest]
    has_system = isinstance(turns[0], Message) and turns[0].role in ("system", "developer")
    return [Message("system", example.system), *turns[has_system:]] if example.system else list(turns)


class Prompter:
    """Writes one benchmark's prompts for one model."""

    def __init__(self, definition: TextDefinition, model: Tokenizing, chat: ChatFormat | None) -> None:
        self._definition, self._model, self._chat = definition, model, chat
        bare = self._count(_BARE, "", [], "?")
        self._size = cache(lambda demonstration: self._count(_BARE, "", [demonstration], "?") - bare)

    def _render(
        self, example: Example, header: str, shown: Sequence[Demonstration], context: str, *, writes: bool
    ) -> str:
        if self._chat is None:
            return joined(self._definition, header, shown, context)
        render = self._chat.to_write if writes else self._chat.to_score
        return render(_turns(example, header, shown, context), example.tools)

    def _count(self, example: Example, header: str, shown: Sequence[Demonstration], context: str) -> int:
        writes = self._definition.shape in GENERATING
        return self._model.count((self._render(example, header, shown, context, writes=writes),))

    def continuation(self, target: str) -> str:
        """A target as it follows its prompt. In a chat, the template decides whether a space comes first."""
        return self._chat.gap + target.removeprefix(self._definition.gap) if self._chat else target

    def fit(self, example: Example, shown: Sequence[Demonstration], room: int) -> Sequence[Demonstration]:
        """As many of the demonstrations as leave the example's prompts within `room` tokens."""
        header, contexts = header_of(self._definition, example), example.contexts or (example.context,)

        def count(shots: int) -> int:
            return max(self._count(example, header, shown[:shots], context) for context in contexts)

        shots = len(shown)
        if shots and self._definition.overflow == "drop":
            # Counts of the pieces give a close guess. Tokens can merge at the joins, so whole prompts decide.
            shots = bisect_right(list(accumulate(map(self._size, shown))), room - count(0))
            while shots < len(shown) and count(shots + 1) <= room:
                shots += 1
            while shots and count(shots) > room:
                shots -= 1
        return shown[:shots]

    def to_score(self, example: Example, shown: Sequence[Demonstration]) -> list[str]:
        """The prompt that each of the example's targets follows."""
        header, contexts = header_of(self._definition, example), example.contexts or (example.context,)
        prompts = [self._render(example, header, shown, context, writes=False) for context in contexts]
        return prompts if example.contexts else prompts * len(example.targets)

    def to_write(self, example: Example, shown: Sequence[Demonstration]) -> tuple[str, Conversation | None]:
        """The prompt from which the model writes, and in a chat the conversation that it stands for."""
        parts = example, header_of(self._definition, example), shown, example.context
        conversation = self._chat.conversation(_turns(*parts), example.tools) if self._chat else None
        return self._render(*parts, writes=True), conversation
