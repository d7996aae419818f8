"""Answers requests, within a budget that shrinks for the rest of a call if memory runs out."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from evalq.errors import DivergedError, ModelError
from evalq.tasks.requests import Request, Response
from evalq.workers.engine.decoding.loop import InferenceLoop
from evalq.workers.engine.decoding.steering import Steering
from evalq.workers.engine.hardware import memory
from evalq.workers.engine.loading.reader import RequestEncoder
from evalq.workers.engine.paths.base import Budget, ForwardPath
from evalq.workers.engine.tokenizing.rows import TokenRow


class Engine(RequestEncoder):
    """A loaded transformers model that answers requests. It implements the `Model` protocol."""

    def __init__(self, model: Any, tokenizer: Any, path: ForwardPath, budget: Budget, steering: Steering) -> None:
        super().__init__(model.config, tokenizer, model.generation_config)
        self.path, self.budget, self.steering = path, budget, steering
        self.on_progress: Callable[[float], None] = lambda share: None
        """Called after each forward pass with the share of the rows that are done."""
        self._vocabulary = len(model.get_input_embeddings().weight)
        self._in_float32 = model.dtype == torch.float32

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        rows = self.rows(requests, window, keep_start)
        self._check_vocabulary(rows)
        run, budget = (
            InferenceLoop(requests, rows, self.path, self.tokenizer, self.steering, self.on_progress),
            self.budget,
        )
        while not self._completes(run, budget):
            if (smaller := budget.halved()) is None:
                other = ", or try --dtype bfloat16" if self._in_float32 else ""
                raise ModelError(f"The device runs out of memory on a single request. Lower --max-length{other}.")
            budget = smaller
            self.path.reset(budget)
            torch.cuda.empty_cache()
        return run.responses()

    def _check_vocabulary(self, rows: Sequence[TokenRow]) -> None:
        """Refuses a token that the model lacks. On a GPU it would end in an assertion that kills the process."""
        highest = max((max(part) for row in rows for part in (row.source, row.tokens, row.targets) if part), default=0)
        if highest >= self._vocabulary:
            raise ModelError(
                f"The tokenizer gives the token {self.tokenizer.decode([highest], keep_special=True)!r}, for which the "
                "model has no embedding. Name the --tokenizer that the model was trained with."
            )

    def _completes(self, run: InferenceLoop, budget: Budget) -> bool:
        self.path.reset(budget)  # nothing is carried between calls, so a result depends on its own requests alone
        memory.trim()
        try:
            with torch.inference_mode():
                run.resume()
        except DivergedError:
            raise DivergedError(in_float32=self._in_float32) from None
        except (RuntimeError, MemoryError, OSError) as error:
            if not memory.ran_out(error):
                raise
            return False
        finally:
            self.path.reset(budget)
        return True
