"""The rows of the speed table: real benchmarks, turned into the requests that both tools answer."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median_high

from bench.engine_peers import WINDOW
from evalq.tasks.conditions import Conditions
from evalq.tasks.data.sources import Sources
from evalq.tasks.packing import unpack
from evalq.tasks.protocols import PROTOCOLS
from evalq.tasks.requests import Generate, Request, Response, Score, ScoreText
from evalq.tasks.selection import benchmark_named
from evalq.workers.engine.loading import files
from evalq.workers.engine.loading.estimate import Estimator
from tests.support.scripted import evaluate


@dataclass(frozen=True)
class Work:
    title: str
    task: str
    k: int
    instances: int
    target: float
    batch_sizes: tuple[int, ...]
    """Those that lm-eval tries."""
    trial: int | None = None
    """It tries them on this many requests, where all would take minutes."""
    protocol: str = "fast"
    new_tokens: int | None = None
    """The output limit, in place of the benchmark's."""
    every: int = 1
    """lm-eval answers one in so many contexts, and its time is scaled up."""
    one_subject: bool = False


WORK = {
    "lambada": Work("LAMBADA, k = 0", "lambada", 0, 48, 1.7, (4, 8, 16)),
    "hellaswag": Work("HellaSwag, k = 0", "hellaswag", 0, 24, 2, (4, 8, 16)),
    "nq": Work("Natural Questions, k = 0", "nq", 0, 128, 1.5, (32, 64, 128)),
    "ptb": Work("PTB", "ptb", 0, 12, 1.1, (1, 2)),
    "hellaswag-own": Work(
        "HellaSwag, k = 10, per instance", "hellaswag", 10, 6, 5.5, (1, 2, 4), 4, "unshared", every=2
    ),
    "hellaswag-shared": Work("HellaSwag, k = 10, shared", "hellaswag", 10, 32, 26, (1, 2, 4), 4, every=4),
    "nq-shared": Work("Natural Questions, k = 32, shared", "nq", 32, 32, 18, (2, 8), 8, every=4),
    "wmt-shared": Work("WMT De→En, k = 8, shared", "wmt16_de_en", 8, 16, 5, (8, 16)),
    "table-shared": Work("A table (diabetes), k = 8, shared", "openml_cc18/diabetes", 8, 16, 8, (4, 16), every=2),
    "gsm8k": Work("GSM8K, k = 5, shared", "gsm8k", 5, 32, 4, (32,), new_tokens=256),
    "mmlu": Work(
        "MMLU, k = 5, harness, one subject", "mmlu", 5, 100, 10, (1, 4), 16, "harness", every=5, one_subject=True
    ),
    "hybrid": Work("HellaSwag, k = 10, shared", "hellaswag", 10, 32, 8, (1, 2), 4, every=8),
}


class _Recorder(Estimator):
    requests: list[Request]

    def answer(self, requests: Sequence[Request], *, window: int, keep_start: bool = True) -> list[Response]:
        self.requests = list(requests)
        return super().answer(requests, window=window, keep_start=keep_start)


def shards(work: Work, folder: str, data: Path | None, instances: int) -> list[list[Request]]:
    """What the benchmark asks of the model in `folder`, shard by shard."""
    PROTOCOLS.setdefault("unshared", replace(PROTOCOLS["fast"], text_block=1))
    options = Conditions(work.protocol, limit=instances, max_length=WINDOW)
    with tempfile.TemporaryDirectory() as cache:
        (frozen,) = benchmark_named(work.task).freeze(Sources(Path(cache), data=data), [work.k], options)
    recorder = _Recorder(files.config(folder, False), files.tokenizer(folder, False))
    asked = []
    for shard in frozen.shards:
        recorder.requests = []
        evaluate(frozen.definition, unpack(shard.blob.data), recorder)
        if not recorder.requests:
            raise SystemExit(f"{work.title} does not fit the model's window. Leave it out with --rows.")
        asked.append(_for_both(recorder.requests, recorder, work.new_tokens))
    return [_as_one_subject([request for shard in asked for request in shard])] if work.one_subject else asked


def _as_one_subject(requests: list[Request]) -> list[Request]:
    """Questions sampled from all subjects, after the one subject's demonstrations that are nearest to the mean length.

    They then share as much as a whole subject does, even in a copy of MMLU with a few questions to a subject.
    """
    scores = [request for request in requests if isinstance(request, Score)]
    parts = [request.context[0].rpartition("\nAnswer: ") for request in scores]
    split = [(shots + mark + rest[:1], rest[1:]) for shots, mark, rest in parts]
    mean = fmean(len(shots) for shots, _ in split)
    typical = min((shots for shots, _ in split), key=lambda shots: abs(len(shots) - mean))
    return [replace(request, context=(typical + own,)) for request, (_, own) in zip(scores, split, strict=True)]


def _for_both(requests: list[Request], reader: Estimator, new_tokens: int | None) -> list[Request]:
    """The same requests within what lm-eval can express: contexts in one piece, plain stops, one output limit."""
    window = min(WINDOW, reader.length)
    if isinstance(requests[0], ScoreText):
        # Whole windows only: lm-eval gives a last, short one more context than the paper's protocol does.
        tokens = reader.tokenizer.encode("".join(one.text for one in requests if isinstance(one, ScoreText)))
        return [ScoreText(reader.tokenizer.decode(tokens[: len(tokens) // window * window or None]))]
    generating = [request for request in requests if isinstance(request, Generate)]
    limit = new_tokens or median_high([request.max_tokens for request in generating] or [0])
    if any(request.max_characters for request in generating):
        # evalq stops a table's output once it is longer than any label, and lm-eval gets the same saving.
        limit = max(reader.count((request.continuation,)) for request in requests if isinstance(request, Score))
    for one in generating:  # no prompt is cut
        limit = min(limit, window - reader.count(("".join(one.context),)))
    plain: list[Request] = []
    for request in requests:
        assert not isinstance(request, ScoreText)
        context = ("".join(request.context),)
        if isinstance(request, Generate):
            plain.append(Generate(context, request.stops, limit, reserve=limit))
        else:
            plain.append(replace(request, context=context))
    return plain
