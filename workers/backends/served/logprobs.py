"""The ways in which servers give the log-probabilities of a text that they did not write."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from evalq.errors import DivergedError
from evalq.tasks.requests import Scored
from evalq.workers.backends.served.client import Client, Json
from evalq.workers.engine.tokenizing.tokens import Tokenizer, Tokens, common_length

Dialect = Literal["vllm_cached", "sglang", "prompt_logprobs", "echo", "forced"]
"""Best first. Each is a method of `TokenLogprobs`."""

_FLOOR = -9999  # what vLLM writes for NaN and minus infinity
_ONE_TOKEN = {"max_tokens": 1, "temperature": 0}
_Echoed = tuple[str, float, dict[str, float]]
"""A token of the prompt, its log-probability, and the likeliest tokens in its place."""


class TokenScore(NamedTuple):
    logprob: float
    greedy: bool
    first_choice: str


def _checked(logprob: float | None, greedy: bool, first_choice: str | None) -> TokenScore:
    if logprob is None or not logprob > _FLOOR:
        raise DivergedError
    return TokenScore(logprob, greedy, first_choice or "")


def summed(scores: Sequence[TokenScore], *, truncated: bool, predicts: bool = True) -> Scored:
    agreed = next((at for at, score in enumerate(scores) if not score.greedy), len(scores))
    return Scored(
        logprob=math.fsum(score.logprob for score in scores),
        tokens=len(scores),
        greedy=bool(scores) and all(score.greedy for score in scores),
        last_greedy=bool(scores) and scores[-1].greedy,
        predicted="".join(score.first_choice for score in scores[: agreed + 1]) if predicts else "",
        truncated=truncated,
    )


def _of_targets(context: Tokens, targets: Tokens, positions: list[Any]) -> list[Any]:
    if len(positions) != len(context) + len(targets):
        raise ValueError(f"{len(positions)} log-probabilities for {len(context) + len(targets)} tokens")
    return positions[len(context) :]


def _ranked(context: Tokens, targets: Tokens, positions: list[Json]) -> list[TokenScore]:
    scores = []
    for target, position in zip(targets, _of_targets(context, targets, positions), strict=True):
        found, best = position[str(target)], min(position.values(), key=lambda entry: entry["rank"])
        scores.append(_checked(found["logprob"], found["rank"] == 1, best.get("decoded_token")))
    return scores


def _echoed(client: Client, prompt: str | Tokens) -> list[_Echoed]:
    reply = client.send("/completions", {"prompt": prompt, "echo": True, "logprobs": 1} | _ONE_TOKEN)
    apart = reply.get("prompt") and isinstance(reply["prompt"], list) and reply["prompt"][0].get("logprobs")  # Together
    found, length = apart or reply["choices"][0]["logprobs"], (reply.get("usage") or {}).get("prompt_tokens")
    tops = found.get("top_logprobs") or [{}] * len(found["tokens"])
    positions = list(zip(found["tokens"], found["token_logprobs"], tops, strict=True))
    if apart:
        return positions
    if len(positions) < (length or 0):
        raise ValueError("the prompt is not echoed")
    return positions[: length or -1]


def _echo_scores(positions: Sequence[_Echoed]) -> list[TokenScore]:
    bests = [max((top or {}).items(), key=lambda entry: entry[1], default=("", 0.0)) for *_, top in positions]
    return [_checked(each[1], each[1] == best[1], best[0]) for each, best in zip(positions, bests, strict=True)]


def text_logprobs(client: Client, context: str, continuation: str) -> tuple[list[TokenScore], int]:
    """By `echo`, with no tokenizer, and how many tokens were read. One that spans the join is the continuation's."""
    positions, kept = _echoed(client, context + continuation), context.rstrip()
    tokens, wanted = [token for token, *_ in positions], context[len(kept) :] + continuation
    first = len(tokens)
    while first and len("".join(tokens[first:])) < len(wanted):
        first -= 1
    if not "".join(tokens[first:]).endswith(wanted):  # a token that holds part of a character has no text
        first = common_length([token for token, *_ in _echoed(client, kept)], tokens)
    if first == 0 or (wanted and first == len(tokens)):
        raise ValueError("the continuation is not among the echoed tokens; give --tokenizer")
    return _echo_scores(positions[first:]), len(positions)


class TokenLogprobs:
    """Each public method gives the scores of `targets` after `context`, in one `Dialect`."""

    def __init__(self, client: Client, tokenizer: Tokenizer) -> None:
        self._client, self._tokenizer = client, tokenizer
        self._is_whole = cache(lambda token: "\ufffd" not in tokenizer.decode([token]))

    def vllm_cached(self, context: Tokens, targets: Tokens) -> list[TokenScore]:
        """vLLM's token endpoint, its only one where prompt log-probabilities may read the prefix cache."""
        cached = {"prompt_logprobs": 1, "prompt_logprob_start": len(context) - 1, "skip_reading_prefix_cache": False}
        body = {"token_ids": context + targets, "sampling_params": _ONE_TOKEN | cached}
        reply = self._client.send(f"{self._client.root}/inference/v1/generate", body)
        return _ranked(context, targets, reply["prompt_logprobs"])

    def sglang(self, context: Tokens, targets: Tokens) -> list[TokenScore]:
        """SGLang's own endpoint, which reads the prefix cache. Its entries are [log-probability, id, text]."""
        body: Json = {"input_ids": context + targets, "sampling_params": {"max_new_tokens": 1, "temperature": 0}}
        body |= {"return_logprob": True, "return_text_in_logprobs": True, "top_logprobs_num": 1}
        body |= {"logprob_start_len": len(context) - 1}
        found = self._client.send(f"{self._client.root}/generate", body)["meta_info"]
        entries, tops = found["input_token_logprobs"][1:], found["input_top_logprobs"][1:]
        if tuple(entry[1] for entry in entries) != targets:
            raise ValueError("other tokens were scored than were sent")
        return [_checked(entry[0], entry[1] == top[0][1], top[0][2]) for entry, top in zip(entries, tops, strict=True)]

    def prompt_logprobs(self, context: Tokens, targets: Tokens) -> list[TokenScore]:
        reply = self._client.send("/completions", {"prompt": context + targets, "prompt_logprobs": 1} | _ONE_TOKEN)
        return _ranked(context, targets, reply["choices"][0]["prompt_logprobs"])

    def echo(self, context: Tokens, targets: Tokens) -> list[TokenScore]:
        return _echo_scores(_of_targets(context, targets, _echoed(self._client, context + targets)))

    def forced(self, context: Tokens, targets: Tokens) -> list[TokenScore]:
        """llama-server reports a token's log-probability from before the bias that made it write that token.

        A grammar would force them all in one request, but one with a special token or part of a character in it aborts
        the server.
        """
        return [self._forced_token(context + targets[:at], token) for at, token in enumerate(targets)]

    def _forced_token(self, context: Tokens, token: int) -> TokenScore:
        if self._is_whole(token):
            written = self._write(context, token, 1)
            found, best = {written["id"]: written}, written["top_logprobs"][0]
        else:  # the server cannot write part of a character, so the token is looked up among the alternatives
            for alternatives in (64, 1 << 20):
                top = self._write(context, self._tokenizer.encode(".")[-1], alternatives)["top_logprobs"]
                found, best = {each["id"]: each for each in top}, top[0]
                if token in found:
                    break
        if best["logprob"] is None:
            raise DivergedError
        return _checked(found[token]["logprob"], best["id"] == token, best["token"])

    def _write(self, context: Tokens, token: int, alternatives: int) -> Json:
        body = {"prompt": context, "logprobs": alternatives, "logit_bias": {str(token): 1000}} | _ONE_TOKEN
        reply = self._client.send("/completions", body)
        if reply["usage"]["prompt_tokens"] != len(context):
            raise ValueError("the prompt was cut")
        return dict(reply["choices"][0]["logprobs"]["content"][0])
