"""A model that follows a script, and short ways to run a benchmark with it."""

import json

from evalq.tasks.conditions import Conditions
from evalq.tasks.evaluation import ask, score
from evalq.tasks.metrics import METRICS
from evalq.tasks.packing import unpack
from evalq.tasks.prompting.decoding import with_decoding
from evalq.tasks.prompting.outputs import read_output
from evalq.tasks.requests import Conversation, Generate, Generated, Score, Scored


def _written(call):
    return f"<tool_call>{json.dumps(call.as_json())}</tool_call>"


class Scripted:
    """Writes `write(prompt)`, and likes a continuation by `like(prompt, continuation)`. A token is a character."""

    def __init__(self, write=lambda prompt: "", like=lambda prompt, text: -len(text), length=10**6, tokens=()):
        self.write, self.like, self.length, self.tokens = write, like, length, tokens
        self.requests = []

    def count(self, context):
        return sum(map(len, context))

    def is_token(self, text):
        return text in self.tokens

    def chat(self, turns, **options):
        conversation = Conversation(tuple(turns), **options)
        said = (
            f"<{each.role}>{each.content}{''.join(map(_written, each.tool_calls))}" for each in conversation.transcript
        )
        return "".join([*conversation.tools, *said, "<assistant>"])

    def answer(self, requests, *, window, keep_start=True):
        self.requests += requests
        return [self._respond(request) for request in requests]

    def _respond(self, request):
        if isinstance(request, Generate):
            text = self.write("".join(request.context))[: request.max_characters]
            if request.has_tools:
                return read_output(request, text, "eos")
            start = len(text) - len(text.lstrip()) if request.skip_blank else 0
            found = [(text.index(stop, start), stop) for stop in request.stops if stop in text[start:]]
            end, stop = min(found, default=(None, None))
            return Generated(text[:end], stop)
        if isinstance(request, Score):
            prompt, text = "".join(request.context), request.continuation
            written = self.write(prompt)[: len(text)]
            return Scored(self.like(prompt, text), len(text), written == text, written[-1:] == text[-1:], written)
        return Scored(self.like("", request.text), len(request.text), False, False, "")


def options(protocol="fast", **more):
    return Conditions(protocol, **more)


def freeze(benchmark, sources, k=0, protocol="fast", **more):
    conditions = options(protocol, **more)
    return with_decoding(benchmark.freeze(sources, [k], conditions)[0], conditions)


def evaluate(definition, shard, model):
    return score(definition, shard, list(ask(definition, shard, range(len(shard["items"])), model).values()))


def outcomes(frozen, model):
    return [evaluate(frozen.definition, unpack(shard.blob.data), model) for shard in frozen.shards]


def records(frozen, model=None):
    return [record for outcome in outcomes(frozen, model or Scripted()) for record in outcome.records]


def prompts(frozen, model=None):
    return [record.instance.prompt for record in records(frozen, model)]


def scores(found):
    """Every metric that the records allow, as a report gives it."""
    import numpy as np

    sums = {name: np.sum([record.statistics[name] for record in found], 0)[None] for name in found[0].statistics}
    return {
        name: float(np.exp(metric(sums)[0]) if metric.kind == "perplexity" else metric(sums)[0])
        for name, metric in METRICS.items()
        if set(metric.needs) <= set(sums)
    }
