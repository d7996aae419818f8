"""Prompts for a server that takes only text: cut to the context length here, and checked for a cut made there."""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter

from evalq.errors import ModelError
from evalq.tasks.requests import Conversation
from evalq.workers.backends.served.client import Client, RefusedRequestError
from evalq.workers.backends.served.generation import Fields, smallest_request, write

TextPrompt = str | Conversation

_OPEN_TURN = "«assistant»\n"
_PADDING = "one two three four five six\n"


def transcript(prompt: TextPrompt) -> str:
    """What stands for a chat whose template only the server knows."""
    if isinstance(prompt, str):
        return prompt
    turns = (
        f"«{each.role}»\n{each.content}{''.join(f'{call.name}({call.arguments})' for call in each.tool_calls)}\n"
        for each in prompt.transcript
    )
    return "".join([*(f"«tool»\n{tool}\n" for tool in prompt.tools), *turns, _OPEN_TURN])


def is_transcript(context: tuple[str, ...]) -> bool:
    return "".join(context[-1:]).endswith(_OPEN_TURN)


def _shortened(prompt: TextPrompt, characters: int) -> TextPrompt:
    """Without its first characters. A chat loses whole exchanges before it loses any of its last turn."""
    if isinstance(prompt, str):
        return prompt[characters:]
    turns = prompt.transcript[prompt.system is not None :]
    while characters > 0 and len(turns) > 2:
        characters, turns = characters - len(turns[0].content + turns[1].content), turns[2:]
    return replace(prompt, turns=(replace(turns[0], content=turns[0].content[max(characters, 0) :]), *turns[1:]))


def fitted(prompt: TextPrompt, room: int, count: Callable[[TextPrompt], int]) -> TextPrompt:
    """As much of the prompt's end as has at most `room` tokens."""
    if count(prompt) <= room:
        return prompt
    turns = () if isinstance(prompt, str) else prompt.transcript[prompt.system is not None :]
    cuts = range(len(prompt if isinstance(prompt, str) else "".join(turn.content for turn in turns)) - 1)
    return _shortened(prompt, bisect_left(cuts, True, key=lambda cut: count(_shortened(prompt, cut)) <= room))


def cut_in_silence(client: Client, tokens: int) -> ModelError:
    return ModelError(
        f"{client.url} cut a prompt to {tokens:,} tokens without an error. Raise the server's context length, or give "
        "a --max-length well below that."
    )


class CutCheck:
    """Finds out whether a server cuts long prompts without saying so, at the cost of a request for each new longest.

    A prompt that was cut has the most tokens that the server counts, or else, if whole messages were dropped, is the
    longest as text. With more words in front, such a prompt gets no higher count.
    """

    def __init__(self, client: Client, fields: Fields) -> None:
        self._client, self._fields = client, fields
        self._sent: list[tuple[int, int, TextPrompt]] = []
        self._whole = [0, 0]
        """The most tokens, and the most characters, that the server is known to read."""

    def note(self, prompt: TextPrompt, tokens: int) -> None:
        self._sent.append((tokens, len(transcript(prompt)), prompt))

    def run(self) -> None:
        sent = [self._sent.pop() for _ in range(len(self._sent))]  # other threads go on adding to it
        for measure in (0, 1) if sent else ():
            tokens, characters, prompt = longest = max(sent, key=itemgetter(measure))
            if longest[:2][measure] > self._whole[measure]:
                self._check(prompt, tokens)
                self._whole = [max(self._whole[0], tokens), max(self._whole[1], characters)]

    def _check(self, prompt: TextPrompt, tokens: int) -> None:
        if isinstance(prompt, str):
            padded: TextPrompt = _PADDING + prompt
        else:
            first, *rest = prompt.transcript[prompt.system is not None :]
            padded = replace(prompt, turns=(replace(first, content=_PADDING + first.content), *rest))
        with suppress(RefusedRequestError):  # a server that refuses a long prompt has cut none
            counted = write(self._client, smallest_request(self._fields), padded, self._fields).prompt_tokens
            if counted is not None and counted <= tokens:
                self._sent.clear()
                raise cut_in_silence(self._client, tokens)
