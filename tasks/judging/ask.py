"""Asks a judge its questions. A reply without a readable verdict is asked for once more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from evalq.tasks.judging import prompts
from evalq.tasks.judging.grading import Question
from evalq.tasks.prompting.chat import ChatFormat
from evalq.tasks.requests import Generate, Generated, Request, Response, Tokenizing

Stream = Callable[[Sequence[Request]], Iterator[tuple[int, Response]]]
_TOO_LONG = Generated("", None, truncated=True)
_LEAST_ROOM, _KEPT_CHARACTERS = 32, 2000


def ask(
    judge: Tokenizing, stream: Stream, questions: Sequence[Question], temperature: float
) -> Iterator[tuple[str, Generated]]:
    """Yields each question's key and the judge's reply, as they finish. A prompt is never cut to fit."""
    chat = ChatFormat(judge.chat)

    def request(question: Question, *more: str) -> Generate | None:
        prompt = chat.to_write(turns := [question.prompt, *more])
        if judge.count((prompt,)) + _LEAST_ROOM > judge.length:
            return None
        return Generate(
            (prompt,), (), question.max_tokens, temperature=temperature, conversation=chat.conversation(turns)
        )

    def replies(asked: Sequence[tuple[Question, Generate | None]]) -> Iterator[tuple[Question, Generated]]:
        yield from ((question, _TOO_LONG) for question, each in asked if each is None)
        possible = [(question, each) for question, each in asked if each]
        for at, reply in stream([each for _, each in possible]):
            assert isinstance(reply, Generated)
            yield possible[at][0], _TOO_LONG if reply.truncated else reply

    unread: dict[Question, Generated] = {}
    for question, reply in replies([(question, request(question)) for question in questions]):
        if reply.truncated or prompts.verdict_in(reply, question.verdicts):
            yield question.key, replace(reply, thought=None)
        else:
            unread[question] = reply
    again = [
        (each, request(each, first.text[:_KEPT_CHARACTERS].strip() or "…", prompts.REMINDER))
        for each, first in unread.items()
    ]
    for question, reply in replies(again):
        # The first reply's reasons are kept, but none of its verdicts may be read in place of the second's.
        reasons = unread[question].text.strip() + ("" if "grade" in reply.text.lower() else "\n\nGRADE:")
        yield question.key, replace(reply, text=f"{reasons}\n\n{reply.text}".strip(), thought=None, truncated=False)
