"""`watch` on a real, tiny training run, with and without its allowance for noise between checkpoints.

A two-layer GPT-2 learns LAMBADA's demonstrations at a constant learning rate until it levels off. Then it saves 24
healthy checkpoints and a damaged one. LAMBADA comes from `EVALQ_DATA`, and the jobs run in this process.
"""

import json
import os
import tempfile
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from evalq.nightly.watch import Policy, Watch
from evalq.scheduler.ledger import leases
from evalq.scheduler.ledger.database import Ledger
from evalq.submitting.local_services import LocalServices
from evalq.submitting.submitter import Submitter
from evalq.workers.engine.loading.load import engine_for
from tests import tiny
from tests.support import synthetic

WARM_UP, BETWEEN, HEALTHY = 300, 10, 24


def train(folder: Path) -> None:
    lines = Path(os.environ["EVALQ_DATA"], "lambada/demos.jsonl").read_text().splitlines()[:2000]
    tokens = torch.tensor(tiny.tokenizer()(" ".join(json.loads(line)["text"] for line in lines))["input_ids"])
    model = tiny.model(window=64).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    for step in range(1, WARM_UP + BETWEEN * (HEALTHY + 1) + 1):
        batch = torch.stack([tokens[at : at + 64] for at in torch.randint(len(tokens) - 64, [8])])
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == WARM_UP + BETWEEN * (HEALTHY + 1):
            model.transformer.h[0].mlp.c_proj.weight.data.neg_()
        if step > WARM_UP and step % BETWEEN == 0:
            model.save_pretrained(folder / f"checkpoint-{step}")
            tiny.tokenizer().save_pretrained(folder / f"checkpoint-{step}")


@cache
def engine(folder: str) -> Any:
    return engine_for(type(tiny.model()).from_pretrained(folder).eval(), tiny.tokenizer())


def watch(folder: Path, series: str) -> None:
    # Under `harness` a passage is cut to the model's short context, and under another protocol it is not asked.
    submitter = Submitter.of({"task": "lambada", "protocol": "harness", "k": 0, "limit": 1024, "series": series})
    policy = Policy.of({}, submitter)
    with Ledger(submitter.settings.ledger_url) as ledger:

        def work(*_: object) -> None:
            synthetic.work_off(ledger, lambda lease: engine(leases.locations_of(ledger, lease.spec.model)[0].origin))

        with patch.multiple(LocalServices, keep_running=work, publish=lambda *_: None), redirect_stdout(None):
            *healthy, damaged = (each.cells[0] for each in Watch(folder, submitter, ledger, policy, id).run(None))
    alarms = [at for at, cell in enumerate(healthy, 1) if cell.verdict == "regressed"]
    print(f"{series}: of {HEALTHY} healthy checkpoints, these raise an alarm: {alarms}")
    print(f"  the damaged one is {damaged.verdict}: {damaged.metric} by {damaged.drop:.1f}%, noise {damaged.noise}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, patch("evalq.submitting.submitter.start_workers"):
        os.environ["EVALQ_HOME"] = f"{scratch}/home"
        train(run := Path(scratch, "run"))
        watch(run, "allowing for noise")
        with patch("evalq.nightly.baselines.pasts", lambda _, __, pairs, fixed: [{} for _ in pairs]):
            watch(run, "not allowing for it")
