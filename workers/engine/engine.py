"""Answers requests. Tokenizing, scoring, stops and beams are here, once, over either path."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch

from evalq.errors import ModelError
from evalq.tasks.requests import Generate, Request, Response, Score, Scored
from evalq.workers.engine import memory
from evalq.workers.engine.decode import Candidates, Search, fan_out
from evalq.workers.engine.path import Budget, Chunk, Path
from evalq.workers.engine.reader import Reader
from evalq.workers.engine.rows import Row

_LOOKAHEAD = 2048  # rows that a path chooses its next batch from


def _check_finite(values: Sequence[float]) -> None:
    if not all(map(math.isfinite, values)):
        raise ModelError(
            "The model gives NaN or infinite logits, so it has no score. The checkpoint has diverged, or overflows in "
            "this dtype: try --dtype float32."
        )


def _best(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each position's highest logit and its token, as columns. On a CPU, NumPy finds them in a quarter of the time."""
    tokens = (torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1))[:, None]
    return logits.gather(-1, tokens), tokens


def _candidates(logits: torch.Tensor, count: int) -> list[Candidates]:
    logits = logits.float()
    values, tokens = _best(logits) if count == 1 else logits.topk(min(count, logits.shape[-1]))
    logprobs = (values - logits.logsumexp(-1, keepdim=True) if count > 1 else values - values).tolist()
    _check_finite([best[0] for best in logprobs])
    return [list(zip(*best, strict=True)) for best in zip(logprobs, tokens.tolist(), strict=True)]


def _scores(logits: torch.Tensor, indexes: Sequence[int], targets: Sequence[int]) -> list[tuple[float, int]]:
    """Each target's log-probability at its index, and the model's own choice there. This overwrites `logits`."""
    index, target = torch.tensor([indexes, targets], device=logits.device)
    top, choices = _best(logits)
    margins = logits[index, target] - top[index, 0]
    logprobs = (margins - logits.sub_(top).exp_().sum(-1).log_()[index]).tolist()
    _check_finite(logprobs)
    return list(zip(logprobs, choices[index, 0].tolist(), strict=True))


class Engine(Reader):
    def __init__(self, config: Any, tokenizer: Any, path: Path, budget: Budget, eos: Collection[int]) -> None:
        super().__init__(config, tokenizer)
        self.path, self.budget, self.eos = path, budget, eos
        self.on_progress: Callable[[float], None] = lambda share: None
        """Called after each forward pass with the share of the rows that are done."""

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        rows = self.rows(requests, window, keep_start)
        run = _Run(self, requests, rows)
        while not self._completes(run):
            if (smaller := self.budget.halved()) is None:
                raise ModelError("The device runs out of memory on a single request. Lower --max-length or --dtype.")
            self.budget = smaller
            self.path.reset(smaller)
            torch.cuda.empty_cache()
        return run.responses()

    def _completes(self, run: "_Run") -> bool:
        self.path.reset(self.budget)  # nothing is carried between calls, so a result depends on its own requests alone
        memory.trim()
        try:
            with torch.inference_mode():
                run.resume()
        except (RuntimeError, MemoryError, OSError) as error:
            if not memory.ran_out(error):
                raise
            return False
        finally:
            self.path.reset(self.budget)
        return True


class _Run:
    """One call of `answer`. What is finished survives an out-of-memory error."""

    def __init__(self, engine: Engine, requests: Sequence[Request], rows: list[Row]) -> None:
        self._engine, self._path, self._requests, self._rows = engine, engine.path, requests, rows
        self._outputs: dict[int, Response] = {}
        self._scores: dict[int, list[tuple[float, int]]] = {}
        """By a row's identity, each target's log-probability and the model's own choice there."""
        self._fan = max((fan_out(row.beams) for row in rows), default=1)

    def resume(self) -> None:
        left = [row for row in self._rows if id(row) not in self._scores and row.request not in self._outputs]
        pending, at = self._path.order(left), 0
        searches: list[Search] = []
        while at < len(pending) or searches:
            if at < len(pending) and (count := self._path.take(pending[at : at + _LOOKAHEAD])):
                searches = self._start(pending[at : at + count], searches)
                at += count
            else:
                logits = self._path.step([beam.tokens[-1] for search in searches for beam in search.beams])
                searches = self._advance([], searches, _candidates(logits, self._fan))
                self._report()

    def _report(self, more: int = 0) -> None:
        self._engine.on_progress((len(self._scores) + len(self._outputs) + more) / len(self._rows))

    def _start(self, rows: list[Row], searches: list[Search]) -> list[Search]:
        scores: dict[int, list[tuple[float, int]]] = defaultdict(list)
        openings: dict[int, Candidates] = {}
        for chunk in self._path.prefill(rows):
            self._read(chunk, rows, scores, openings)
            self._report(len(scores))
            del chunk  # or its logits would outlive the next forward pass
        self._scores |= {id(rows[at]): own for at, own in scores.items()}
        new = []
        for row in (rows[at] for at in sorted(openings)):
            request = self._requests[row.request]
            assert isinstance(request, Generate)
            decode = partial(self._engine.tokenizer.decode, keep_special=request.keep_special)
            new.append(Search(request, row, decode, self._engine.eos))
        return self._advance(searches, new, [openings[at] for at in sorted(openings)])

    def _read(
        self, chunk: Chunk, rows: list[Row], scores: dict[int, list[tuple[float, int]]], openings: dict[int, Candidates]
    ) -> None:
        logits = chunk.logits.float()
        if starting := {at: index for at, _, index in chunk.uses if not rows[at].targets}:
            openings.update(zip(starting, _candidates(logits[list(starting.values())], self._fan), strict=True))
        if scored := [(at, index, rows[at].targets[i]) for at, i, index in chunk.uses if rows[at].targets]:
            owners, indexes, targets = zip(*scored, strict=True)
            for at, score in zip(owners, _scores(logits, indexes, targets), strict=True):
                scores[at].append(score)

    def _advance(self, waiting: list[Search], searches: list[Search], candidates: list[Candidates]) -> list[Search]:
        """Move `searches` on by a token. Their beams follow those of `waiting` in the path's live list."""
        offset = sum(len(search.beams) for search in waiting)
        live, at = list(range(offset)), 0
        for search in searches:
            width = len(search.beams)
            live += [offset + at + parent for parent in search.advance(candidates[at : at + width])]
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

    def _scored(self, request: Request, rows: list[Row]) -> Scored:
        scores = [score for row in rows for score in self._scores[id(row)]]
        targets, choices = [target for row in rows for target in row.targets], [choice for _, choice in scores]
        return Scored(
            logprob=math.fsum(logprob for logprob, _ in scores),
            tokens=len(targets),
            greedy=bool(targets) and choices == targets,
            last_greedy=bool(targets) and choices[-1] == targets[-1],
            predicted=self._engine.tokenizer.decode(choices) if isinstance(request, Score) else "",
            truncated=any(row.truncated for row in rows),
        )
