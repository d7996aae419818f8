"""The requests of one call of the engine, from waiting rows to finished responses."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from evalq.tasks.requests import Generate, Request, Response, Score, Scored
from evalq.workers.engine.decoding.search import Search
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.tokenizing.rows import TokenRow
from evalq.workers.engine.tokenizing.tokens import Tokenizer

TargetScores = list[tuple[float, int]]
"""Each target's log-probability, and the model's own choice there."""


class Stream:
    """The rows that it gives to a path have their own number as `request`, since a long text has several."""

    def __init__(
        self, requests: Sequence[Request], rows: Sequence[TokenRow], tokenizer: Tokenizer, steering: Steering
    ) -> None:
        self._requests, self._rows, self._tokenizer, self._steering = requests, rows, tokenizer, steering
        self._numbers: list[list[int]] = [[] for _ in requests]
        for number, row in enumerate(rows):
            self._numbers[row.request].append(number)
        self._unfinished = {number: replace(row, request=number) for number, row in enumerate(rows)}
        self._scores: dict[int, TargetScores] = {}
        self._searches: dict[int, Search] = {}

        self.waiting: list[TokenRow] = []
        """The rows that are not running, in the order in which they will start."""
        self.finished: deque[tuple[int, Response]] = deque(
            (at, self._scored(at)) for at, numbers in enumerate(self._numbers) if not numbers
        )
        self.error: Exception | None = None
        self.closed = False
        self.tells_of_room = False
        """Whether `on_room` is still to be called for it."""

    @property
    def is_active(self) -> bool:
        return bool(self._unfinished) and not (self.closed or self.error)

    def unfinished(self) -> list[TokenRow]:
        """Every row that has no result yet, as it would run next."""
        searches = self._searches
        return [self.resumed(searches[at]) if at in searches else row for at, row in self._unfinished.items()]

    def search(self, row: TokenRow) -> Search:
        """The search of a row that generates: a new one, or the one that the row resumes."""
        if row.request not in self._searches:
            request = self._requests[self._rows[row.request].request]
            assert isinstance(request, Generate)
            decode, parser = self._tokenizer.decoder(request), self._tokenizer.call_parser
            self._searches[row.request] = Search(request, row, decode, self._steering, parser)
        return self._searches[row.request]

    def resumed(self, search: Search) -> TokenRow:
        """The row that brings back a search which has lost its cache. Beams have no one text, and start again."""
        row = search.row
        if row.beams > 1:
            return self._searches.pop(row.request).row
        return replace(row, tokens=(*row.tokens, *search.beams[0].tokens), new_tokens=row.new_tokens - search.written)

    def add_output(self, search: Search) -> None:
        number = search.row.request
        self.finished.append((self._rows[number].request, search.output))
        del self._unfinished[number], self._searches[number]

    def add_scores(self, row: TokenRow, scores: TargetScores) -> None:
        self._scores[row.request], at = scores, self._rows[row.request].request
        if all(number in self._scores for number in self._numbers[at]):
            self.finished.append((at, self._scored(at)))
        del self._unfinished[row.request]

    def _scored(self, at: int) -> Scored:
        rows = [self._rows[number] for number in self._numbers[at]]
        scores = [score for number in self._numbers[at] for score in self._scores.pop(number)]
        targets, choices = [target for row in rows for target in row.targets], [choice for _, choice in scores]
        agreed = next((place for place, choice in enumerate(choices) if choice != targets[place]), len(choices))
        return Scored(
            logprob=math.fsum(logprob for logprob, _ in scores),
            tokens=len(targets),
            greedy=bool(targets) and choices == targets,
            last_greedy=bool(targets) and choices[-1] == targets[-1],
            predicted=self._tokenizer.decode(choices[: agreed + 1]) if isinstance(self._requests[at], Score) else "",
            truncated=any(row.truncated for row in rows),
        )
