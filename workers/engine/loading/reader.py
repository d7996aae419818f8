"""The side of a model that needs no weights: its context length and its tokenizer."""

from collections.abc import Sequence
from typing import Any, Unpack

from evalq.tasks.requests import ChatOptions, Conversation, Request, Turn
from evalq.workers.engine.decoding.steering import decoder_opening
from evalq.workers.engine.tokenizing.rows import RowMaker, SourceRowMaker, TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokenizer

_LENGTH_NAMES = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
_DEFAULT_LENGTH = 2048  # for models with no context length of their own, such as BLOOM and Mamba


def window_of(config: Any) -> int:
    lengths = (getattr(config.get_text_config(), name, None) for name in _LENGTH_NAMES)
    return next((int(length) for length in lengths if length and length > 0), _DEFAULT_LENGTH)


class RequestEncoder:
    """Turns requests into rows of tokens. It implements the `Tokenizing` protocol."""

    def __init__(self, config: Any, tokenizer: Any, generation_config: Any = None) -> None:
        self.tokenizer = Tokenizer(tokenizer)
        self.length = window_of(config)
        self.asked = 0
        """Tokens that the requests so far would have fed to the model one at a time, outputs not counted."""
        self._opening = decoder_opening(config, generation_config)

    def count(self, context: tuple[str, ...]) -> int:
        """Returns the tokens in a context. The count is exact up to thousands of tokens past the context length."""
        end = self.tokenizer.end if self._opening else ()
        return len(self.tokenizer.context(self.tokenizer.tail(context, self.length))) + len(end)

    def is_token(self, text: str) -> bool:
        return self.tokenizer.is_token(text)

    def chat(self, turns: Sequence[Turn], **options: Unpack[ChatOptions]) -> str:
        return self.tokenizer.chat(Conversation(tuple(turns), **options))

    def rows(self, requests: Sequence[Request], window: int, keep_start: bool) -> list[TokenRow]:
        window = min(window, self.length)
        if not self._opening:
            maker = RowMaker(self.tokenizer, window, keep_start)
        else:
            maker = SourceRowMaker(self.tokenizer, window, keep_start, self._opening)
        rows = [row for at, request in enumerate(requests) for row in maker.rows(at, request)]
        tokens = sum(len(row.source) + len(row.tokens) for row in rows)
        self.asked += tokens
        return rows
