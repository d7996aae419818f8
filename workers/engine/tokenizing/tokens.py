"""Text to tokens and back, with one BOS token at most and shared text tokenized once."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from evalq.tasks.prompting.conversations.calls import own_parser
from evalq.tasks.prompting.outputs import MARKS
from evalq.tasks.requests import Conversation, Generate
from evalq.workers.engine.tokenizing import chat

Tokens = tuple[int, ...]

_OVERLAP = 256  # characters of shared text that are tokenized again, to find where two encodings agree
_AGREEMENT = 8  # tokens
_SPARE = 4096  # tokens read beyond the context length, since a text's first ones depend on where it was cut


def common_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the common start. Halving compares slices, which is far quicker than comparing items."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


@dataclass(frozen=True)
class _Splice:
    """A text that starts with `head` encodes to `tokens`, then the encoding of the rest from token `skip` on.

    That holds if the rest's encoding starts with `probe`, which reaches past `skip`.
    """

    head: str
    tokens: Tokens
    probe: Tokens
    skip: int


class Tokenizer:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._anchor = self._whole("a")
        marked = tuple(tokenizer.encode("a"))
        at = next((at for at in range(len(marked)) if marked[at:][: len(self._anchor)] == self._anchor), 0)
        self.start: Tokens = marked[:at]
        """What the tokenizer puts before a text."""
        self.end: Tokens = marked[at + len(self._anchor) :]
        fallback = next((t for t in (tokenizer.bos_token_id, tokenizer.eos_token_id) if t is not None), 0)
        self.empty: Tokens = self.start or (fallback,)
        """What stands for no context."""
        self._anchor_length = {keep: len(self._decode(self._anchor, keep)) for keep in (False, True)}
        self._last: tuple[str, Tokens] = ("", ())
        self._splice: _Splice | None = None
        self._splicing = threading.Lock()
        self.encode = lru_cache(maxsize=1024)(self._encode)
        self.call_parser = own_parser(tokenizer)
        self._token_text = cache(lambda token: self.decode([token], keep_special=True))
        self._special_text = cache(self._find_special_text)

    def _whole(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _encode(self, text: str) -> Tokens:
        if len(text) < 3 * _OVERLAP:
            return self._whole(text)
        with self._splicing:
            return self._spliced(text)

    def _spliced(self, text: str) -> Tokens:
        if not (self._splice and text.startswith(self._splice.head)):
            self._splice = self._find_splice(text)
        if splice := self._splice:
            rest = self._whole(text[len(splice.head) :])
            if rest[: len(splice.probe)] == splice.probe:
                return splice.tokens + rest[splice.skip :]
            self._splice = None
        self._last = text, self._whole(text)
        return self._last[1]

    def _find_splice(self, text: str) -> _Splice | None:
        last, tokens = self._last
        cut = common_length(last, text) - _OVERLAP
        if cut < _OVERLAP:
            return None
        rest = self._whole(last[cut:])
        agreeing = common_length(tokens[::-1], rest[::-1])
        if agreeing < _AGREEMENT:
            return None
        skip = len(rest) - agreeing
        return _Splice(last[:cut], tokens[:-agreeing], rest[: skip + _AGREEMENT], skip)

    def tail(self, parts: Sequence[str], length: int) -> Sequence[str]:
        """An end of a context that has the same last `length` tokens, so that a huge one is not tokenized whole."""
        characters = 16 * (length + _SPARE)
        while sum(map(len, parts)) > characters:
            kept, room = [], characters
            for part in reversed(parts):
                kept.append(part[-room:])
                if (room := room - len(part)) <= 0:
                    break
            if len(self.context(kept[::-1])) > length + _SPARE:
                return kept[::-1]
            characters *= 4
        return parts

    def context(self, parts: Sequence[str]) -> Tokens:
        tokens: list[int] = []
        for part in parts:
            tokens += self.encode(part)
        return tuple(tokens) if tuple(tokens[: len(self.start)]) == self.start else (*self.start, *tokens)

    def pair(self, parts: Sequence[str], continuation: str) -> tuple[Tokens, int]:
        """The tokens of context and continuation as one text, and how many of them are context.

        Space at the end of the context, and a token that spans the join, belong to the continuation.
        """
        *earlier, last = parts or ("",)
        whole = self.context([*earlier, last + continuation])
        length = common_length(self.context([*earlier, last.rstrip()]), whole)
        if length == 0:
            return self.empty + whole, len(self.empty)
        return whole, length

    def _decode(self, tokens: Sequence[int], keep_special: bool) -> str:
        text: str = self._tokenizer.decode(
            list(tokens), skip_special_tokens=not keep_special, clean_up_tokenization_spaces=False
        )
        return text

    def decode(self, tokens: Sequence[int], *, keep_special: bool = False) -> str:
        """Tokens as they read after other text. Alone, SentencePiece would drop a leading space."""
        return self._decode([*self._anchor, *tokens], keep_special)[self._anchor_length[keep_special] :]

    def _find_special_text(self, token: int) -> str:
        return "" if self.decode([token]) else self.decode([token], keep_special=True).strip()

    def decoder(self, request: Generate) -> Callable[[Sequence[int]], str]:
        """Decodes a request's output. Special tokens are dropped, but not those of a stop or of a thought's marks."""
        keeps_all, steering = request.keep_special or request.has_tools, "\0".join((*request.stops, *MARKS))

        def decode(tokens: Sequence[int]) -> str:
            kept = tokens if keeps_all else [token for token in tokens if self._special_text(token) in steering]
            return self._token_text(kept[0]) if len(kept) == 1 else self.decode(kept, keep_special=True)

        return decode

    def chat(self, conversation: Conversation) -> str:
        return chat.prompt(self._tokenizer, conversation)

    def is_token(self, text: str) -> bool:
        token = self._tokenizer.convert_tokens_to_ids(text)
        return token is not None and bool(self._tokenizer.convert_ids_to_tokens(token) == text)
