"""Takes rows through a path. Scoring, stops and beams are here, once, whichever the path."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from evalq.tasks.requests import Generate, Request, Response, Score, Scored
from evalq.workers.engine.decoding.logits import candidates, target_scores
from evalq.workers.engine.decoding.search import Candidates, Search
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.paths.base import ForwardPath, LogitsChunk
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokenizer

_LOOKAHEAD = 2048  # rows that a path chooses its next batch from


class InferenceLoop:
    """What is finished survives an out-of-memory error, so `resume` may be called again."""

    def __init__(
        self,
        requests: Sequence[Request],
        rows: list[TokenRow],
        path: ForwardPath,
        tokenizer: Tokenizer,
        steering: Steering,
        on_progress: Callable[[float], None],
    ) -> None:
        self._requests, self._rows, self._path = requests, rows, path
        self._tokenizer, self._steering, self._on_progress = tokenizer, steering, on_progress
        self._outputs: dict[int, Response] = {}
        self._scores: dict[int, list[tuple[float, int]]] = {}
        """By a row's identity, each target's log-probability and the model's own choice there."""

    def resume(self) -> None:
        left = [row for row in self._rows if id(row) not in self._scores and row.request not in self._outputs]
        pending, at = self._path.order(left), 0
        searches: list[Search] = []
        while at < len(pending) or searches:
            if at < len(pending) and (batch := self._path.take(pending[at : at + _LOOKAHEAD])):
                searches = self._start(batch, pending[at : at + len(batch)], searches)
                at += len(batch)
            else:
                logits = self._path.step([token for search in searches for token in search.inputs])
                searches = self._advance([], searches, candidates(logits, searches), range(len(logits)))
                self._report()

    def _report(self, more: int = 0) -> None:
        self._on_progress((len(self._scores) + len(self._outputs) + more) / len(self._rows))

    def _search(self, row: TokenRow, prefilled: int) -> Search:
        request = self._requests[row.request]
        assert isinstance(request, Generate)
        decode, parser = self._tokenizer.decoder(request), self._tokenizer.call_parser
        return Search(request, row, decode, self._steering, parser, row.tokens[prefilled:])

    def _start(self, batch: Sequence[TokenRow], uncut: list[TokenRow], waiting: list[Search]) -> list[Search]:
        """Prefill a batch. Of the samples of one prompt only the first is run, and the others branch from it."""
        rows: list[TokenRow] = []
        searches: dict[int, list[Search]] = defaultdict(list)
        for row, whole in zip(batch, uncut, strict=True):
            if row.targets or not rows or rows[-1] != replace(row, request=rows[-1].request):
                rows.append(row)
            if not row.targets:
                searches[len(rows) - 1].append(self._search(whole, len(row.tokens)))
        scores: dict[int, list[tuple[float, int]]] = defaultdict(list)
        openings: dict[Search, Candidates] = {}
        for chunk in self._path.prefill(rows):
            self._read(chunk, rows, searches, scores, openings)
            self._report(len(scores))
            del chunk  # or its logits would outlive the next forward pass
        self._scores |= {id(rows[at]): row_scores for at, row_scores in scores.items()}
        places = {search: place for place, samples in enumerate(searches.values()) for search in samples}
        return self._advance(waiting, list(places), [openings[search] for search in places], list(places.values()))

    def _read(
        self,
        chunk: LogitsChunk,
        rows: list[TokenRow],
        searches: dict[int, list[Search]],
        scores: dict[int, list[tuple[float, int]]],
        openings: dict[Search, Candidates],
    ) -> None:
        logits = chunk.logits.float()
        if starting := {search: index for at, _, index in chunk.uses for search in searches.get(at, ())}:
            openings.update(zip(starting, candidates(logits[list(starting.values())], list(starting)), strict=True))
        if scored := [(at, index, rows[at].targets[i]) for at, i, index in chunk.uses if rows[at].targets]:
            owners, indexes, targets = zip(*scored, strict=True)
            for at, score in zip(owners, target_scores(logits, indexes, targets), strict=True):
                scores[at].append(score)

    def _advance(
        self, waiting: list[Search], searches: list[Search], candidates: list[Candidates], places: Sequence[int]
    ) -> list[Search]:
        """Move `searches` on by a token. In the path's live list their beams are at `places`, after those waiting."""
        offset = sum(len(search.beams) for search in waiting)
        live, at = list(range(offset)), 0
        for search in searches:
            width = len(search.beams)
            live += [offset + places[at + parent] for parent in search.advance(candidates[at : at + width])]
            at += width
            if not search.beams:
                self._outputs[search.row.request] = search.output
        self._path.keep(live)
        return waiting + [search for search in searches if search.beams]

    def responses(self) -> list[Response]:
        by_request = defaultdict(list)
        for row in self._rows:
            by_request[row.request].append(row)
        return [
            self._outputs.get(at) or self._scored(request, by_request[at]) for at, request in enumerate(self._requests)
        ]

    def _scored(self, request: Request, rows: list[TokenRow]) -> Scored:
        scores = [score for row in rows for score in self._scores[id(row)]]
        targets, choices = [target for row in rows for target in row.targets], [choice for _, choice in scores]
        agreed = next((at for at, choice in enumerate(choices) if choice != targets[at]), len(choices))
        return Scored(
            logprob=math.fsum(logprob for logprob, _ in scores),
            tokens=len(targets),
            greedy=bool(targets) and choices == targets,
            last_greedy=bool(targets) and choices[-1] == targets[-1],
            predicted=self._tokenizer.decode(choices[: agreed + 1]) if isinstance(request, Score) else "",
            truncated=any(row.truncated for row in rows),
        )
