"""What one would write in plain transformers: padded batches, sorted by length."""

from collections.abc import Sequence
from typing import Any

import torch

from bench.engine_peers import Answer
from evalq.tasks.requests import Generate, Request, Score


class Baseline:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer

    @torch.inference_mode()
    def answer(self, requests: Sequence[Request], batch_size: int) -> dict[int, Answer]:
        scores = {at: request for at, request in enumerate(requests) if isinstance(request, Score)}
        prompts = {at: request for at, request in enumerate(requests) if isinstance(request, Generate)}
        texts = [one.context[0] + one.continuation for one in scores.values()]
        texts += [one.context[0] for one in prompts.values()]
        tokens = dict(zip([*scores, *prompts], self._tokenizer(texts).input_ids, strict=True))
        order = sorted(tokens, key=lambda at: -len(tokens[at]))
        answers: dict[int, Answer] = {}
        for batch in (order[start : start + batch_size] for start in range(0, len(order), batch_size)):
            rows = [tokens[at] for at in batch]
            if scores:
                found = self._score(rows, [len(self._tokenizer.encode(scores[at].continuation)) for at in batch])
            else:
                found = self._generate(rows, prompts[batch[0]].max_tokens)
            answers.update(zip(batch, found, strict=True))
        return answers

    def _score(self, rows: list[list[int]], answers: list[int]) -> Sequence[Answer]:
        """Padding on the right needs no mask, so attention is the flash kernel. The head skips the common context."""
        length, device = len(rows[0]), self._model.device
        inputs = torch.tensor([row + [0] * (length - len(row)) for row in rows], device=device)
        spans = torch.tensor([(len(row) - answer, len(row)) for row, answer in zip(rows, answers, strict=True)])
        first = int(spans[:, 0].min())
        logits = self._model(input_ids=inputs[:, :-1], use_cache=False, logits_to_keep=length - first).logits
        logprobs = logits.log_softmax(-1, dtype=torch.float32).gather(-1, inputs[:, first:, None])[..., 0]
        places = torch.arange(first, length)
        scored = ((places >= spans[:, :1]) & (places < spans[:, 1:])).to(device)
        return list((logprobs * scored).sum(-1).tolist())

    def _generate(self, rows: list[list[int]], limit: int) -> Sequence[Answer]:
        length = len(rows[0])
        inputs = torch.tensor([[0] * (length - len(row)) + row for row in rows], device=self._model.device)
        output = self._model.generate(
            inputs, attention_mask=(inputs != 0).long(), max_new_tokens=limit, do_sample=False, pad_token_id=0
        )
        return list(self._tokenizer.batch_decode(output[:, length:], skip_special_tokens=True))
