"""Continuous batching: starts the rows that fit, decodes those that run, and preempts the youngest when memory ends."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from evalq.workers.engine.decoding.logits import candidates, target_scores
from evalq.workers.engine.decoding.search import Candidates, Search
from evalq.workers.engine.decoding.stream import Stream, TargetScores
from evalq.workers.engine.paths.base import Budget, ForwardPath, LogitsChunk
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokens

_LOOKAHEAD = 2048  # rows that a path chooses its next batch from


@dataclass(eq=False)
class _Running:
    """A search whose beams are in the path's live list."""

    stream: Stream
    search: Search
    unread: Tokens
    """The end of its row, if the prefill left that out."""
    inputs: Sequence[int] = ()
    """Each beam's token for the next step."""

    def advance(self, found: Sequence[Candidates]) -> list[int]:
        if self.unread:
            self.inputs, self.unread = self.unread[:1], self.unread[1:]
            return [0]
        parents = self.search.advance(found)
        self.inputs = [beam.tokens[-1] for beam in self.search.beams]
        if not parents:
            self.stream.add_output(self.search)
        return parents


class InferenceLoop:
    """Scoring, stops and beams are here, once, whichever the path."""

    def __init__(self, path: ForwardPath, budget: Budget, on_pass: Callable[[], None]) -> None:
        """`on_pass` is called after each forward pass."""
        self.path, self.budget, self._on_pass = path, budget, on_pass
        self.running: list[_Running] = []
        """The oldest first."""
        path.reset(budget)

    def advance(self, streams: Sequence[Stream], before_last_scores: Callable[[], None]) -> None:
        """Runs one prefill, for the earliest stream that has rows waiting, or else one decoding step."""
        if any(each.stream not in streams for each in self.running):
            self._keep([each for each in self.running if each.stream in streams])
        stream = next((stream for stream in streams if stream.waiting), None)
        if stream and (batch := self.path.take(stream.waiting[:_LOOKAHEAD])):
            whole = stream.waiting[: len(batch)]
            del stream.waiting[: len(batch)]
            if not (stream.waiting or any(row.new_tokens for row in batch)):
                before_last_scores()
            self._start(stream, batch, whole)
        elif self.running:
            self._step()

    def _keep(self, kept: list[_Running]) -> None:
        owners, staying = [each for each in self.running for _ in each.inputs], set(kept)
        self.path.keep([at for at, each in enumerate(owners) if each in staying])
        self.running = kept

    def _step(self) -> None:
        while self.path.overflows and len(self.running) > 1:
            *older, youngest = self.running
            self._keep(older)
            youngest.stream.waiting.insert(0, youngest.stream.resumed(youngest.search))
        logits = self.path.step([token for each in self.running for token in each.inputs])
        running, self.running = self.running, []
        self._advance(running, candidates(logits, [each.search for each in running]), range(len(logits)))
        self._on_pass()

    def _start(self, stream: Stream, batch: Sequence[TokenRow], uncut: Sequence[TokenRow]) -> None:
        """Prefills a batch. Of the samples of one prompt only the first is run, and the others branch from it."""
        rows: list[TokenRow] = []
        samples: dict[int, list[_Running]] = defaultdict(list)
        for row, whole in zip(batch, uncut, strict=True):
            if row.targets or not rows or rows[-1] != replace(row, request=rows[-1].request):
                rows.append(row)
            if not row.targets:
                samples[len(rows) - 1].append(_Running(stream, stream.search(whole), whole.tokens[len(row.tokens) :]))
        scores: dict[int, TargetScores] = defaultdict(list)
        openings: dict[_Running, Candidates] = {}
        for chunk in self.path.prefill(rows):
            _read(chunk, rows, samples, scores, openings)
            self._on_pass()
            del chunk  # or its logits would outlive the next forward pass
        for at, row_scores in scores.items():
            stream.add_scores(rows[at], row_scores)
        places = {each: place for place, alike in enumerate(samples.values()) for each in alike}
        self._advance(list(places), [openings[each] for each in places], list(places.values()))

    def _advance(self, moving: list[_Running], found: list[Candidates], places: Sequence[int]) -> None:
        """Moves searches on by a token. In the path's live list their beams are at `places`, after those that run."""
        offset = sum(len(each.inputs) for each in self.running)
        live, at = list(range(offset)), 0
        for each in moving:
            width = len(each.search.beams)
            live += [offset + places[at + parent] for parent in each.advance(found[at : at + width])]
            at += width
        self.path.keep(live)
        self.running += [each for each in moving if each.inputs]


def _read(
    chunk: LogitsChunk,
    rows: list[TokenRow],
    samples: dict[int, list[_Running]],
    scores: dict[int, TargetScores],
    openings: dict[_Running, Candidates],
) -> None:
    logits = chunk.logits.float()
    if starting := {each: index for at, _, index in chunk.uses for each in samples.get(at, ())}:
        found = candidates(logits[list(starting.values())], [each.search for each in starting])
        openings.update(zip(starting, found, strict=True))
    if scored := [(at, index, rows[at].targets[i]) for at, i, index in chunk.uses if rows[at].targets]:
        owners, indexes, targets = zip(*scored, strict=True)
        for at, score in zip(owners, target_scores(logits, indexes, targets), strict=True):
            scores[at].append(score)
