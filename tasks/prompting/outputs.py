"""Splits what a model wrote into its thought and its answer, and ends the answer at a stop string.

Every back end reads its outputs here, so that a stop or a pattern never fires inside a thought on any of them.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from evalq.tasks.prompting.conversations.calls import CallParser, ParsedCalls, parse_calls
from evalq.tasks.requests import FinishReason, Generate, Generated

THOUGHT_MARKS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Magistral
    "<seed:think>": "</seed:think>",  # Seed-OSS
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
    "<thought>": "</thought>",  # Gemma 4 through an API, EXAONE
    "◁think▷": "◁/think▷",  # Kimi
}
"""What opens a thought, and what closes it. Some are special tokens, which a back end must not drop."""
MARKS = (*THOUGHT_MARKS, *THOUGHT_MARKS.values())


def open_mark(prompt: str) -> str:
    """The mark with which a prompt ends if it leaves the model inside a thought, or else nothing."""
    end = prompt.rstrip()
    return next((mark for mark in THOUGHT_MARKS if end.endswith(mark)), "")


def keeps_thought(definition: Mapping[str, object]) -> bool:
    """Whether a task's own stops or patterns look for a thought's marks, and so need the output whole."""
    rules = repr([definition.get(name) for name in ("stops", "match", "flexible_match")]).replace("\\", "")
    return any(mark in rules for mark in MARKS)


def split_thought(text: str, prompt: str = "") -> tuple[str | None, str | None]:
    """An output's thought and its answer, which is None if the thought never ends.

    A closing mark alone counts too, as a server's template may have opened the thought.
    """
    written = (open_mark(prompt) + text).lstrip()
    for opening, closing in THOUGHT_MARKS.items():
        thought, closed, answer = written.removeprefix(opening).partition(closing)
        if closed or written.startswith(opening):
            return thought.strip(), _after_thought(answer) if closed else None
    if written.startswith("analysis") and "assistantfinal" in written:  # gpt-oss without its special tokens
        thought, _, answer = written.removeprefix("analysis").partition("assistantfinal")
        return thought.strip(), _after_thought(answer)
    if re.match(r"analysis[A-Z]", written):
        return written.removeprefix("analysis").strip(), None
    return None, text


def _after_thought(answer: str) -> str:
    """Without the blank lines or the one space that follow a thought. An indent is kept, as code needs it."""
    return re.sub(r"\A(?:\s*\n| (?! ))", "", answer) if answer.strip() else ""


def _calls(request: Generate, text: str, answer: str, own_parser: CallParser | None) -> ParsedCalls:
    """The calls in `answer`, which is what follows the thought in `text`."""
    assert request.conversation
    own = own_parser(request, text) if own_parser else None
    if own and own.calls:
        return own
    usual = parse_calls(answer, request.conversation.tools)
    return usual if own or not own_parser or usual.calls or usual.malformed else ParsedCalls("", (), (answer,))


def read_output(
    request: Generate,
    text: str,
    ended: FinishReason | None,
    *,
    thought: str | None = None,
    truncated: bool = False,
    call_parser: CallParser | None = None,
) -> Generated:
    """The response that `text` makes, whether or not stops were applied to it.

    `ended` is why the writing ended. With None it is still going on, and so must end if the response has a
    `finish_reason`. `thought` is for a server that has taken the thought out of `text` itself. A model that was given
    tools writes to its end, as a stop string could fall before or inside a call.
    """
    if thought:
        thought, answer = thought.strip(), _after_thought(text) or (None if ended == "length" else "")
    else:
        thought, answer = (None, text) if request.keep_thought else split_thought(text, "".join(request.context[-1:]))
    if answer is None:
        return Generated("", None, truncated, ended, thought, unfinished_thought=True)
    response = Generated(answer, None, truncated, ended, thought or None)
    if request.has_tools:
        if not ended:
            return response
        found = _calls(request, text, answer, call_parser)
        if found.calls or found.malformed:
            return with_calls(response, found)
    if not ended and answer.strip() and any(mark.startswith(answer.lstrip()) for mark in THOUGHT_MARKS):
        return response  # this may yet open a thought
    start = len(answer) - len(answer.lstrip()) if request.skip_blank else 0
    if stops := [(at, stop) for stop in request.stops if (at := answer.find(stop, start)) >= 0]:
        at, stop = min(stops)
        return replace(response, text=answer[:at], stop=stop, finish_reason="stop")
    # The bytes of an unfinished character show as replacement marks, and do not count.
    too_long = request.max_characters is not None and len(answer.rstrip("\ufffd")) > request.max_characters
    return replace(response, finish_reason="length") if too_long and not ended else response


def with_calls(response: Generated, found: ParsedCalls) -> Generated:
    """A response that ends in calls. One that reached the limit still says so, as a call may have been lost there."""
    ended: FinishReason = "length" if response.finish_reason == "length" else "tool_calls"
    return replace(
        response,
        text=found.text,
        stop=None,
        finish_reason=ended,
        tool_calls=found.calls,
        malformed_calls=found.malformed,
    )
