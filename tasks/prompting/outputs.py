"""Splits what a model wrote into its thought and its answer, and ends the answer at a stop string.

Every back end reads its outputs here, so that a stop or a pattern never fires inside a thought on any of them.
"""

from collections.abc import Mapping

from evalq.tasks.requests import FinishReason, Generate, Generated

THOUGHT_MARKS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",  # Magistral
    "<seed:think>": "</seed:think>",  # Seed-OSS
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",  # gpt-oss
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


def _split(request: Generate, text: str) -> tuple[str | None, str | None]:
    """The thought and the answer. A closing mark alone counts too, as a server's template may have opened it."""
    if request.keep_thought:
        return None, text
    written = (open_mark("".join(request.context[-1:])) + text).lstrip()
    for opening, closing in THOUGHT_MARKS.items():
        thought, closed, answer = written.removeprefix(opening).partition(closing)
        if closed or written.startswith(opening):
            return thought.strip(), answer.lstrip() if closed else None
    return None, text


def read_output(
    request: Generate, text: str, ended: FinishReason | None, *, thought: str | None = None, truncated: bool = False
) -> Generated:
    """The response that `text` makes, whether or not stops were applied to it.

    `ended` is why the writing ended. With None it is still going on, and so must end if the response has a
    `finish_reason`. `thought` is for a server that has taken the thought out of `text` itself.
    """
    if thought:
        thought, answer = thought.strip(), text.lstrip() or (None if ended == "length" else "")
    else:
        thought, answer = _split(request, text)
    if answer is None:
        return Generated("", None, truncated, ended, thought, unfinished_thought=True)
    thought = thought or None
    if not ended and answer.strip() and any(mark.startswith(answer.lstrip()) for mark in THOUGHT_MARKS):
        return Generated(answer, None, truncated, None, thought)  # this may yet open a thought
    start = len(answer) - len(answer.lstrip()) if request.skip_blank else 0
    if stops := [(at, stop) for stop in request.stops if (at := answer.find(stop, start)) >= 0]:
        at, stop = min(stops)
        return Generated(answer[:at], stop, truncated, "stop", thought)
    # The bytes of an unfinished character show as replacement marks, and do not count.
    too_long = request.max_characters is not None and len(answer.rstrip("\ufffd")) > request.max_characters
    return Generated(answer, None, truncated, ended or ("length" if too_long else None), thought)
