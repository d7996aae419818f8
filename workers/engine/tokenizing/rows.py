"""Requests as rows of tokens that fit the context length. No tensors here."""

from dataclasses import dataclass

from evalq.tasks.requests import Generate, Score, ScoreText
from evalq.workers.engine.tokenizing.tokens import Tokenizer, Tokens


@dataclass(frozen=True)
class TokenRow:
    """One input to the model. Logits are wanted at its last `wanted` positions."""

    request: int
    tokens: Tokens
    targets: Tokens = ()
    """The tokens to score, the last of which follows `tokens`. A row without any generates."""
    new_tokens: int = 0
    beams: int = 1
    truncated: bool = False
    source: Tokens = ()
    """What an encoder-decoder's encoder reads. `tokens` then go to its decoder."""
    shared: int = 0
    """How many of its first tokens a path keeps once for several rows. The path's `order` sets it."""

    @property
    def wanted(self) -> int:
        return len(self.targets) or 1

    @property
    def first_wanted(self) -> int:
        return len(self.tokens) - self.wanted


class RowMaker:
    def __init__(self, tokenizer: Tokenizer, window: int, keep_start: bool) -> None:
        self._tokenizer = tokenizer
        self._window = window
        self._start = tokenizer.start if keep_start and len(tokenizer.start) < window else ()

    def rows(self, index: int, request: Score | ScoreText | Generate) -> list[TokenRow]:
        if isinstance(request, Generate):
            return [self._generate(index, request)]
        return self._score(index, request) if isinstance(request, Score) else self._score_text(index, request)

    def _context(self, parts: tuple[str, ...]) -> Tokens:
        return self._tokenizer.context(self._tokenizer.tail(parts, self._window))

    def _cut(self, tokens: Tokens, length: int) -> Tokens:
        if len(tokens) <= length:
            return tokens
        start = self._start if length > len(self._start) else ()
        return start + tokens[len(start) - length :]

    def _generate(self, index: int, request: Generate) -> TokenRow:
        whole = self._context(request.context) or self._tokenizer.empty
        reserve = request.reserve if request.reserve < self._window else self._window // 2
        tokens = self._cut(whole, self._window - reserve)
        new_tokens = max(1, min(request.max_tokens, self._window - len(tokens)))
        return TokenRow(index, tokens, (), new_tokens, request.beams, truncated=len(tokens) < len(whole))

    def _score(self, index: int, request: Score) -> list[TokenRow]:
        whole, context = self._tokenizer.pair(self._tokenizer.tail(request.context, self._window), request.continuation)
        truncated = len(whole) - 1 > self._window
        step = self._window - len(self._start) if truncated else self._window  # a continuation may be longer still
        spans = [(first, min(first + step, len(whole))) for first in range(context, len(whole), step)]
        return [
            TokenRow(index, self._cut(whole[: end - 1], self._window), whole[a:end], truncated=truncated)
            for a, end in spans
        ]

    def _score_text(self, index: int, request: ScoreText) -> list[TokenRow]:
        opening = self._tokenizer.context(request.before) if request.before else self._tokenizer.start
        stream = self._tokenizer.context((*request.before, request.text))
        missing = () if self._tokenizer.start else self._tokenizer.empty
        stream, first = missing + stream, len(missing + opening)
        rows = []
        # Each piece reads the BOS token, if there is one, and the token before its first target.
        begin, end, start = 0, self._window + 1, Tokens()
        while begin + 1 < len(stream):
            end = min(end, len(stream))
            if end > first:
                read_from = max(0, end - 1 - self._window + len(start)) if request.full_last_window else begin
                rows.append(TokenRow(index, start + stream[read_from : end - 1], stream[max(first, begin + 1) : end]))
            begin, start = end - 1, self._start
            end += self._window - len(start)
        return rows


class SourceRowMaker(RowMaker):
    """For an encoder-decoder, whose context and continuation each have the whole context length."""

    def __init__(self, tokenizer: Tokenizer, window: int, keep_start: bool, opening: Tokens) -> None:
        super().__init__(tokenizer, window, keep_start)
        self._opening = opening
        self._room = max(1, window + 1 - len(opening))
        """The most tokens that the decoder can write or score."""

    def _source(self, context: tuple[str, ...]) -> tuple[Tokens, bool]:
        whole = self._context(context) + self._tokenizer.end or self._tokenizer.empty
        return self._cut(whole, self._window), len(whole) > self._window

    def _generate(self, index: int, request: Generate) -> TokenRow:
        source, truncated = self._source(request.context)
        return TokenRow(index, self._opening, (), min(request.max_tokens, self._room), request.beams, truncated, source)

    def _written(self, index: int, context: tuple[str, ...], text: str) -> list[TokenRow]:
        source, truncated = self._source(context)
        tokens = self._tokenizer.encode(text)
        spans = [tokens[first : first + self._room] for first in range(0, len(tokens), self._room)]
        truncated = truncated or (bool(context) and len(spans) > 1)
        return [TokenRow(index, self._opening + span[:-1], span, truncated=truncated, source=source) for span in spans]

    def _score(self, index: int, request: Score) -> list[TokenRow]:
        *earlier, last = request.context or ("",)
        kept = last.rstrip()
        return self._written(index, (*earlier, kept), last[len(kept) :] + request.continuation)

    def _score_text(self, index: int, request: ScoreText) -> list[TokenRow]:
        return self._written(index, (), request.text)
