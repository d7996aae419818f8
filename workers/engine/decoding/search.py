"""Decoding of one request, as plain Python over the best next tokens: beam search, of which greedy is one beam."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from evalq.tasks.prompting.conversations.calls import CallParser
from evalq.tasks.prompting.outputs import MARKS, THOUGHT_MARKS, read_output
from evalq.tasks.requests import FinishReason, Generate, Generated
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.tokenizing.rows import TokenRow

_ALPHA = 0.6

Candidates = Sequence[tuple[float, int]]
"""Next tokens with their log-probabilities, best first."""


def length_penalty(length: int) -> float:
    """T5's. Hugging Face's `length_penalty` is another formula, `length ** alpha`."""
    return float(((5 + length) / 6) ** _ALPHA)


def fan_out(beams: int) -> int:
    """Candidates kept at each step: twice the beams, as in T5, so that those that end leave enough alive."""
    return 1 if beams == 1 else 2 * beams


@dataclass(slots=True)
class Beam:
    """One output so far."""

    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    """An array, since copying a tuple of thousands at every step would take as long as a GPU's step."""
    logprob: float = 0.0
    in_thought: bool = False
    near_watched: bool = False
    """Its last tokens hold a stop string or a thought's mark."""


class Search:
    """The beams of one request. A sample is one beam, whose candidates come from logits with noise."""

    def __init__(
        self,
        request: Generate,
        row: TokenRow,
        decode: Callable[[Sequence[int]], str],
        steering: Steering,
        call_parser: CallParser | None = None,
    ) -> None:
        self.request, self.row = request, row
        self.beams = [Beam()]
        self._decode, self._steering, self._call_parser = decode, steering, call_parser
        self._watched = (*request.stops, *MARKS)
        self._watched_tokens = max(len(text.encode()) for text in self._watched)
        """The most tokens that a watched string can span, at one byte each."""
        self._endings = {text[-1:] for text in self._watched} | {"\ufffd"}
        """A token completes a watched string only if it holds its last character, or part of a character."""
        self._best: tuple[float, Generated] | None = None

    @property
    def written(self) -> int:
        return len(self.beams[0].tokens)

    @property
    def suppressed(self) -> Sequence[int]:
        """The tokens that may not come next."""
        return self._steering.suppressed + (() if self.written else self._steering.suppressed_first)

    def advance(self, candidates: Sequence[Candidates]) -> list[int]:
        """Extend the beams, given each one's candidates. Gives each new beam's parent; none when the search is over."""
        fan = fan_out(self.row.beams)
        ranked = [
            (beam.logprob + logprob, parent, token)
            for parent, (beam, next_tokens) in enumerate(zip(self.beams, candidates, strict=True))
            for logprob, token in next_tokens[:fan]
        ]
        ranked.sort(key=lambda candidate: -candidate[0])
        alive: list[tuple[int, Beam]] = []
        for logprob, parent, token in ranked[:fan]:
            before = self.beams[parent]
            beam = Beam(before.tokens + array("i", [token]), logprob, before.in_thought, before.near_watched)
            output = self._checked(beam)
            if output is None or not output.finish_reason:
                beam.in_thought = output.unfinished_thought if output else beam.in_thought
                alive.append((parent, beam))
            elif (score := logprob / length_penalty(len(beam.tokens))) > (self._best or (-float("inf"),))[0]:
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
        return [parent for parent, _ in alive]

    @property
    def output(self) -> Generated:
        assert self._best is not None
        return self._best[1]

    def _checked(self, beam: Beam) -> Generated | None:
        """The output so far, or None if its last tokens change nothing. Only those are decoded at every step."""
        tokens = beam.tokens
        if tokens[-1] in self._steering.eos:
            return self._read(tokens, "eos")
        if self.request.has_tools:  # it writes to its end
            return None
        if beam.in_thought or self.request.max_characters is None:
            if not (beam.near_watched or any(map(self._decode(tokens[-1:]).__contains__, self._endings))):
                return None
            tail = self._decode(tokens[-self._watched_tokens :])
            watched = THOUGHT_MARKS.values() if beam.in_thought else self._watched
            beam.near_watched = any(text in tail for text in watched)
            if not beam.near_watched:
                return None
        return self._read(tokens, None)

    def _read(self, tokens: Sequence[int], ended: FinishReason | None) -> Generated:
        hides_end = ended == "eos" and (self.request.has_tools or not self.request.keep_special)
        text = self._decode(tokens[:-1] if hides_end else tokens)
        output = read_output(self.request, text, ended, truncated=self.row.truncated, call_parser=self._call_parser)
        return replace(output, tokens=len(tokens))
