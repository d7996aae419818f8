"""Runs one task in lm-eval itself and through the bridge, with one scripted model, and lists what differs."""

import math
import sys
import zlib
from collections import Counter
from contextlib import contextmanager
from unittest import mock

from evalq import processes
from evalq.results.records import storage
from evalq.results.records.scores import Cost
from evalq.results.records.summarize import summarize
from evalq.tasks.packing import unpack
from evalq.tasks.requests import Conversation, Generate, Score
from tests.support.scripted import Scripted, freeze, outcomes

_WAYS = ("{}", " {}\n\nQ: more", " So the answer is {}.", " no idea", "#### {}", " The answer is ({})", " the {} of 12")
_END = "</turn>"


def _hash(text):
    return zlib.crc32(text.encode())


def _template(messages, add_generation_prompt=True):
    text = "".join(f"<{message['role']}>{message['content']}{_END}" for message in messages)
    return text + "<assistant>" if add_generation_prompt else text.removesuffix(_END)


class Model(Scripted):
    """Writes the gold answer in one of several ways, and likes continuations at random."""

    def __init__(self):
        self.golds = {}
        super().__init__(self._write, lambda prompt, text: -1 - _hash(prompt + text) % 999 / 99)

    def _write(self, prompt):
        return _WAYS[_hash(prompt) % len(_WAYS)].format(self.golds.get(prompt, "")) if prompt in self.golds else ""

    def chat(self, turns, **options):
        return _template(Conversation(tuple(turns), **options).messages)


def in_lm_eval(manager, name, model, k=None, limit=None, chat=False, system=None):
    """lm-eval's results, and the requests that it made."""
    from lm_eval.api.model import LM
    from lm_eval.evaluator import simple_evaluate
    from lm_eval.models.utils import normalize_gen_kwargs

    asked, tasks, load = set(), {}, manager.load

    def loading(names):
        tasks.update((loaded := load(names))["tasks"])
        return loaded

    def written(request):
        prompt, options = request.args[0], normalize_gen_kwargs(request.args[1])
        target = tasks[request.task_name].doc_to_target(request.doc)
        model.golds.setdefault(prompt, str(target[0] if isinstance(target, list) and target else target).strip())
        stops = tuple(filter(None, options["until"]))
        asked.add((prompt, stops, options["max_gen_toks"]))
        return model.answer([Generate((prompt,), stops, 0)], window=0)[0].text

    class Adapter(LM):
        tokenizer_name, apply_chat_template = "scripted", staticmethod(_template)

        def loglikelihood(self, requests):
            asked.update(each.args for each in requests)
            scored = model.answer([Score((each.args[0],), each.args[1]) for each in requests], window=0)
            return [(each.logprob, each.greedy) for each in scored]

        def loglikelihood_rolling(self, requests):
            asked.update(each.args for each in requests)
            return [model.like("", each.args[0]) for each in requests]

        def generate_until(self, requests):
            return list(map(written, requests))

    with (
        mock.patch.object(manager, "load", loading),
        mock.patch.multiple("lm_eval.evaluator", add_env_info=mock.DEFAULT, get_git_commit_hash=mock.DEFAULT),
    ):
        results = simple_evaluate(
            Adapter(), tasks=[name], task_manager=manager, num_fewshot=k, limit=limit, bootstrap_iters=0,
            apply_chat_template=chat, system_instruction=system, log_samples=False, torch_random_seed=None,
        )  # fmt: skip
    return results["results"], asked


@contextmanager
def in_this_process():
    """Builds tasks without a child process, which saves its imports and lets a caller replace the data."""

    def call(function, *arguments, env):
        for name in [name for name in sys.modules if name.startswith("/")]:  # lm-eval names a user's module by its path
            del sys.modules[name]
        with mock.patch.object(sys, "path", [each for each in sys.path if "evalq-task-" not in each]):
            return function(*arguments)

    with mock.patch.object(processes, "call", call):
        yield


def summary_of(frozen, model):
    shards = [unpack(storage.store(outcome).statistics) for outcome in outcomes(frozen, model)]
    return summarize(frozen.definition["metric"], frozen.k, shards, Cost(), {})


def _asked(request):
    if isinstance(request, Generate):
        return request.context[0], request.stops, request.max_tokens
    return (request.context[0], request.continuation) if isinstance(request, Score) else (request.text,)


def differences(works, model, theirs, asked, k=None, limit=None, chat=False, system=None):
    """What the bridge gives otherwise than `in_lm_eval` did, in words, and the summaries by benchmark."""
    found, summaries, model.requests = [], {}, []
    for work in works:
        benchmark = work.benchmark
        shots = benchmark.ks[0] if k is None or benchmark.zero_shot_only else k
        frozen = freeze(benchmark, None, shots, "harness", limit=limit, chat_template=chat, system=system)
        summary = summaries[benchmark.name] = summary_of(frozen, model)
        reported = theirs[benchmark.scored.name]
        expected = {
            tuple(key.split(",")): value for key, value in reported.items() if "," in key and "_stderr" not in key
        }
        filters = len(Counter(applied for _, applied in expected))
        for (metric, applied), value in expected.items():
            ours = summary.scores.get(f"{metric}/{applied}" if filters > 1 else metric)
            if math.isfinite(value) and not (ours and math.isclose(ours.value, value, rel_tol=1e-9, abs_tol=1e-9)):
                found.append(f"{benchmark.name} has {metric},{applied} {ours and ours.value}, and lm-eval {value}")
    if differing := asked ^ set(map(_asked, model.requests)):
        found.append(f"{len(differing)} requests differ, such as {min(differing, key=repr)!r:.200}")
    return found, summaries
