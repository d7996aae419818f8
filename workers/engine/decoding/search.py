"""Decoding of one request, as plain Python over the best next tokens: beam search, of which greedy is one beam."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from evalq.tasks.prompting.outputs import MARKS, THOUGHT_MARKS, read_output
from evalq.tasks.requests import FinishReason, Generate, Generated
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokens

_ALPHA = 0.6

Candidates = Sequence[tuple[float, int]]
"""Next tokens with their log-probabilities, best first."""


def length_penalty(length: int) -> float:
    """T5's. Hugging Face's `length_penalty` is another formula, `length ** alpha`."""
    return float(((5 + length) / 6) ** _ALPHA)


def fan_out(beams: int) -> int:
    """Candidates kept at each step: twice the beams, as in T5, so that those that end leave enough alive."""
    return 1 if beams == 1 else 2 * beams


@dataclass(frozen=True)
class Beam:
    tokens: Tokens
    logprob: float
    in_thought: bool = False


class Search:
    """The beams of one request. A sample is one beam, whose candidates come from logits with noise."""

    def __init__(
        self,
        request: Generate,
        row: TokenRow,
        decode: Callable[[Tokens], str],
        eos: Collection[int],
        unread: Tokens = (),
    ) -> None:
        """`unread` is the end of the prompt, if the prefill left it out."""
        self.request, self.row = request, row
        self.beams = [Beam((), 0.0)]
        self.inputs: list[int] = []
        """Each beam's token for the next step."""
        self._unread = unread
        self._decode, self._eos = decode, eos
        self._watched = (*request.stops, *MARKS)
        self._watched_tokens = max(len(text.encode()) for text in self._watched)
        """The most tokens that a watched string can span, at one byte each."""
        self._best: tuple[float, Generated] | None = None

    def advance(self, candidates: Sequence[Candidates]) -> list[int]:
        """Extend the beams, given each one's candidates. Gives each new beam's parent; none when the search is over."""
        if self._unread:
            self.inputs, self._unread = [self._unread[0]], self._unread[1:]
            return [0]
        fan = fan_out(self.row.beams)
        ranked = [
            (beam.logprob + logprob, parent, token)
            for parent, (beam, next_tokens) in enumerate(zip(self.beams, candidates, strict=True))
            for logprob, token in next_tokens[:fan]
        ]
        ranked.sort(key=lambda candidate: -candidate[0])
        alive: list[tuple[int, Beam]] = []
        for logprob, parent, token in ranked[:fan]:
            tokens = (*self.beams[parent].tokens, token)
            output = self._checked(tokens, self.beams[parent].in_thought)
            if output is None or not output.finish_reason:
                in_thought = output.unfinished_thought if output else self.beams[parent].in_thought
                alive.append((parent, Beam(tokens, logprob, in_thought)))
            elif (score := logprob / length_penalty(len(tokens))) > (self._best[0] if self._best else -float("inf")):
                self._best = score, output
        del alive[self.row.beams :]

        if alive:
            leader = alive[0][1]
            hopeless = self._best and self._best[0] >= leader.logprob / length_penalty(self.row.new_tokens)
            if hopeless or len(leader.tokens) >= self.row.new_tokens:
                # As in T5, an output that ran into the limit is used only if none ended by itself.
                self._best = self._best or (0.0, self._read(leader.tokens, "length"))
                alive = []
        self.beams = [beam for _, beam in alive]
        self.inputs = [beam.tokens[-1] for beam in self.beams]
        return [parent for parent, _ in alive]

    @property
    def output(self) -> Generated:
        assert self._best is not None
        return self._best[1]

    def _checked(self, tokens: Tokens, in_thought: bool) -> Generated | None:
        """The output so far, or None if its last tokens change nothing. Only those are decoded at every step."""
        if tokens[-1] in self._eos:
            return self._read(tokens if self.request.keep_special else tokens[:-1], "eos")
        if in_thought or self.request.max_characters is None:
            tail = self._decode(tokens[-self._watched_tokens :])
            if not any(text in tail for text in (THOUGHT_MARKS.values() if in_thought else self._watched)):
                return None
        return self._read(tokens, None)

    def _read(self, tokens: Tokens, ended: FinishReason | None) -> Generated:
        return read_output(self.request, self._decode(tokens), ended, truncated=self.row.truncated)
