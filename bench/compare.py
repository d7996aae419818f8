"""Times `compare` and `report` on two results the size of a full `--suite all`, made of synthetic records."""

import random
import tempfile
import time
from pathlib import Path

from evalq.scheduler.ledger import leases
from evalq.scheduler.ledger.database import Ledger
from evalq.scheduler.ledger.leases import Lease
from evalq.scheduler.queue.plan import FrozenTask
from evalq.tasks.benchmark import Frozen, Shard
from evalq.tasks.builtin.catalogue import SUITES
from evalq.tasks.conditions import Conditions
from evalq.tasks.packing import Blob, unpack
from evalq.tasks.records import Instance, Outcome, Record, Statistics
from evalq.tasks.tables.members import members
from tests.support import synthetic
from tests.support.user import User

_ROWS = {
    "ptb": 236,
    "lambada": 5153,
    "hellaswag": 10042,
    "storycloze": 1871,
    "nq": 3610,
    "webqs": 2032,
    "triviaqa": 7993,
}
_WMT_ROWS = {"fr": 3003, "de": 2999, "ro": 1999}
_rng = random.Random(0)


def _cell(name: str, k: int) -> FrozenTask:
    metric = "bleu" if name.startswith("wmt") else "perplexity" if name == "ptb" else "accuracy"
    if tables := members(name):
        contents = [{"table": table.name, "start": 0, "n": 128} for table in tables]
    else:
        rows = _ROWS.get(name) or next(count for language, count in _WMT_ROWS.items() if language in name)
        contents = [{"table": None, "start": at, "n": min(256, rows - at)} for at in range(0, rows, 256)]
    shards = tuple(
        Shard(Blob.of(content | {"before": (), "items": [{"id": str(content), "example": {}, "shots": ()}]}), 0, "")
        for content in contents
    )
    return FrozenTask(
        name, ("--task", name), Conditions(), Frozen(k, {"shape": "choice", "metric": metric, "name": name}, shards)
    )


def _outcome(lease: Lease) -> Outcome:
    content, records = unpack(lease.blob), []
    weight, block = (1 / 128, 16) if content["table"] else (1, 32)
    for at in range(content["start"], content["start"] + content["n"]):
        right, logprob = _rng.random() < 0.4, -_rng.expovariate(0.2)
        counts = {"weight": 1, "accuracy": right, "logprob": logprob, "gold_logprob": logprob, "tokens": 3, "words": 2}
        counts |= {"no_terminator": 0, "no_label": 0, "random": 0.3, "majority": at % 2} if content["table"] else {}
        statistics: Statistics = {name: value * weight for name, value in counts.items()}
        if lease.definition["metric"] == "bleu":
            matches = sorted((_rng.randrange(15) for _ in range(4)), reverse=True)
            statistics |= {name: [20, 21, *matches, 20, 19, 18, 17] for name in ("bleu", "sacrebleu", "sacrebleu_intl")}
        instance = Instance(str(at), "a prompt", "gold", "output", right, logprob, lease.spec.k)
        records.append(Record(instance, statistics, str(at // block if lease.spec.k else at)))
    return Outcome(records, content["table"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, User(Path(scratch)) as user:
        user.home.mkdir()
        with Ledger(f"sqlite:///{user.home}/ledger.db") as ledger:
            for model in ("base", "new"):
                synthetic.submit(
                    ledger, synthetic.model(model), [_cell(w.benchmark.name, k) for w in SUITES["all"] for k in w.ks]
                )
            while lease := leases.claim(ledger, synthetic.WORKER, 60):
                leases.commit_responses(ledger, lease, None)
            synthetic.score_all(ledger, _outcome)
        started = time.monotonic()
        cells = user.json("compare", "base", "new", "--max-drop", 100)["cells"]
        seconds = time.monotonic() - started
        print(f"compare: {len(cells)} cells, {sum(cell['n'] for cell in cells):,} pairs, {seconds:.1f} s")
        started = time.monotonic()
        page = user.run("report", "--format", "html")[0]
        print(f"report: {len(page.encode()) / 1e3:.0f} kB, {time.monotonic() - started:.1f} s")
