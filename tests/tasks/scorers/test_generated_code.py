"""Code that a model writes runs only where the user allowed it, at submit and on the worker."""

from dataclasses import replace

import pytest

import evalq
from evalq.errors import InputError
from evalq.scheduler.ledger import leases, workers
from evalq.submitting import submitter
from tests import inprocess
from tests.needs import program
from tests.support.costless import checkpoint, load
from tests.support.data_files import write_rows
from tests.support.synthetic import WORKER, answer, score_all
from tests.tasks.builtin.test_instruct import ADD


@pytest.fixture(autouse=True)
def folder(user):
    checkpoint(user.folder / "model", says="    return 3")
    write_rows(user.folder / "rows.jsonl", [ADD])
    (user.folder / "mine.yaml").write_text("extends: humaneval\ndata: rows.jsonl")
    (user.folder / "suite.yaml").write_text("- mine.yaml\n- {task: smoke_choice, k: 0, limit: 2}")
    with inprocess.as_user(user):
        yield


def test_without_the_flag_a_suite_runs_the_rest_and_says_so(capsys):
    with pytest.raises(InputError, match=r"mine runs code.*add --allow-code-execution"):
        evalq.submit("model", task="mine.yaml")
    assert [job.benchmark for job in inprocess.evaluate("model", suite="suite.yaml").jobs] == ["smoke_choice"]
    assert "which needs --allow-code-execution" in " ".join("".join(inprocess.command(capsys, "status")).split())


def test_without_a_sandbox_nothing_is_queued_unless_the_user_says_so(monkeypatch):
    monkeypatch.setattr(submitter, "sandbox_problem", lambda: "There is no sandbox.")
    with pytest.raises(InputError, match="no sandbox"):
        evalq.submit("model", task="mine.yaml", allow_code_execution=True)
    monkeypatch.setenv("EVALQ_UNSANDBOXED_CODE", "true")
    assert evalq.submit("model", task="mine.yaml", allow_code_execution=True).status().jobs


def test_only_a_worker_that_allows_it_runs_the_code():
    program("bwrap")
    submission = evalq.submit("model", task="mine.yaml", allow_code_execution=True)
    strict = replace(WORKER, code_execution=False)
    with inprocess.ledger() as ledger:
        workers.beat(ledger, strict, None, 60)
        assert answer(ledger, leases.claim(ledger, strict, 60), load("model", ""))
        assert leases.claim(ledger, strict, 60, "scorer") is None
        score_all(ledger)
    assert submission.status().jobs[0].metrics["pass@1"] == 1
